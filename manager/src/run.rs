//! A request to run a cell.

use std::time::Duration;

use cellkeep_kernel::{Bindings, JsonText, Language};

use crate::limits::{self, SUMMARY_CHARS};
use crate::{Cell, CellState, CopyFiles, Error, OnTimeout, Result, events, wording};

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
    pub(crate) scratch: Option<CopyFiles>,
    pub(crate) bindings: Bindings,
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
            scratch: None,
            bindings: Bindings::default(),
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

    /// Runs in a throw-away copy of the kernel, as it was after its last settled cell. Such a cell
    /// never waits for another, and changes no variable.
    pub fn scratch(self, files: CopyFiles) -> Self {
        Self {
            scratch: Some(files),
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

    /// Sets a variable before the code runs. In bash, text is set as it is, and all else as JSON.
    pub fn input(mut self, name: impl Into<String>, value: impl Into<JsonText>) -> Self {
        self.bindings.inputs.push((name.into(), value.into()));
        self
    }

    /// Sets a Python variable from a pickle, at a path as cells see it. The kernel removes the file.
    pub fn pickled_input(mut self, name: impl Into<String>, path: impl Into<String>) -> Self {
        self.bindings.pickles.push((name.into(), path.into()));
        self
    }

    /// Asks for the last expression as data too, in [`Cell::json`]. Bash has none.
    pub fn with_json(mut self) -> Self {
        self.bindings.wants_json = true;
        self
    }

    fn check_bindings(&self) -> Result<()> {
        let Bindings {
            inputs,
            pickles,
            wants_json,
            ..
        } = &self.bindings;
        let names = (inputs.iter().map(|it| &it.0)).chain(pickles.iter().map(|it| &it.0));
        names
            .into_iter()
            .try_for_each(|name| limits::check_name("An input", name))?;
        let bytes: usize = inputs
            .iter()
            .map(|(name, json)| name.len() + json.as_str().len())
            .sum();
        if bytes > limits::INPUT_BYTES {
            return Err(Error::limit(format!(
                "The inputs have {bytes} bytes, and may have {} MiB. Write a file, and read that.",
                limits::INPUT_BYTES >> 20,
            )));
        }
        let is_beyond_a_shell = |(name, json): &(String, JsonText)| {
            let text = serde_json::from_str::<String>(json.as_str());
            !name.is_ascii() || text.is_ok_and(|text| text.contains('\0'))
        };
        let fault = match self.language {
            Language::Python => return Ok(()),
            _ if !pickles.is_empty() => "Only a Python cell takes pickles.",
            Language::JavaScript | Language::TypeScript => return Ok(()),
            _ if *wants_json => "Only a Python or JavaScript cell has a result; leave it out.",
            Language::Bash if inputs.iter().any(is_beyond_a_shell) => {
                "A shell's variable has an ASCII name, and no NUL in its text."
            }
            Language::Bash => return Ok(()),
            _ if inputs.is_empty() => return Ok(()),
            _ => "This language takes no inputs.",
        };
        Err(Error::invalid(fault))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_bindings()?;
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
        if self.reset && self.scratch.is_some() {
            return Err(Error::invalid(
                "A scratch cell leaves the kernel as it is, so it cannot reset; leave one out.",
            ));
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
            stderr: None,
            json: None,
            json_error: None,
            finished: false,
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
            nudge: None,
            queued: false,
            scratch: run.scratch.is_some(),
            notice_seq: None,
            stack: None,
            usage: None,
            phase: None,
            tool_calls: Vec::new(),
        }
    }
}
