//! The wait for a run's answer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::cell::Input;
use crate::{Cell, CellHandle, Error, Result};

/// An accepted run. It resolves when the cell detaches or settles.
///
/// Dropping it first is the caller going away: a running cell detaches, and a queued one is refused.
#[derive(Debug)]
#[must_use = "dropping this detaches the cell"]
pub struct PendingRun {
    pub(super) cell: CellHandle,
    pub(super) answer: oneshot::Receiver<Result<Cell>>,
}

impl PendingRun {
    /// The cell, to peek at, detach or stop meanwhile.
    pub fn cell(&self) -> &CellHandle {
        &self.cell
    }
}

impl Future for PendingRun {
    type Output = Result<Cell>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Cell>> {
        let answer = ready!(Pin::new(&mut self.answer).poll(context));
        Poll::Ready(
            answer.unwrap_or_else(|_| Err(Error::unavailable("The manager's runtime has ended."))),
        )
    }
}

impl Drop for PendingRun {
    fn drop(&mut self) {
        self.cell.0.apply(Input::CallerLeft);
    }
}
