//! What a kernel reports about a cell.

use serde::{Deserialize, Serialize};

use crate::Data;

/// How a cell ended by itself, and what that left of the kernel.
#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub ending: Ending,
    pub verdict: Verdict,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Completed {
        value: Option<String>,
    },
    Raised(CellError),
    /// The kernel died; the error says how.
    Crashed(CellError),
    /// The kernel was killed or restored for lack of memory.
    OutOfMemory(CellError),
    /// The kernel had died between cells, for this reason, and the code has not started. The
    /// manager runs it in a fresh kernel.
    KernelGone(String),
}

/// What became of a kernel's variables, as observed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum KernelState {
    /// The same kernel lives, with whatever the cell had changed.
    Kept,
    /// Variables are as they were before the cell; outside effects are not undone.
    RolledBack,
    /// The next cell gets a fresh kernel.
    Lost,
    /// The kernel gave no outcome, and is never used again.
    Unknown,
}

impl KernelState {
    /// Whether variables survived, if that is known.
    pub fn retained(self) -> Option<bool> {
        match self {
            Self::Kept | Self::RolledBack => Some(true),
            Self::Lost => Some(false),
            Self::Unknown => None,
        }
    }
}

/// A kernel's state after a cell, with advice for the model that wrote it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// What became of the variables.
    pub state: KernelState,
    /// What was lost and what to redo, in a sentence or two.
    pub note: Option<String>,
    /// The status with which the cell exited, in a language whose cells have one.
    pub exit_code: Option<i32>,
    #[doc(hidden)]
    pub data: Option<Data>,
}

impl Verdict {
    /// A verdict with a note.
    pub fn new(state: KernelState, note: impl Into<String>) -> Self {
        Self {
            state,
            note: Some(note.into()),
            exit_code: None,
            data: None,
        }
    }

    /// The kernel lives on, and there is nothing to say.
    pub fn kept() -> Self {
        Self {
            state: KernelState::Kept,
            note: None,
            exit_code: None,
            data: None,
        }
    }
}

/// What a cell raised, or why it could not go on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CellError {
    /// The exception's class, such as `TypeError`.
    pub name: String,
    /// The exception's own text.
    pub message: String,
    /// The whole report as the language prints it: name, message and frames with source lines.
    pub traceback: String,
}

impl CellError {
    #[doc(hidden)]
    pub fn new(
        name: impl Into<String>,
        message: impl Into<String>,
        traceback: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            message: message.into(),
            traceback: traceback.into(),
        }
    }

    /// An error that no line of the cell raised.
    pub fn frameless(name: &str, message: impl Into<String>) -> Self {
        let message = message.into();
        let traceback = format!("{name}: {message}");
        Self::new(name, message, traceback)
    }
}
