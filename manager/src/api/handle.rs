//! A handle on one cell.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cellkeep_kernel::{InterruptHandle, Usage, Verdict};
use tokio::time::timeout;

use crate::cell::{Input, LOOK_PATIENCE, Record};
use crate::store::Write;
use crate::{Cell, Error, OutputPage, Result, limits};

/// One run of a cell. It stays with that run even when the id is used again.
#[derive(Clone)]
pub struct CellHandle(pub(crate) Arc<Record>);

impl CellHandle {
    /// The cell's run id.
    pub fn run_id(&self) -> &str {
        &self.0.run_id
    }

    #[doc(hidden)]
    pub fn session_name(&self) -> &str {
        &self.0.session_name
    }

    /// The cell as it is now, settled or not.
    pub async fn peek(&self) -> Cell {
        if self.0.awaits_commit() {
            let _ = timeout(LOOK_PATIENCE, self.0.services.committed(|| Write::Barrier)).await;
        }
        self.0.snapshot()
    }

    /// Where the cell's code is now, if it is running. The cell is not disturbed.
    pub async fn stack(&self) -> Option<String> {
        self.0.stack().await
    }

    /// What the cell's kernel costs now, if the cell is running.
    pub async fn usage(&self) -> Option<Usage> {
        self.0.usage().await
    }

    /// The number of the nudge that stands, which rises with each, or 0.
    #[doc(hidden)]
    pub fn nudge_number(&self) -> u32 {
        self.0.stage.borrow().nudge
    }

    /// Resolves once a nudge with a higher number stands.
    #[doc(hidden)]
    pub async fn nudged_after(&self, number: u32) {
        self.0.reach(|stage| stage.nudge > number).await;
    }

    /// The settled cell. Abandoning the wait changes nothing.
    ///
    /// Fails as busy if the cell was queued and is refused.
    pub async fn wait(&self) -> Result<Cell> {
        self.0.reach(|stage| stage.done).await;
        self.0.result()
    }

    /// Like [`wait`](Self::wait), but gives the cell as it is once `patience` has passed.
    pub async fn wait_for(&self, patience: Duration) -> Result<Cell> {
        timeout(patience, self.wait())
            .await
            .unwrap_or_else(|_| self.0.result())
    }

    /// Cancels the cell now, unless it has ended, and resolves to the settled cell. A second stop
    /// joins the first. Dropping the future never cancels the stop.
    pub fn stop(&self, reason: Option<&str>) -> impl Future<Output = Result<Cell>> + Send + use<> {
        self.0.stop(reason);
        let cell = self.clone();
        async move { cell.wait().await }
    }

    /// Like [`stop`](Self::stop), but resolves to just what became of the variables.
    pub fn interrupt(&self, reason: Option<&str>) -> InterruptHandle {
        let stopped = self.stop(reason);
        InterruptHandle::from_future(async move {
            let mut verdict = Verdict::kept();
            // A cell that was refused never ran.
            if let Ok(cell) = stopped.await {
                (verdict.state, verdict.note) = (cell.kernel_state?, cell.interrupt_note);
            }
            Some(verdict)
        })
    }

    /// Sends a running cell to the background now; its pending run answers too. Any other cell,
    /// a queued one included, stays as it is.
    pub fn detach(&self) -> impl Future<Output = Cell> + Send + use<> {
        self.0.apply(Input::Detach);
        let cell = self.clone();
        async move { cell.peek().await }
    }

    /// Feeds a Python cell that was run [`with_stdin`](crate::Run::with_stdin), once its code runs.
    pub async fn send(&self, text: impl Into<String>) -> Result<()> {
        self.feed(text.into(), false).await
    }

    /// Like [`send`](Self::send), then ends the cell's standard input.
    pub async fn send_last(&self, text: impl Into<String>) -> Result<()> {
        self.feed(text.into(), true).await
    }

    /// Up to `limit` bytes (64 KiB by default, 4 MiB at most) of the unclipped output.
    pub fn output(&self, offset: u64, limit: Option<usize>) -> OutputPage {
        let limit = limit
            .unwrap_or(limits::DEFAULT_PAGE_BYTES)
            .min(limits::PAGE_BYTES);
        self.0.output.lock().page(offset, limit)
    }

    async fn feed(&self, text: String, eof: bool) -> Result<()> {
        let id = self.run_id();
        if !self.0.takes_stdin {
            return Err(Error::invalid(format!(
                "Cell {id} takes no input. Run a Python cell with stdin: true."
            )));
        }
        let _in_order = self.0.feeding.lock().await;
        self.0.reach(|stage| stage.code_started || stage.done).await;
        let sent = self.0.ask(|kernel, turn| kernel.send(turn, text, eof));
        let sent = sent.ok_or_else(|| {
            Error::invalid(format!("Cell {id} has ended, so it takes no more input."))
        })?;
        sent.await.map_err(Error::invalid)?;
        self.0.has_input_ended.fetch_or(eof, Ordering::Relaxed);
        Ok(())
    }
}

impl std::fmt::Debug for CellHandle {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_tuple("CellHandle")
            .field(&self.run_id())
            .finish()
    }
}
