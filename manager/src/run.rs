//! A request to run a cell.

use std::time::Duration;

use cellkeep_kernel::Language;

use crate::limits::{self, SUMMARY_CHARS};
use crate::{Cell, CellState, Error, OnTimeout, Result, events, wording};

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

    /// Lets [`CellHandle::send`](crate::CellHandle::send) feed this cell's standard input. JavaScript has none.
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

impl Cell {
    pub(crate) fn accepted(session: &str, run_id: String, run: &Run) -> Self {
        let summary = run
            .summary
            .as_deref()
            .map(|summary| wording::one_line(summary, SUMMARY_CHARS))
            .filter(|summary| !summary.is_empty());
        let first_line = run.code.trim_start().lines().next();
        let first_line = first_line.filter(|_| summary.is_none()).map(|line| {
            // A line can have megabytes, of which only the start is shown.
            let start = &line[..line.floor_char_boundary(8 * SUMMARY_CHARS)];
            wording::one_line(start, SUMMARY_CHARS)
        });
        Self {
            session: session.to_owned(),
            cell_id: run.cell_id.clone().unwrap_or_else(|| run_id.clone()),
            run_id,
            language: run.language,
            summary,
            first_line,
            state: CellState::Running,
            started_at_ms: events::now_ms(),
            duration_ms: 0,
            output: String::new(),
            displays: Vec::new(),
            value: None,
            error: None,
            exit_code: None,
            truncated: None,
            late_output: None,
            cause: None,
            stop_reason: None,
            kernel_state: None,
            state_retained: None,
            interrupt_note: None,
            hard_limit_seconds: None,
            kernel_generation: None,
            kernel_replaced: None,
            no_checkpoint: None,
            queued: false,
            notice_seq: None,
            stack: None,
            usage: None,
            phase: None,
            tool_calls: Vec::new(),
        }
    }
}
