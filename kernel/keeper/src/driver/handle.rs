//! The [`Kernel`] that the manager holds: it passes each call to the driver's task.

use std::sync::Arc;
use std::time::Duration;

use cellkeep_kernel::{
    BoxFuture, CellRequest, Census, Copied, InterruptHandle, Kernel, KernelSpec, Outcome, Turn,
    Usage, Variable,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Command, driver_lost};
use crate::wire::{COPY_DIED, ToKernel};

/// Places in the queue that only `run`, `interrupt` and `shutdown` may take. The contract lets at
/// most one of each wait.
const RESERVED: usize = 4;
const QUESTION_PATIENCE: Duration = Duration::from_secs(2);
/// A thread of an earlier cell can keep the kernel from taking a checkpoint.
const COPY_PATIENCE: Duration = Duration::from_secs(15);
const COPY_TRIES: usize = 3;

pub(super) struct ProcessKernel {
    commands: mpsc::Sender<Command>,
    /// Shared with all its copies, so that the last to end knows it.
    relatives: Arc<()>,
}

impl ProcessKernel {
    pub fn new(commands: mpsc::Sender<Command>, relatives: Arc<()>) -> Self {
        Self {
            commands,
            relatives,
        }
    }

    /// A command that is not delivered drops its reply, which each caller allows for.
    fn order<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.try_send(command(reply));
        answer
    }

    fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> BoxFuture<'static, Option<T>> {
        let answer = (self.commands.capacity() > RESERVED).then(|| self.order(command));
        Box::pin(async { timeout(QUESTION_PATIENCE, answer?).await.ok()?.ok() })
    }
}

impl Kernel for ProcessKernel {
    fn run(&mut self, cell: CellRequest) -> BoxFuture<'static, Outcome> {
        let outcome = self.order(|reply| Command::Run(cell, reply));
        Box::pin(async { outcome.await.unwrap_or_else(|_| driver_lost()) })
    }

    fn interrupt(&mut self, turn: Turn) -> InterruptHandle {
        // The driver keeps the time, since the grace depends on the checkpoint.
        let verdict = self.order(|reply| Command::Interrupt(turn, reply));
        InterruptHandle::from_future(async { verdict.await.ok() })
    }

    fn stack(&mut self, turn: Turn) -> BoxFuture<'static, Option<String>> {
        self.ask(|reply| Command::Stack(turn, reply))
    }

    fn send(
        &mut self,
        turn: Turn,
        text: String,
        eof: bool,
    ) -> BoxFuture<'static, Result<(), String>> {
        let taken = self.ask(|reply| Command::Send {
            turn,
            text,
            eof,
            reply,
        });
        Box::pin(async {
            (taken.await).unwrap_or(Err("the kernel is too busy; send again".into()))
        })
    }

    fn usage(&mut self) -> BoxFuture<'static, Usage> {
        let census = self.census();
        Box::pin(async { census.await.usage })
    }

    fn census(&mut self) -> BoxFuture<'static, Census> {
        let census = self.ask(Command::Census);
        Box::pin(async { census.await.unwrap_or_default() })
    }

    fn variables(&mut self) -> BoxFuture<'static, Result<Vec<Variable>, String>> {
        let listed = self.ask(Command::Variables);
        Box::pin(async {
            let json = listed.await.ok_or("the kernel does not answer")?;
            let reason =
                |error: serde_json::Error| serde_json::from_str(&json).unwrap_or(error.to_string());
            serde_json::from_str(&json).map_err(reason)
        })
    }

    fn sweep(&mut self) -> BoxFuture<'static, Result<usize, String>> {
        let swept = self.ask(Command::Sweep);
        Box::pin(async {
            swept
                .await
                .unwrap_or(Err("the kernel does not answer".into()))
        })
    }

    fn copy(&mut self) -> BoxFuture<'static, Result<Copied, String>> {
        let order = |commands: &mpsc::Sender<Command>| {
            let (reply, born) = oneshot::channel();
            if commands.capacity() > RESERVED {
                let _ = commands.try_send(Command::Copy(reply));
            }
            timeout(COPY_PATIENCE, born)
        };
        let (mut ordered, original) = (order(&self.commands), self.commands.downgrade());
        let relatives = self.relatives.clone();
        Box::pin(async move {
            let mut tries = 1..COPY_TRIES;
            let born = loop {
                let born = ordered.await.map_err(|_| "the kernel does not answer")?;
                let born = born.map_err(|_| "the manager lacks descriptors, or is too busy")?;
                match (born, original.upgrade()) {
                    (Err(why), Some(commands)) if why == COPY_DIED && tries.next().is_some() => {
                        ordered = order(&commands);
                    }
                    (born, _) => break born?,
                }
            };
            Ok(Copied {
                kernel: Box::new(Self::new(born.commands, relatives)),
                note: born.note,
                home: born.home,
                depth: born.depth,
            })
        })
    }

    fn wake(&mut self, spec: KernelSpec) -> BoxFuture<'static, Result<Option<String>, String>> {
        let woken = self.order(|reply| Command::Wake(Box::new(spec), reply));
        Box::pin(async { woken.await.map_err(|_| "it has been shut down")? })
    }

    fn shutdown(self: Box<Self>) -> BoxFuture<'static, ()> {
        let farewell = match Arc::strong_count(&self.relatives) {
            1 => ToKernel::Exit,
            _ => ToKernel::Leave,
        };
        let gone = self.order(|reply| Command::Shutdown(farewell, reply));
        Box::pin(async { gone.await.unwrap_or_default() })
    }
}
