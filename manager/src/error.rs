//! Refusals. A cell that raises is a result, not one of these.

use cellkeep_kernel::Language;
use serde::{Deserialize, Serialize};

use crate::Cell;

/// The result of a call that the manager may refuse.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused, and what to do about it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// What a program can branch on.
    pub kind: ErrorKind,
    /// The cause and the remedy, for a person or a model.
    pub message: String,
    /// With [`ErrorKind::Busy`], the cell that holds the kernel.
    pub cell: Option<Box<Cell>>,
    /// For a file that could not be used, the system's name for the cause, such as `ENOENT`.
    pub errno: Option<&'static str>,
}

/// The kinds of refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A parameter or setting is wrong.
    Invalid,
    /// No open session has this name.
    UnknownSession,
    /// The session is open with other settings.
    SessionConflict,
    /// No remembered cell has this id.
    UnknownCell,
    /// An unsettled cell has this id.
    CellIdInUse,
    /// Another cell holds the kernel, or another manager the store.
    Busy,
    /// A fixed limit was reached.
    Limit,
    /// Something that the call needs is missing: an interpreter, a sandbox layer, a folder.
    Unavailable,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cell: None,
            errno: None,
        }
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[doc(hidden)]
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// A value of the wrong shape, in the caller's words rather than Rust's.
    #[doc(hidden)]
    pub fn bad_value(name: &str, error: &serde_json::Error) -> Self {
        let text = error.to_string();
        let cause = text
            .rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause);
        let cause = match cause.rsplit_once("expected ") {
            Some((found, "f64")) => format!("{found}expected a number"),
            Some((found, "u32" | "u64" | "usize")) => format!("{found}expected a whole number"),
            _ => cause.to_owned(),
        };
        Self::invalid(format!("Bad {name:.300}: {cause:.600}."))
    }

    pub(crate) fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub(crate) fn no_copy(language: Language, why: &str) -> Self {
        let language = language.title();
        Self::unavailable(format!("The {language} kernel cannot be copied: {why}."))
    }

    pub(crate) fn busy(ahead: Cell) -> Self {
        let message = format!(
            "The {} kernel is busy with cell {id}, so this code did not run. \
             Use wait or stop on cell {id}, then run it again; \
             or run it now with scratch, on a copy of the variables from before that cell.",
            ahead.language.title(),
            id = ahead.run_id,
        );
        Self {
            kind: ErrorKind::Busy,
            message,
            cell: Some(Box::new(ahead)),
            errno: None,
        }
    }
}

/// A task's own outcome, or else an error that starts with `failure` and says how the task ended.
pub(crate) async fn joined<T>(
    task: tokio::task::JoinHandle<Result<T>>,
    failure: &str,
) -> Result<T> {
    let failed = |error| Err(Error::unavailable(format!("{failure}: {error}.")));
    task.await.unwrap_or_else(failed)
}
