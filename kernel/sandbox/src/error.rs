//! The errors of confinement.

use std::fmt::Display;
use std::io;

/// Why confinement was refused: the cause, then the remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct SandboxError(pub String);

/// Names the step of confinement that failed.
pub(crate) trait Explain<T> {
    fn explain(self, step: impl Display) -> Result<T, SandboxError>;
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn explain(self, step: impl Display) -> Result<T, SandboxError> {
        self.map_err(|error| {
            SandboxError(format!(
                "the sandbox could not {step}: {error}; `cellkeep doctor` shows what this host allows"
            ))
        })
    }
}

/// The result of a C call that sets `errno`.
pub(crate) fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
