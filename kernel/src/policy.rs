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
    /// Without it, the writable paths are the host's.
    #[serde(skip)]
    pub own_files: Option<Arc<OwnFiles>>,
}

/// A file tree like the host's, in which each writable path has an overlay that takes its changes.
#[derive(Debug)]
pub struct OwnFiles {
    /// The host's folder that holds the changes.
    pub changes: PathBuf,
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

    pub fn hides(&self, real: &Path) -> bool {
        self.hidden.iter().any(|own| real.starts_with(own)) && !self.is_scratch(real)
    }

    pub fn may_write(&self, real: &Path) -> bool {
        self.writable().any(|grant| real.starts_with(grant)) && !self.hides(real)
    }
}
