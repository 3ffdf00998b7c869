//! The manager's handle on a kernel. Its commands run in order, on a thread borrowed for them.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use cellkeep_kernel::{
    BoxFuture, CellError, CellRequest, Copied, Ending, InterruptHandle, InterruptResolver, Kernel,
    KernelSpec, Outcome, Turn, Usage, Variable,
};
use futures::FutureExt;
use futures::future::{self, Either};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::interpreter::{self, Engine, Interpreter};
use crate::saved::{Saved, Shelf};
use crate::threads::cell_control::CellControl;
use crate::threads::cpu_clock::{ThreadClock, thread_cpu};
use crate::threads::pool;

const DEFAULT_GRACE: Duration = Duration::from_millis(100);

pub(crate) struct JsKernel {
    engine: Arc<Engine>,
    mailbox: Arc<Mutex<Mailbox>>,
    latest: Option<(Turn, Arc<CellControl>)>,
    grace: Duration,
    home: u64,
    shelf: Arc<Shelf>,
    /// The state of a copy that has no interpreter yet.
    asleep: Option<Arc<Saved>>,
}

enum Command {
    Run(CellRequest, Unfinished, oneshot::Sender<Option<Outcome>>),
    Stop(InterruptResolver),
    Variables(oneshot::Sender<String>),
    /// Answered through the shelf.
    Offer,
    Wake(Arc<Engine>, Box<KernelSpec>, Arc<Saved>, Arc<Shelf>),
    /// Answered once the commands before it are done, with whether there is an interpreter.
    Check(oneshot::Sender<bool>),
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
        let mut kernel = Self::without_interpreter(engine.clone(), spec.home);
        kernel.grace = spec.interrupt_grace.unwrap_or(DEFAULT_GRACE);
        let interpreter = Interpreter::new(engine, spec, None, kernel.shelf.clone())?;
        kernel.mailbox.lock().interpreter = Some(Box::new(interpreter));
        Ok(kernel)
    }

    fn without_interpreter(engine: Arc<Engine>, home: u64) -> Self {
        Self {
            engine,
            mailbox: Arc::default(),
            latest: None,
            grace: DEFAULT_GRACE,
            home,
            shelf: Arc::default(),
            asleep: None,
        }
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
        (Some(Command::Offer), Some(interpreter)) => interpreter.offer_for_copies(),
        (Some(Command::Wake(engine, spec, saved, shelf)), _) => {
            let woken = Interpreter::new(engine, *spec, Some(saved), shelf);
            *slot = woken.ok().map(Box::new);
        }
        (Some(Command::Check(reply)), interpreter) => _ = reply.send(interpreter.is_some()),
        (None, Some(interpreter)) => interpreter.save(),
        (Some(Command::Run(..) | Command::Variables(_) | Command::Offer) | None, None) => {}
    }
}

impl Kernel for JsKernel {
    fn run(&mut self, cell: CellRequest) -> BoxFuture<'static, Outcome> {
        let control = Arc::new(CellControl::default());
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
        let size = self.shelf.memory_size();
        let bytes = size.saturating_sub(self.engine.stack_bytes() as u64);
        future::ready(Usage::new(mailbox.cpu + working.unwrap_or_default(), bytes)).boxed()
    }

    fn copy(&mut self) -> BoxFuture<'static, Result<Copied, String>> {
        let (offer, must_wait) = self.shelf.ask();
        if must_wait {
            self.post(Command::Offer);
        }
        let (mut copy, home) = (
            Self::without_interpreter(self.engine.clone(), self.home),
            self.home,
        );
        let (reply, lives) = oneshot::channel();
        if must_wait {
            self.post(Command::Check(reply));
        }
        Box::pin(async move {
            // A kernel whose thread has failed would never offer anything.
            let offer = match future::select(offer, lives).await {
                Either::Left((offer, _)) => offer.ok(),
                Either::Right((Ok(false), _)) => None,
                Either::Right((_, offer)) => offer.await.ok(),
            };
            let saved = offer.ok_or("the kernel has ended")??;
            copy.shelf.put(Ok(saved.clone()));
            copy.asleep = Some(saved);
            Ok(Copied {
                kernel: Box::new(copy),
                note: None,
                home,
                depth: 0,
            })
        })
    }

    fn wake(&mut self, spec: KernelSpec) -> BoxFuture<'static, Result<Option<String>, String>> {
        if let Some(saved) = self.asleep.take() {
            (self.home, self.grace) = (spec.home, spec.interrupt_grace.unwrap_or(DEFAULT_GRACE));
            let (engine, shelf) = (self.engine.clone(), self.shelf.clone());
            self.post(Command::Wake(engine, Box::new(spec), saved, shelf));
        }
        let (reply, lives) = oneshot::channel();
        self.post(Command::Check(reply));
        Box::pin(async {
            match lives.await {
                Ok(true) => Ok(None),
                _ => {
                    Err("it needs a thread and 5 GiB of address space; see ulimit -u and -v".into())
                }
            }
        })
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
