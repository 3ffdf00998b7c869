//! A request to run a cell, and the wait for its answer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cellkeep_kernel::Language;
use tokio::sync::oneshot;

use crate::cell::Input;
use crate::{Cell, CellHandle, Error, OnTimeout, Result, limits};

/// Code to run, with its options. What is not set comes from the session's settings.
#[derive(Debug, Clone)]
#[must_use]
pub struct Run {
    pub(crate) language: Language,
    pub(crate) code: String,
    pub(crate) cell_id: Option<String>,
    pub(crate) summary: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) on_timeout: Option<OnTimeout>,
    pub(crate) hard_limit: Option<Duration>,
    pub(crate) reset: bool,
    pub(crate) stdin: bool,
}

impl Run {
    /// A cell in `language`.
    pub fn new(language: Language, code: impl Into<String>) -> Self {
        Self {
            language,
            code: code.into(),
            cell_id: None,
            summary: None,
            timeout: None,
            on_timeout: None,
            hard_limit: None,
            reset: false,
            stdin: false,
        }
    }

    /// A Python cell.
    pub fn python(code: impl Into<String>) -> Self {
        Self::new(Language::Python, code)
    }

    /// A JavaScript cell.
    pub fn javascript(code: impl Into<String>) -> Self {
        Self::new(Language::JavaScript, code)
    }

    /// A bash cell.
    pub fn bash(code: impl Into<String>) -> Self {
        Self::new(Language::Bash, code)
    }

    /// Your own id for the cell. It may be used again once the cell has settled.
    pub fn cell_id(self, cell_id: impl Into<String>) -> Self {
        Self {
            cell_id: Some(cell_id.into()),
            ..self
        }
    }

    /// What the cell is for; it is folded to one line of 80 characters.
    pub fn summary(self, summary: impl Into<String>) -> Self {
        Self {
            summary: Some(summary.into()),
            ..self
        }
    }

    /// How long the cell may hold its caller, from its turn. Zero detaches before any code runs.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// What a passing timeout does.
    pub fn on_timeout(self, on_timeout: OnTimeout) -> Self {
        Self {
            on_timeout: Some(on_timeout),
            ..self
        }
    }

    /// How long after acceptance the cell is cancelled, detached or not.
    pub fn hard_limit(self, hard_limit: Duration) -> Self {
        Self {
            hard_limit: Some(hard_limit),
            ..self
        }
    }

    /// Replaces the kernel with an empty one at the cell's turn.
    pub fn reset(self) -> Self {
        Self {
            reset: true,
            ..self
        }
    }

    /// Lets [`CellHandle::send`] feed this cell's standard input. JavaScript has none.
    pub fn with_stdin(self) -> Self {
        Self {
            stdin: true,
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.code.len() > limits::CODE_BYTES {
            return Err(Error::limit(format!(
                "The code has {} bytes, and a cell may have {} MiB. Put data in a file and read it.",
                self.code.len(),
                limits::CODE_BYTES >> 20,
            )));
        }
        if self.hard_limit == Some(Duration::ZERO) {
            return Err(Error::invalid("hardLimit must be more than 0."));
        }
        if self.stdin && self.language.is_embedded() {
            return Err(Error::invalid(
                "A JavaScript cell has no standard input; leave stdin out.",
            ));
        }
        self.cell_id
            .as_deref()
            .map_or(Ok(()), |id| limits::check_id("cellId", id))
    }
}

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
