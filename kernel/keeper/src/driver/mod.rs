//! The task that owns one kernel's sockets and follows its cells.

mod copies;
mod dialect;
mod gateway_port;
mod handle;
mod host_pid;
mod input;
mod link;
mod messages;
mod notes;
mod output;
mod overrule;
mod start;
mod starter;
mod stopping;
mod tools;
mod watched;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use cellkeep_kernel::{
    CellError, CellRequest, CellSink, Census, Data, Ending, KernelSpec, Outcome, Turn, Verdict,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use self::copies::{CopyReply, Lineage, WakeReply};
pub use self::dialect::Dialect;
use self::gateway_port::GatewayPort;
pub use self::gateway_port::INNER_PORT;
use self::input::Input;
use self::link::{Link, Received};
pub use self::messages::display;
use self::notes::Limits;
pub use self::notes::lost;
use self::output::Output;
pub use self::start::{Ends, Program, StartError, start};
pub use self::starter::{Starter, sealed};
use self::stopping::Phase;
pub use self::tools::Calls;
use crate::wire::{Answer, FRAME_BYTES, FromKeeper, FromKernel, ToKeeper, ToKernel};

const QUEUED_COMMANDS: usize = 1024;
/// How often the keeper is reminded that cells are running.
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// An interpreter that has not run a signal handler by then is stuck in C.
const STACK_PATIENCE: Duration = Duration::from_millis(200);
/// Past the first, tool results wait for the kernel to read; past the second, it is not reading.
const BACKLOG_PAUSE: usize = 4 * 1024 * 1024;
const BACKLOG_LIMIT: usize = 3 * FRAME_BYTES;

enum Command {
    Run(CellRequest, oneshot::Sender<Outcome>),
    Interrupt(Turn, oneshot::Sender<Verdict>),
    Stack(Turn, oneshot::Sender<String>),
    Send {
        turn: Turn,
        text: String,
        eof: bool,
        reply: oneshot::Sender<Result<(), String>>,
    },
    Variables(oneshot::Sender<String>),
    Census(oneshot::Sender<Census>),
    Sweep(oneshot::Sender<Result<usize, String>>),
    /// These two come from the gateway.
    Remark(String),
    Socket(oneshot::Sender<OwnedFd>),
    Copy(CopyReply),
    Wake(Box<KernelSpec>, WakeReply),
    /// The reply is dropped when all is gone. The farewell is `Exit` or `Leave`.
    Shutdown(ToKernel, oneshot::Sender<()>),
}

/// The outcome of a cell whose driver ended without giving one.
fn driver_lost() -> Outcome {
    Outcome {
        ending: Ending::Crashed(CellError::frameless(
            "KernelCrash",
            "the kernel gave no outcome",
        )),
        verdict: notes::unknown(),
    }
}

struct Driver {
    /// `None` once the kernel has been told to shut down.
    commands: Option<mpsc::Receiver<Command>>,
    keeper: Link,
    keeper_lives: bool,
    keeper_pidfd: Option<Arc<OwnedFd>>,
    kernel: Link,
    output: Output,
    /// Standard error, where streams are split.
    errors: Option<Output>,
    gateway: Option<GatewayPort>,
    phase: Phase,
    /// The latest cell, which may have ended.
    cell: Cell,
    /// The last cell that settled before the kernel came to it.
    skipped: u64,
    calls: tools::Calls,
    dialect: Box<dyn Dialect>,
    limits: Limits,
    has_rollback: bool,
    grace: Option<Duration>,
    watched_at: Instant,
    stack_replies: Vec<oneshot::Sender<String>>,
    /// When to stop waiting for the interpreter's own account of its stack.
    stack_deadline: Option<Instant>,
    usage_replies: VecDeque<oneshot::Sender<Census>>,
    /// The keeper answers each request, in order.
    sweep_replies: VecDeque<oneshot::Sender<Result<usize, String>>>,
    /// One question at a time serves all who ask.
    variables_replies: Vec<oneshot::Sender<String>>,
    shutdown_reply: Option<oneshot::Sender<()>>,
    lineage: Lineage,
}

#[derive(Default)]
struct Cell {
    number: u64,
    turn: Option<Turn>,
    /// These three last until the cell has its verdict.
    sink: Option<Arc<dyn CellSink>>,
    outcome: Option<oneshot::Sender<Outcome>>,
    input: Option<Input>,
    interrupter: Option<oneshot::Sender<Verdict>>,
    no_checkpoint: Option<String>,
    verdict: Option<Verdict>,
    remarks: Vec<String>,
    data: Option<Data>,
}

enum Event {
    Command(Option<Command>),
    Keeper(Received<FromKeeper>),
    Kernel(Received<FromKernel>),
    Answer(u64, Answer),
    Deadline,
    Output,
}

impl Driver {
    async fn serve(mut self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        while !matches!(self.phase, Phase::Finished) {
            match poll_fn(|context| self.poll_event(context, timer.as_mut())).await {
                Event::Command(None) => {
                    self.commands = None;
                    self.close();
                }
                Event::Command(Some(command)) => self.obey(command).await,
                Event::Keeper(Received::Message(message)) => self.hear_keeper(message),
                Event::Keeper(_) => self.on_keeper_gone(),
                Event::Kernel(Received::Message(message)) => self.hear_kernel(message),
                Event::Kernel(Received::Nonsense(error)) => self.punish(&error.to_string()),
                // The keeper will say how it died.
                Event::Kernel(Received::Closed) => {}
                Event::Answer(id, answer) => self.answer(id, answer),
                Event::Deadline => self.on_deadline().await,
                // A flood must not keep the runtime from its other sockets.
                Event::Output => tokio::task::yield_now().await,
            }
        }
    }

    /// In order of urgency: nothing that a cell can flood comes before a stop.
    fn poll_event(&mut self, context: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<Event> {
        if let Some(input) = &mut self.cell.input {
            input.poll(context);
        }
        if let Poll::Ready(received) = self.keeper.poll(context) {
            return Poll::Ready(Event::Keeper(received));
        }
        if let Some(Poll::Ready(command)) = self.commands.as_mut().map(|c| c.poll_recv(context)) {
            return Poll::Ready(Event::Command(command));
        }
        if let Some(deadline) = self
            .phase
            .deadline()
            .into_iter()
            .chain(self.stack_deadline)
            .min()
        {
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            if timer.poll(context).is_ready() {
                return Poll::Ready(Event::Deadline);
            }
        }
        if let Poll::Ready(received) = self.kernel.poll(context) {
            return Poll::Ready(Event::Kernel(received));
        }
        if self.kernel.backlog() < BACKLOG_PAUSE
            && let Poll::Ready((id, answer)) = self.calls.poll(context)
        {
            return Poll::Ready(Event::Answer(id, answer));
        }
        let sink = self.cell.sink.as_deref();
        // Both are read each time, so that a flood on one does not starve the other.
        let pipes = [&mut self.output].into_iter().chain(&mut self.errors);
        match pipes
            .filter_map(|pipe| pipe.poll(context, sink).is_ready().then_some(()))
            .count()
        {
            0 => Poll::Pending,
            _ => Poll::Ready(Event::Output),
        }
    }

    async fn obey(&mut self, command: Command) {
        match command {
            Command::Run(request, outcome) => self.run(request, outcome),
            Command::Interrupt(turn, reply) => self.interrupt(turn, reply),
            Command::Stack(turn, reply) if self.is_live(turn) => {
                self.stack_replies.retain(|reply| !reply.is_closed());
                if self.stack_replies.is_empty() {
                    self.keeper.send(&ToKeeper::AskStack);
                    self.stack_deadline = Some(Instant::now() + STACK_PATIENCE);
                }
                self.stack_replies.push(reply);
            }
            Command::Stack(..) => {}
            Command::Send {
                turn,
                text,
                eof,
                reply,
            } => {
                let _ = reply.send(match (self.is_live(turn), &mut self.cell.input) {
                    (true, Some(input)) => input.add(&text, eof),
                    (true, None) => Err("the cell was not run with stdin: true".into()),
                    (false, _) => Err("the cell has ended".into()),
                });
            }
            Command::Sweep(reply) if matches!(self.phase, Phase::Gone(_)) => _ = reply.send(Ok(0)),
            Command::Sweep(_) if self.sweep_replies.len() >= QUEUED_COMMANDS => {}
            Command::Sweep(reply) => {
                let cell = self.cell.number - u64::from(self.cell.sink.is_some());
                self.keeper.send(&ToKeeper::Clear { cell });
                self.sweep_replies.push_back(reply);
            }
            Command::Census(reply) if matches!(self.phase, Phase::Gone(_)) => drop(reply),
            Command::Census(reply) => {
                self.usage_replies.retain(|reply| !reply.is_closed());
                if self.usage_replies.is_empty() {
                    self.keeper.send(&ToKeeper::Usage);
                }
                self.usage_replies.push_back(reply);
            }
            Command::Variables(reply) if matches!(self.phase, Phase::Gone(_)) => {
                _ = reply.send("[]".into())
            }
            Command::Variables(reply) => {
                self.variables_replies.retain(|reply| !reply.is_closed());
                if self.variables_replies.is_empty() {
                    self.kernel.send(&ToKernel::Variables);
                }
                self.variables_replies.push(reply);
            }
            Command::Remark(text) => self.remark_once(text),
            Command::Socket(reply) => self.ask_for_socket(reply),
            Command::Copy(reply) => self.copy(reply),
            Command::Wake(spec, reply) => self.wake(*spec, reply).await,
            Command::Shutdown(farewell, reply) => {
                (self.commands, self.shutdown_reply) = (None, Some(reply));
                self.shut_down(&farewell);
            }
        }
    }

    fn is_live(&self, turn: Turn) -> bool {
        self.cell.turn == Some(turn) && self.cell.sink.is_some()
    }

    fn run(&mut self, mut request: CellRequest, outcome: oneshot::Sender<Outcome>) {
        self.cell = Cell {
            number: self.cell.number + 1,
            turn: Some(request.turn),
            outcome: Some(outcome),
            ..Cell::default()
        };
        self.dialect.inline_bindings(&mut request);
        let late = self.take_late_output();
        if !late.is_empty() {
            request.sink.late_output(&late);
        }
        self.cell.sink = Some(request.sink);
        match &self.phase {
            Phase::Idle if self.kernel.backlog() > BACKLOG_LIMIT => return self.kill(None),
            Phase::Idle => {}
            Phase::Gone(why) => return self.never_started(&why.clone()),
            // It is being killed for something that it did between cells.
            _ => return,
        }
        let (input, reading_end) = match request.stdin.then(Input::open).transpose() {
            Ok(opened) => opened.unzip(),
            Err(error) => return self.refuse(format!("cannot open the cell's input: {error}")),
        };
        self.cell.input = input;
        let message = ToKernel::Run {
            cell: self.cell.number,
            run_id: request.run_id,
            code: request.code,
            stdin: request.stdin,
            bindings: request.bindings.to_json(),
        };
        if let Err(error) = self.kernel.send_with(&message, reading_end) {
            return self.refuse(format!("the cell makes {error}"));
        }
        self.phase = Phase::Running;
        if let ToKernel::Run { run_id, code, .. } = message {
            self.dialect.remember(run_id, code);
        }
        if self.watched_at.elapsed() > WATCH_EVERY {
            self.watched_at = Instant::now();
            self.keeper.send(&ToKeeper::Watch);
        }
    }

    fn take_late_output(&mut self) -> Vec<u8> {
        let pipes = [&mut self.output].into_iter().chain(&mut self.errors);
        pipes.flat_map(Output::take_late).collect()
    }

    /// Adds a line of ours to what the cell, or else the next cell, will show.
    fn remark(&mut self, text: &str) {
        let pipe = self.errors.as_mut().unwrap_or(&mut self.output);
        pipe.remark(self.cell.sink.as_deref(), &format!("[cellkeep: {text}]\n"));
    }

    /// Fails a cell that the kernel has not heard of.
    fn refuse(&mut self, why: String) {
        (self.cell.number, self.cell.turn) = (self.cell.number - 1, None);
        self.settle(
            Ending::Raised(CellError::frameless("OSError", why)),
            Verdict::kept(),
        );
    }

    /// Gives the cell its outcome, and whoever stopped it the verdict.
    fn settle(&mut self, ending: Ending, mut verdict: Verdict) {
        let sink = self.cell.sink.take();
        for pipe in [&mut self.output].into_iter().chain(&mut self.errors) {
            pipe.drain(sink.as_deref());
        }
        self.cell.input = None;
        self.stack_replies.clear();
        self.stack_deadline = None;
        for id in self.calls.cancel_all() {
            self.answer(
                id,
                Answer::Error("the cell that made this call has ended".into()),
            );
        }
        if let Some(interrupter) = self.cell.interrupter.take() {
            let _ = interrupter.send(verdict.clone());
        }
        self.cell.verdict = Some(verdict.clone());
        verdict.data = self.cell.data.take();
        if let Some(outcome) = self.cell.outcome.take() {
            let _ = outcome.send(Outcome { ending, verdict });
        }
        self.ask_for_checkpoint();
    }

    async fn on_deadline(&mut self) {
        let now = Instant::now();
        if self.stack_deadline.take_if(|due| *due <= now).is_some() {
            self.keeper.send(&ToKeeper::DumpStack);
        }
        if self.phase.deadline().is_some_and(|due| due <= now) {
            self.on_phase_deadline(now).await;
        }
    }
}

fn ending(value: Option<String>, error: Option<(String, String, String)>) -> Ending {
    match error {
        Some((name, message, traceback)) => {
            Ending::Raised(CellError::new(name, message, traceback))
        }
        None => Ending::Completed { value },
    }
}
