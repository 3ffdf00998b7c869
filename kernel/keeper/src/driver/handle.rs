//! The [`Kernel`] that the manager holds: it passes each call to the driver's task.

use std::time::Duration;

use cellkeep_kernel::{
    BoxFuture, CellRequest, Census, InterruptHandle, Kernel, Outcome, Turn, Usage, Variable,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Command, driver_lost};

/// Places in the queue that only `run`, `interrupt` and `shutdown` may take. The contract lets at
/// most one of each wait.
const RESERVED: usize = 4;
const QUESTION_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct ProcessKernel {
    commands: mpsc::Sender<Command>,
}

impl ProcessKernel {
    pub fn new(commands: mpsc::Sender<Command>) -> Self {
        Self { commands }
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
            serde_json::from_str(&json).map_err(|error| error.to_string())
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

    fn shutdown(self: Box<Self>) -> BoxFuture<'static, ()> {
        let gone = self.order(Command::Shutdown);
        Box::pin(async { gone.await.unwrap_or_default() })
    }
}
