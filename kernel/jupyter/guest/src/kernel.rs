//! The guest's loop: it gives each cell to the Jupyter kernel, and follows it to its end.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cellkeep_keeper::numbers::{self, CROWDED_SIGNAL, STACK_SIGNAL, STOP_SIGNAL};
use cellkeep_keeper::os::SignalSet;
use cellkeep_keeper::progress::Progress;
use cellkeep_keeper::wire::{FromKernel, Setup, ToKernel};
use serde_json::{Value, json};
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::client::{Channel, Message};
use crate::implementation::Implementation;
use crate::input::Input;
use crate::link::{self, Commands};
use crate::outputs::{Results, Stream, frameless, payloads, remark};
use crate::runner::end_like;
use crate::startup::{self, Started};

const SIGNALS: [i32; 4] = [CROWDED_SIGNAL, STACK_SIGNAL, STOP_SIGNAL, libc::SIGCHLD];
const INTERRUPT_EVERY: Duration = Duration::from_secs(1);
/// A kernel drops broadcasts that it cannot get rid of, and may so drop the one that ends a cell.
const IDLE_PATIENCE: Duration = Duration::from_secs(2);
/// Deno says that it is idle while output is still on its way. Its cell ends only after a pause of
/// this long for each print, up to so many.
const STRAGGLER_PATIENCE: Duration = Duration::from_millis(5);
const STRAGGLER_PRINTS: u32 = 50;
/// For a kernel that has lost its sockets, or was told to, to end by itself.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
const NO_CHECKPOINT: &str = "a Jupyter kernel cannot be copied";
const NO_VARIABLES: &str = "a Jupyter kernel does not list them; ask it in a cell";
const NO_STACK: &str = "  somewhere in a Jupyter kernel, which does not say where\n";

struct Kernel {
    progress: &'static Progress,
    setup: Box<Setup>,
    signals: AsyncFd<OwnedFd>,
    jupyter: Started,
}

/// A cell that the Jupyter kernel has been given.
#[derive(Default)]
struct Cell {
    request: String,
    results: Results,
    /// The request for input that waits for its line.
    question: Option<Message>,
    /// When it may next be interrupted. That is never before the kernel has begun it.
    interruptible_at: Option<Instant>,
    prints: u32,
    was_interrupted: bool,
    was_crowded: bool,
    reply: Option<Value>,
    is_idle: bool,
}

enum Event {
    Message(Box<Message>),
    Signal(i32),
}

pub async fn serve(library: OwnedFd) -> io::Result<()> {
    SignalSet::all().apply(libc::SIG_SETMASK);
    // SAFETY: this is the kernel, and it serves once.
    let progress = unsafe { Progress::adopt() }?;
    let mut commands = Commands::open()?;
    let (ToKernel::Setup(setup), errors) = commands.next().await? else {
        return Err(io::Error::other("the kernel was given no settings"));
    };
    let splits_streams = errors.map(numbers::split_streams).transpose()?.is_some();
    let jupyter = startup::start(&setup, splits_streams, &library).await?;
    progress.runner_is_foreign.store(1, SeqCst);
    progress.runner.store(jupyter.runner.id(), SeqCst);
    let mut kernel = Kernel {
        progress,
        setup,
        signals: link::watched(SignalSet::of(&SIGNALS).descriptor()?)?,
        jupyter,
    };
    link::send(&FromKernel::Ready)?;
    loop {
        let (command, descriptor) = tokio::select! {
            command = commands.next() => command?,
            event = kernel.next_event() => {
                match event {
                    Ok(Event::Message(message)) => kernel.print_stray(&message),
                    Ok(Event::Signal(_)) => {}
                    Err(why) => return kernel.end(why).await,
                }
                continue;
            }
        };
        match command {
            ToKernel::Run { cell, code, .. } => kernel.run(cell, code, descriptor).await?,
            ToKernel::Unwind => {
                let cell = progress.started.load(SeqCst);
                kernel.signal_cells_processes(libc::SIGKILL);
                link::send(&FromKernel::Unwound { cell, clean: true })?;
            }
            ToKernel::Variables => {
                link::send(&FromKernel::Variables(json!(NO_VARIABLES).to_string()))?;
            }
            ToKernel::Exit => return kernel.shut_down().await,
            _ => {}
        }
    }
}

impl Kernel {
    async fn run(&mut self, number: u64, code: String, input: Option<OwnedFd>) -> io::Result<()> {
        if self.setup.rollback_max_mb.is_some() {
            link::send(&FromKernel::NoCheckpoint(NO_CHECKPOINT.into()))?;
        }
        let mut cell = Cell::default();
        while SignalSet::all().take_pending() {}
        self.jupyter.runner.follow_if_ended();
        self.progress.begin(number);
        if self.progress.stopped.load(SeqCst) < number {
            let content = json!({
                "code": code,
                "silent": false,
                "store_history": true,
                "user_expressions": {},
                "allow_stdin": true,
                "stop_on_error": false,
            });
            let client = &mut self.jupyter.client;
            cell.request = (client.request(Channel::Shell, "execute_request", content)).await;
            self.follow(number, &mut cell, Input::new(input)?).await?;
            if cell.prints > 0 && self.jupyter.implementation == Implementation::Deno {
                self.take_stragglers(&mut cell).await;
            }
        }
        let reply = cell.reply.unwrap_or_default();
        cell.results.take_reply(&reply);
        self.jupyter.runner.read(Stream::write);
        if payloads(&reply, "ask_exit").any(|it| it["keepkernel"] != true) {
            return self.shut_down().await;
        }
        if cell.was_crowded {
            let limit = self.setup.max_processes;
            let why =
                format!("the cell's processes were killed for passing maxProcesses ({limit})");
            cell.results.error = Some(frameless("TooManyProcesses", &why));
        }
        self.progress.ended.store(number, SeqCst);
        link::send(&FromKernel::Done {
            cell: number,
            value: cell.results.value,
            error: cell.results.error,
            exit_code: None,
        })
    }

    /// Returns once the kernel has replied, and all that the cell printed has come.
    async fn follow(&mut self, number: u64, cell: &mut Cell, mut input: Input) -> io::Result<()> {
        let mut heard_at = Instant::now();
        while !(cell.reply.is_some() && cell.is_idle) {
            let is_stopped = cell.was_crowded || self.progress.stopped.load(SeqCst) >= number;
            if is_stopped {
                cell.results.print_value();
            }
            let due = match cell.reply {
                Some(_) => Some(heard_at + IDLE_PATIENCE),
                None => cell
                    .interruptible_at
                    .filter(|_| is_stopped && !cell.is_idle),
            };
            let event = tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or(heard_at)), if due.is_some() => {
                    if cell.reply.is_some() {
                        remark("the kernel did not say that the cell is over; output may be missing");
                        break;
                    }
                    self.interrupt().await;
                    cell.was_interrupted = true;
                    cell.interruptible_at = Some(Instant::now() + INTERRUPT_EVERY);
                    continue;
                }
                line = input.line(), if cell.question.is_some() => {
                    let end = self.jupyter.implementation.end_of_input();
                    if let Some(question) = cell.question.take() {
                        let line = line.as_deref().unwrap_or(end);
                        self.jupyter.client.answer_input(&question, line).await;
                    }
                    continue;
                }
                event = self.next_event() => event,
            };
            match event {
                Ok(Event::Message(message)) if message.answers(&cell.request) => {
                    self.hear(cell, *message);
                    heard_at = Instant::now();
                }
                Ok(Event::Message(message)) => self.print_stray(&message),
                Ok(Event::Signal(STACK_SIGNAL)) => link::send(&FromKernel::Stack(NO_STACK.into()))?,
                Ok(Event::Signal(signal)) => cell.was_crowded |= signal == CROWDED_SIGNAL,
                Err(why) => {
                    cell.results.print_value();
                    cell.results.print_error();
                    return self.end(why).await;
                }
            }
        }
        Ok(())
    }

    async fn take_stragglers(&mut self, cell: &mut Cell) {
        let deadline = Instant::now() + IDLE_PATIENCE;
        let pause = STRAGGLER_PATIENCE * cell.prints.min(STRAGGLER_PRINTS);
        while Instant::now() < deadline
            && let Ok(Ok(message)) = timeout(pause, self.jupyter.client.receive()).await
        {
            cell.results.take(&message, self.jupyter.implementation);
        }
    }

    fn hear(&self, cell: &mut Cell, message: Message) {
        let content = &message.content;
        let (now, implementation) = (Instant::now(), self.jupyter.implementation);
        let due = (cell.interruptible_at).get_or_insert(now + implementation.time_to_begin());
        if matches!(message.kind(), "stream" | "input_request") {
            cell.prints = cell.prints.saturating_add(1);
            if !cell.was_interrupted {
                *due = now;
            }
        }
        match message.kind() {
            "status" => cell.is_idle = content["execution_state"] == "idle",
            "execute_reply" => cell.reply = Some(message.content),
            "input_request" => {
                let prompt = content["prompt"].as_str().unwrap_or_default();
                cell.results.print(Stream::Output, prompt);
                cell.question = Some(message);
            }
            _ if content.is_null() => remark("the kernel sent a message that cannot be read"),
            _ => cell.results.take(&message, implementation),
        }
    }

    /// For what the timers and threads of an ended cell send.
    fn print_stray(&self, message: &Message) {
        let mut results = Results::default();
        results.take(message, self.jupyter.implementation);
        results.print_value();
        results.print_error();
    }

    async fn interrupt(&mut self) {
        let jupyter = &mut self.jupyter;
        match jupyter.interrupts_by_message {
            true => {
                _ = (jupyter
                    .client
                    .request(Channel::Control, "interrupt_request", json!({})))
                .await
            }
            false => jupyter.runner.interrupt(),
        }
        self.signal_cells_processes(libc::SIGINT);
    }

    fn signal_cells_processes(&self, signal: i32) {
        (self.jupyter.runner).signal_started_since(self.progress.cell_start(), signal);
    }

    /// It passes on what the kernel writes to its own streams. An error means that the kernel is
    /// gone or out of reach. Cancelling this loses nothing.
    async fn next_event(&mut self) -> Result<Event, String> {
        let Started { runner, client, .. } = &mut self.jupyter;
        // A flood must not keep the runtime from its timers and its other sockets.
        tokio::task::coop::consume_budget().await;
        loop {
            tokio::select! {
                biased;
                Ok(mut ready) = self.signals.readable() => {
                    let is_pending = |signal: &i32| SignalSet::of(&[*signal]).take_pending();
                    match SIGNALS.into_iter().find(is_pending) {
                        Some(libc::SIGCHLD) if runner.ending().is_some() => return Err("it ended".into()),
                        Some(signal) => return Ok(Event::Signal(signal)),
                        None => ready.clear_ready(),
                    }
                }
                message = client.receive() => {
                    return Ok(Event::Message(message.map_err(|error| error.to_string())?.into()));
                }
                () = runner.readable() => runner.read(Stream::write),
            }
        }
    }

    async fn shut_down(&mut self) -> io::Result<()> {
        let (client, content) = (&mut self.jupyter.client, json!({ "restart": false }));
        (client.request(Channel::Control, "shutdown_request", content)).await;
        self.end("it did not shut down".into()).await
    }

    /// Ends as the kernel does. It returns only if that lives on, with `why` as the error.
    async fn end(&mut self, why: String) -> io::Result<()> {
        const LOOK_EVERY: Duration = Duration::from_millis(5);
        let deadline = Instant::now() + EXIT_PATIENCE;
        while Instant::now() < deadline {
            let ending = self.jupyter.runner.ending();
            let next = timeout(LOOK_EVERY, self.jupyter.client.receive()).await;
            self.jupyter.runner.read(Stream::write);
            match next {
                Ok(Ok(message)) => self.print_stray(&message),
                Ok(Err(_)) if ending.is_none() => sleep(LOOK_EVERY).await,
                _ => _ = ending.map(end_like),
            }
        }
        self.jupyter.runner.follow_if_ended();
        Err(io::Error::other(format!(
            "[cellkeep: the Jupyter kernel is out of reach: {why}]"
        )))
    }
}
