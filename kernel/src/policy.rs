//! What one kernel may reach.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Level;

/// Every path is absolute, exists, and had its links resolved when the session opened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub level: Level,
    pub workspace: PathBuf,
    /// The session's own temporary folder, shared by its kernels: `TMPDIR` and `local://`.
    /// It lies inside a hidden folder, and so does a private workspace, which lies inside this.
    pub scratch: PathBuf,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// cellkeep's own state, cache and config: out of reach, whatever is granted.
    pub hidden: Vec<PathBuf>,
    /// Names of variables to pass on, beyond the allow-list.
    pub env: Vec<String>,
    /// Variables to set, over all others.
    pub set_env: Vec<(String, String)>,
    pub network: bool,
    pub memory_mb: u64,
    pub max_processes: u32,
    /// The most that the scratch folder may hold.
    pub temp_mb: u64,
    /// Whether changes to the workspace wait for a sync. They go to an overlay in `own_files`, or
    /// else `workspace` is a private copy, which lies inside a hidden folder.
    pub is_staged: bool,
    /// Without it, the writable paths are the host's.
    #[serde(skip)]
    pub own_files: Option<Arc<OwnFiles>>,
}

/// A file tree like the host's, in which each writable path has an overlay that takes its changes.
#[derive(Debug)]
pub struct OwnFiles {
    /// The host's folder that holds the changes.
    pub changes: PathBuf,
    /// If set, only the workspace has an overlay, and this is its upper folder.
    pub staged_in: Option<PathBuf>,
    pub root: OwnedFd,
    /// The user and the mount namespace in which the overlays are mounted.
    pub namespaces: [OwnedFd; 2],
}

impl PartialEq for OwnFiles {
    fn eq(&self, other: &Self) -> bool {
        self.changes == other.changes
    }
}

/// A `real` path is absolute, and has no link on it.
impl Policy {
    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.workspace, &self.scratch]
            .into_iter()
            .chain(&self.write)
    }

    /// Where the session's installed packages lie.
    pub fn layer(&self) -> PathBuf {
        self.scratch.join(".packages")
    }

    pub fn is_scratch(&self, real: &Path) -> bool {
        real.starts_with(&self.scratch)
    }

    /// Whether it is the session's own, although it lies inside a hidden folder.
    pub fn is_private(&self, real: &Path) -> bool {
        let is_copy = self.is_staged && self.lies_hidden(&self.workspace);
        self.is_scratch(real) || (is_copy && real.starts_with(&self.workspace))
    }

    pub fn hides(&self, real: &Path) -> bool {
        self.lies_hidden(real) && !self.is_private(real)
    }

    fn lies_hidden(&self, real: &Path) -> bool {
        self.hidden.iter().any(|own| real.starts_with(own))
    }

    /// The writable paths whose git hooks and config are read-only. A sync holds a stage's back.
    pub fn guards_git_in(&self) -> impl Iterator<Item = &PathBuf> {
        (self.writable()).filter(|root| !(self.is_staged && **root == self.workspace))
    }

    /// The host's folder that `temp_mb` limits.
    pub fn limited_folder(&self) -> &Path {
        let own = self
            .own_files
            .as_ref()
            .filter(|own| own.staged_in.is_none());
        own.map_or(&self.scratch, |own| &own.changes)
    }

    pub fn may_write(&self, real: &Path) -> bool {
        self.writable().any(|grant| real.starts_with(grant)) && !self.hides(real)
    }
}
