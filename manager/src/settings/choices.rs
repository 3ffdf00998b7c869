//! The values of settings that are one of a few words.

use serde::{Deserialize, Serialize};

/// What a passing `timeout` or `foregroundLimit` does to a running cell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnTimeout {
    /// The cell goes on in the background and yields a notice.
    #[default]
    Detach,
    /// The cell is stopped and fails.
    Error,
}

/// The confinement to ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sandbox {
    /// `Strict` if the host can, else `Basic`, else a refusal.
    Auto,
    /// Landlock, seccomp, resource limits and namespaces.
    Strict,
    /// Landlock, seccomp and resource limits.
    Basic,
    /// No confinement.
    Off,
}
