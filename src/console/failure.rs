//! Why a command could not do its work.

use std::io::{self, Write};

use cellkeep::ErrorKind;
use serde::Serialize;

use super::terminal;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    pub exit_code: u8,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Unavailable,
            message: message.into(),
            exit_code: 1,
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Invalid,
            message: message.into(),
            exit_code: 2,
        }
    }

    /// A failed write to standard output. A reader that has left is no news, as with SIGPIPE.
    pub fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self {
                exit_code: 141,
                ..Self::new("")
            },
            _ => Self::new(format!("Cannot write to standard output: {error}.")),
        }
    }

    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Prints `{"error": ...}` where a caller with `--json` reads its result.
    pub fn print_json(&self) {
        if let Ok(line) = terminal::safe_json(&serde_json::json!({ "error": self })) {
            let _ = writeln!(io::stdout(), "{line}");
        }
    }

    /// Prints the message, if there is one, and returns the exit code.
    pub fn report(self) -> u8 {
        if !self.message.is_empty() {
            let _ = writeln!(io::stderr(), "cellkeep: {}", terminal::safe(&self.message));
        }
        self.exit_code
    }
}

impl From<cellkeep::Error> for Failure {
    fn from(error: cellkeep::Error) -> Self {
        match error.kind {
            ErrorKind::Invalid => Self::usage(error.message),
            kind => Self::new(error.message).of_kind(kind),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}
