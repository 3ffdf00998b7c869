//! The manager's handle on a kernel. Its commands run in order, on a thread borrowed for them.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cellkeep_kernel::{
    BoxFuture, CellError, CellRequest, Ending, InterruptHandle, InterruptResolver, Kernel,
    KernelSpec, Outcome, Turn, Usage, Variable,
};
use futures::{FutureExt, future};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::interpreter::{self, Engine, Interpreter};
use crate::threads::cell_control::CellControl;
use crate::threads::cpu_clock::{ThreadClock, thread_cpu};
use crate::threads::pool;

const DEFAULT_GRACE: Duration = Duration::from_millis(100);

pub(crate) struct JsKernel {
    engine: Arc<Engine>,
    mailbox: Arc<Mutex<Mailbox>>,
    latest: Option<(Turn, Arc<CellControl>)>,
    grace: Duration,
    memory_size: Arc<AtomicU64>,
}

enum Command {
    Run(CellRequest, Unfinished, oneshot::Sender<Option<Outcome>>),
    Stop(InterruptResolver),
    Variables(oneshot::Sender<String>),
    /// Answered by being dropped.
    Close(oneshot::Sender<()>),
}

/// Finishes a cell's control however its command ends, so that nothing ticks for it afterwards.
struct Unfinished(Arc<CellControl>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// It holds few commands, as the manager waits for each cell to settle.
#[derive(Default)]
struct Mailbox {
    commands: VecDeque<Command>,
    /// `None` while a thread has it, and once it is gone.
    interpreter: Option<Box<Interpreter>>,
    has_thread: bool,
    cpu: Duration,
    /// The working thread's clock, and what it read at the start.
    clock: Option<(ThreadClock, Duration)>,
}

impl JsKernel {
    pub fn new(engine: Arc<Engine>, spec: KernelSpec) -> wasmtime::Result<Self> {
        let grace = spec.interrupt_grace.unwrap_or(DEFAULT_GRACE);
        let (interpreter, memory_size) = Interpreter::new(engine.clone(), spec)?;
        let mailbox = Mailbox {
            interpreter: Some(Box::new(interpreter)),
            ..Mailbox::default()
        };
        Ok(Self {
            engine,
            mailbox: Arc::new(Mutex::new(mailbox)),
            latest: None,
            grace,
            memory_size,
        })
    }

    fn post(&self, command: Command) {
        let mut mailbox = self.mailbox.lock();
        mailbox.commands.push_back(command);
        if std::mem::replace(&mut mailbox.has_thread, true) {
            return;
        }
        drop(mailbox);
        let shared = self.mailbox.clone();
        if let Err(error) = pool::submit(move || work(&shared)) {
            tracing::error!(%error, "cannot start a thread for a JavaScript kernel");
            self.mailbox.lock().interpreter = None;
            work(&self.mailbox);
        }
    }

    fn control(&self, turn: Turn) -> Option<&Arc<CellControl>> {
        let (latest, control) = self.latest.as_ref()?;
        (*latest == turn).then_some(control)
    }

    fn close(&mut self) -> oneshot::Receiver<()> {
        if let Some((_, control)) = self.latest.take() {
            control.abandon();
        }
        let (done, closed) = oneshot::channel();
        let mailbox = self.mailbox.lock();
        let is_gone = mailbox.interpreter.is_none() && !mailbox.has_thread;
        drop(mailbox);
        if !is_gone {
            self.post(Command::Close(done));
        }
        closed
    }
}

fn work(shared: &Mutex<Mailbox>) {
    let start = thread_cpu();
    let mut mailbox = shared.lock();
    mailbox.clock = ThreadClock::current().map(|clock| (clock, start));
    let mut interpreter = mailbox.interpreter.take();
    let mut may_rest = false;
    loop {
        let command = mailbox.commands.pop_front();
        if command.is_none() && may_rest {
            break;
        }
        drop(mailbox);
        may_rest = command.is_none();
        // A panic drops the command's sender, and that reports the kernel lost.
        if catch_unwind(AssertUnwindSafe(|| obey(command, &mut interpreter))).is_err() {
            interpreter = None;
        }
        mailbox = shared.lock();
    }
    mailbox.interpreter = interpreter;
    mailbox.has_thread = false;
    mailbox.clock = None;
    mailbox.cpu += thread_cpu().saturating_sub(start);
}

/// With no command waiting, the time goes to the checkpoint. Whoever asked may have left.
fn obey(command: Option<Command>, slot: &mut Option<Box<Interpreter>>) {
    match (command, slot.as_mut()) {
        (Some(Command::Run(request, control, reply)), Some(interpreter)) => {
            let _ = reply.send(interpreter.run(request, control.0.clone()));
        }
        (Some(Command::Stop(resolver)), interpreter) => {
            resolver.resolve(interpreter.map_or_else(interpreter::lost, |it| it.stop()));
        }
        (Some(Command::Close(done)), _) => {
            *slot = None;
            drop(done);
        }
        (Some(Command::Variables(reply)), Some(interpreter)) => match interpreter.variables() {
            Ok(json) => drop(reply.send(json)),
            // A trap leaves the instance half way through something.
            Err(_) => interpreter.lose_instance(),
        },
        (None, Some(interpreter)) => interpreter.save(),
        (Some(Command::Run(..) | Command::Variables(_)) | None, None) => {}
    }
}

impl Kernel for JsKernel {
    fn run(&mut self, cell: CellRequest) -> BoxFuture<'static, Outcome> {
        let control = Arc::new(CellControl::new(self.engine.ticker()));
        let (reply, outcome) = oneshot::channel();
        self.latest = Some((cell.turn, control.clone()));
        self.post(Command::Run(cell, Unfinished(control), reply));
        Box::pin(async move {
            match outcome.await {
                Ok(Some(outcome)) => outcome,
                // The cell was stopped, and its interrupt handle speaks for it.
                Ok(None) => future::pending().await,
                Err(_) => {
                    let message = "the kernel's thread failed; cellkeep's log has the cause";
                    Outcome {
                        ending: Ending::Crashed(CellError::frameless("KernelCrash", message)),
                        verdict: interpreter::lost(),
                    }
                }
            }
        })
    }

    fn interrupt(&mut self, turn: Turn) -> InterruptHandle {
        let (resolver, handle) = InterruptHandle::new(self.grace);
        match self.control(turn) {
            Some(control) => {
                // Posted first, so that the thread does not begin a checkpoint in between.
                self.post(Command::Stop(resolver));
                control.ask_to_stop(self.grace);
            }
            None => resolver.resolve(cellkeep_kernel::Verdict::kept()),
        }
        handle
    }

    fn stack(&mut self, turn: Turn) -> BoxFuture<'static, Option<String>> {
        let stack = (self.control(turn)).map(|control| control.ask_for_stack());
        Box::pin(async { stack?.await.ok() })
    }

    fn variables(&mut self) -> BoxFuture<'static, Result<Vec<Variable>, String>> {
        let (reply, listed) = oneshot::channel();
        self.post(Command::Variables(reply));
        Box::pin(async {
            let json = listed.await.map_err(|_| "the engine crashed")?;
            serde_json::from_str(&json).map_err(|error| error.to_string())
        })
    }

    fn usage(&mut self) -> BoxFuture<'static, Usage> {
        let mailbox = self.mailbox.lock();
        let working = (mailbox.clock).and_then(|(clock, start)| clock.read()?.checked_sub(start));
        let size = self.memory_size.load(Ordering::Relaxed);
        let bytes = size.saturating_sub(self.engine.stack_bytes() as u64);
        future::ready(Usage::new(mailbox.cpu + working.unwrap_or_default(), bytes)).boxed()
    }

    fn shutdown(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        self.close().map(drop).boxed()
    }
}

impl Drop for JsKernel {
    fn drop(&mut self) {
        self.close();
    }
}
