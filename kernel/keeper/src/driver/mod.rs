//! The task that owns one kernel's sockets and follows its cells.

mod dialect;
mod gateway_port;
mod handle;
mod host_pid;
mod input;
mod link;
mod notes;
mod output;
mod overrule;
mod starter;
mod stopping;
mod tools;
mod watched;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use cellkeep_kernel::{
    CellError, CellRequest, CellSink, Census, Data, Display, Ending, Kernel, KernelSpec, Outcome,
    Turn, Usage, Verdict,
};
use cellkeep_sandbox::Plan;
use rustix::pipe::{PipeFlags, pipe_with};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

pub use self::dialect::Dialect;
use self::gateway_port::GatewayPort;
use self::handle::ProcessKernel;
use self::input::Input;
use self::link::{Link, Received};
use self::notes::Limits;
use self::output::Output;
pub use self::starter::{Starter, sealed};
use self::stopping::Phase;
use crate::wire::{Answer, FRAME_BYTES, FromKeeper, FromKernel, Setup, ToKeeper, ToKernel};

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
    /// The reply is dropped when all is gone.
    Shutdown(oneshot::Sender<()>),
}

/// The manager's ends of a kernel's sockets and pipe.
pub struct Ends {
    pub keeper: OwnedFd,
    pub kernel: OwnedFd,
    pub output: OwnedFd,
}

pub enum StartError {
    Refused(String),
    /// The kernel's program ended, with these words.
    Died(String),
    /// The starter ended before it forked.
    NoKeeper,
}

/// A kernel's program, and how it is to be confined.
pub struct Program {
    pub plan: Plan,
    pub executable: PathBuf,
    /// The environment of packages that it is to use.
    pub venv: Option<PathBuf>,
    pub dialect: Box<dyn Dialect>,
}

/// Resolves when the kernel is ready. That ends when it, or this future, is dropped.
pub async fn start(
    ends: Ends,
    spec: &KernelSpec,
    mut program: Program,
) -> Result<Box<dyn Kernel>, StartError> {
    let (sender, commands) = mpsc::channel(QUEUED_COMMANDS);
    let (report, ready) = oneshot::channel();
    let mut port = None;
    if let Some(gateway) = spec.gateway.clone().filter(|it| it.needs_port()) {
        let commands = sender.downgrade();
        let opening = tokio::task::spawn_blocking(move || {
            GatewayPort::open(gateway, &mut program.plan, commands).map(|it| (Some(it), program))
        });
        let opened = opening.await.unwrap_or_else(|error| Err(error.to_string()));
        (port, program) = opened.map_err(StartError::Refused)?;
    }
    let driver = Driver::new(ends, spec, program, commands, report);
    let mut driver = driver.map_err(|error| StartError::Refused(error.to_string()))?;
    driver.gateway = port;
    tokio::spawn(driver.serve());
    ready.await.unwrap_or(Err(StartError::NoKeeper))?;
    Ok(Box::new(ProcessKernel::new(sender)))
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
    keeper_pidfd: Option<OwnedFd>,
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
    fn new(
        ends: Ends,
        spec: &KernelSpec,
        program: Program,
        commands: mpsc::Receiver<Command>,
        report: oneshot::Sender<Result<(), StartError>>,
    ) -> io::Result<Self> {
        let (plan, executable) = (program.plan, program.executable);
        let setup = Setup {
            executable: executable.clone(),
            venv: program.venv,
            environment: plan.environment.clone(),
            workspace: spec.policy.workspace.clone(),
            scratch: spec.policy.scratch.clone(),
            level: plan.level,
            network: spec.policy.network,
            memory_mb: plan.memory_mb,
            max_processes: plan.max_processes,
            parallel_width: spec.parallel_width,
            rollback_max_mb: spec.rollback.then_some(spec.rollback_max_mb),
        };
        let plan = Box::new(plan);
        let start = ToKeeper::Start { plan, executable };
        let error_pipe = spec.splits_streams.then(|| pipe_with(PipeFlags::CLOEXEC));
        let (errors, kernels_errors) = error_pipe.transpose()?.unzip();
        let errors = errors.map(|pipe| Output::new(pipe, |sink, bytes| sink.error_output(bytes)));
        let mut driver = Self {
            commands: Some(commands),
            keeper: Link::new(ends.keeper)?.taking_descriptors(),
            keeper_lives: true,
            keeper_pidfd: None,
            kernel: Link::new(ends.kernel)?,
            output: Output::new(ends.output, |sink, bytes| sink.output(bytes))?,
            errors: errors.transpose()?,
            gateway: None,
            phase: Phase::Starting(report),
            cell: Cell::default(),
            skipped: 0,
            calls: tools::Calls::default(),
            dialect: program.dialect,
            limits: Limits {
                memory_mb: setup.memory_mb,
                max_processes: setup.max_processes,
            },
            has_rollback: setup.rollback_max_mb.is_some(),
            grace: spec.interrupt_grace,
            watched_at: Instant::now(),
            stack_replies: Vec::new(),
            stack_deadline: None,
            usage_replies: VecDeque::new(),
            sweep_replies: VecDeque::new(),
            variables_replies: Vec::new(),
            shutdown_reply: None,
        };
        let not_text = |_| io::Error::other("a path in its settings is not valid UTF-8");
        driver.keeper.send_with(&start, None).map_err(not_text)?;
        let setup = ToKernel::Setup(Box::new(setup));
        driver
            .kernel
            .send_with(&setup, kernels_errors)
            .map_err(not_text)?;
        Ok(driver)
    }

    async fn serve(mut self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        while !matches!(self.phase, Phase::Finished) {
            match poll_fn(|context| self.poll_event(context, timer.as_mut())).await {
                Event::Command(None) => {
                    self.commands = None;
                    self.close();
                }
                Event::Command(Some(command)) => self.obey(command),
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

    fn obey(&mut self, command: Command) {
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
            Command::Shutdown(reply) => {
                (self.commands, self.shutdown_reply) = (None, Some(reply));
                self.shut_down();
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
    }

    fn hear_keeper(&mut self, message: FromKeeper) {
        match message {
            FromKeeper::Refused(why) => self.fail_to_start(StartError::Refused(why)),
            FromKeeper::Handle => self.keeper_pidfd = self.keeper.take_descriptor(),
            FromKeeper::Listener => self.on_listener(),
            FromKeeper::Socket { is_attached } => self.on_socket(is_attached),
            FromKeeper::Interrupted => self.on_interrupted(),
            FromKeeper::NotStarted => self.on_not_started(),
            FromKeeper::Swept { clean } => self.on_swept(clean),
            FromKeeper::Died(death) => self.on_death(death),
            FromKeeper::CheckpointDropped => {
                self.note_no_checkpoint("it was dropped to keep the kernel under memoryMb".into());
            }
            FromKeeper::ChildrenKilled(limit) => {
                let why = notes::excess(limit, self.limits);
                self.remark(&format!("the kernel's child processes were killed {why}"));
            }
            FromKeeper::WritesStopped(why) => {
                self.remark(&format!("{why}; no file can be written until some go"));
            }
            FromKeeper::Dump(dump) => match self.dialect.explain_dump(&dump) {
                Some(stack) => self.report_stack(&stack),
                None => self.stack_replies.clear(),
            },
            FromKeeper::Usage {
                cpu_ms,
                memory_bytes,
                processes,
                kernel,
            } => {
                let census = Census {
                    usage: Usage::new(Duration::from_millis(cpu_ms), memory_bytes),
                    processes,
                    pid: (self.keeper_pidfd.as_ref().zip(kernel))
                        .and_then(|(keeper, kernel)| host_pid::of_child(keeper, kernel)),
                };
                for reply in self.usage_replies.drain(..) {
                    let _ = reply.send(census);
                }
            }
            FromKeeper::Cleared(outcome) => {
                if let Some(reply) = self.sweep_replies.pop_front() {
                    let _ = reply.send(outcome);
                }
            }
        }
    }

    fn hear_kernel(&mut self, message: FromKernel) {
        let sink = self.cell.sink.as_deref();
        match message {
            FromKernel::Done { cell, .. } | FromKernel::Unwound { cell, .. }
                if cell <= self.skipped => {}
            FromKernel::Ready => self.on_ready(),
            FromKernel::Done {
                cell,
                value,
                error,
                exit_code,
            } => self.on_done(cell, ending(value, error), exit_code),
            FromKernel::Unwound { clean, .. } => self.on_unwound(clean),
            FromKernel::Restored {
                sentences,
                children,
            } => self.on_restored(&sentences, children),
            FromKernel::NoCheckpoint(reason) => self.note_no_checkpoint(reason),
            FromKernel::Stack(stack) => self.report_stack(&stack),
            FromKernel::Phase(title) => sink.into_iter().for_each(|sink| sink.phase(&title)),
            FromKernel::Display {
                mime_type,
                data,
                text,
            } => {
                if let Some(sink) = sink {
                    let mut display = display(mime_type, data);
                    display.text = text;
                    sink.display(display);
                }
            }
            FromKernel::ListTools { id } => {
                let tools = sink.map(CellSink::tools).unwrap_or_default();
                let json = serde_json::to_string(&tools).unwrap_or_default();
                self.answer(id, Answer::Json(json));
            }
            FromKernel::CallTool {
                id,
                name,
                arguments,
            } => self.call_tool(id, &name, &arguments),
            FromKernel::Variables(json) => {
                for reply in self.variables_replies.drain(..) {
                    let _ = reply.send(json.clone());
                }
            }
            FromKernel::Data { json, is_finished } => {
                self.cell.data = Some(Data::new(
                    json.as_deref().map_err(String::clone),
                    is_finished,
                ));
            }
            FromKernel::Abandon { id } => self.calls.cancel(id),
        }
    }

    fn note_no_checkpoint(&mut self, reason: String) {
        if let Some(sink) = &self.cell.sink {
            let printable = reason.chars().filter(|c| !c.is_control());
            sink.no_checkpoint(
                self.cell
                    .no_checkpoint
                    .insert(printable.take(300).collect()),
            );
        }
    }

    fn report_stack(&mut self, stack: &str) {
        self.stack_deadline = None;
        let stack = &stack[..stack.floor_char_boundary(cellkeep_kernel::limits::TEXT_BYTES)];
        for reply in self.stack_replies.drain(..) {
            let _ = reply.send(stack.into());
        }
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

fn display(mime_type: String, data: String) -> Display {
    if mime_type != "application/json" {
        return Display::new(mime_type, Value::String(data));
    }
    // Parsed, JSON takes many times its size, so what the manager would drop is left as text.
    let fits = data.len() <= cellkeep_kernel::limits::DISPLAY_BYTES;
    let json = fits.then(|| Display::json(data.as_bytes())).flatten();
    json.unwrap_or_else(|| Display::new("text/plain", Value::String(data)))
}
