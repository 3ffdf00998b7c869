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
    /// A virtual machine for each session.
    Vm,
}

/// Whether cells may install packages from the user's own indexes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Packages {
    /// They may.
    Allow,
    /// The user is asked once. Where nobody can be asked, they may not.
    Ask,
    /// They may not.
    Deny,
}

/// How much of the network a session may have, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NetworkMax {
    /// Nothing, not even packages.
    None,
    /// Listed hosts, secrets and packages.
    Hosts,
    /// The host's whole network.
    All,
}

/// Where a cell's standard error goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Streams {
    /// Into `output`, in write order.
    Merged,
    /// Into `stderr`.
    Split,
}

/// When cells' changes reach the real workspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WorkspaceMode {
    /// At once.
    Direct,
    /// At a sync. Until then only the session sees them.
    Staged,
}

/// Which files a fork or a scratch cell works on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CopyFiles {
    /// Its original's.
    #[default]
    Shared,
    /// It starts with the same files at the same paths, and nobody else sees its changes.
    Own,
}
