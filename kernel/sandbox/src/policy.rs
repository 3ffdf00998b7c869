//! What one kernel may reach.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::paths::{Route, within};
use crate::system::{SHARED_MEMORY, SYSTEM};
use crate::{Level, SandboxError, tainted};

/// What git runs, or takes commands from, when the user next calls it outside the sandbox.
pub(crate) const GIT_CONTROLS: [&str; 2] = ["hooks", "config"];

pub(crate) const TMP: &str = "/tmp";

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
    pub network: bool,
    pub memory_mb: u64,
    pub max_processes: u32,
    /// The most that the scratch folder may hold.
    pub temp_mb: u64,
}

impl Policy {
    /// Refuses grants that the level cannot make safe. Called before every kernel start.
    ///
    /// From here on, this process runs nothing unconfined from the writable paths.
    pub fn check(&self) -> Result<(), SandboxError> {
        if self.level == Level::Off {
            return Ok(());
        }
        self.check_grant("the workspace", &self.workspace)?;
        for path in &self.write {
            self.check_grant("the `write` path", path)?;
        }
        for path in &self.read {
            self.check_grant("the `read` path", path)?;
        }
        for path in &SYSTEM.readable {
            self.check_grant("the system folder", path)?;
        }
        if self.level == Level::Basic {
            let shared = PathBuf::from(SHARED_MEMORY);
            self.check_grant("the shared folder", &shared)?;
            tainted::record([&shared].into_iter());
        }
        // A scratch folder lies in a hidden one, where no interpreter is accepted anyway.
        tainted::record(self.writable().filter(|path| !self.is_scratch(path)));
        Ok(())
    }

    pub(crate) fn check_grant(&self, role: &str, grant: &Path) -> Result<(), SandboxError> {
        if self.is_scratch(grant) {
            return Ok(());
        }
        for hidden in &self.hidden {
            let (shown, own) = (grant.display(), hidden.display());
            if grant.starts_with(hidden) {
                return Err(SandboxError(format!(
                    "{role} {shown} lies in cellkeep's own {own}, which cells may never reach; \
                     choose another path"
                )));
            }
            if self.level == Level::Basic && hidden.starts_with(grant) {
                return Err(SandboxError(format!(
                    "{role} {shown} contains cellkeep's own {own}, which the basic sandbox cannot \
                     hide; grant a narrower path, move cellkeep's files (`stateDir`, `--config`, \
                     XDG_CACHE_HOME), or use the strict sandbox"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.workspace, &self.scratch]
            .into_iter()
            .chain(&self.write)
    }

    /// The folder that stands for `/tmp`, which only a mount can arrange.
    ///
    /// Landlock's grant of it covers all that is mounted beneath, so there is none where that
    /// would open a socket or a FIFO in a `read` path.
    pub(crate) fn own_tmp(&self) -> Option<PathBuf> {
        let is_granted = within(Path::new(TMP), self.writable().chain(&self.read));
        let holds_read_path = self.read.iter().any(|path| path.starts_with(TMP));
        let is_possible = self.level == Level::Strict && !is_granted && !holds_read_path;
        is_possible.then(|| self.scratch.join(".tmp"))
    }

    /// Where a path that a cell gives lies on the host. The folders on the way to a grant stay
    /// the host's, as they do in a Python kernel's mounts.
    pub(crate) fn on_host(&self, path: PathBuf) -> PathBuf {
        let (Some(own), Ok(inside)) = (self.own_tmp(), path.strip_prefix(TMP)) else {
            return path;
        };
        let top = Path::new(TMP).join(inside.iter().next().unwrap_or_default());
        match self.writable().any(|grant| grant.starts_with(&top)) {
            true => path,
            false => own.join(inside),
        }
    }

    pub(crate) fn is_scratch(&self, real: &Path) -> bool {
        real.starts_with(&self.scratch)
    }

    pub(crate) fn hides(&self, real: &Path) -> bool {
        within(real, &self.hidden) && !self.is_scratch(real)
    }

    pub(crate) fn may_write(&self, real: &Path) -> bool {
        within(real, self.writable()) && !self.hides(real)
    }

    pub fn may_read(&self, real: &Path) -> bool {
        let roots = self.writable().chain(&self.read).chain(&SYSTEM.readable);
        within(real, roots) && !self.hides(real)
    }
}

/// Refuses a path for a setting if it passes a link that a cell could have made, in `writable` or
/// in an earlier session. A cell could otherwise turn `read = ["data"]` into any other folder.
pub fn refuse_planted_link(
    setting: &str,
    named: &Path,
    writable: &[PathBuf],
) -> Result<(), SandboxError> {
    // A path that leads nowhere is refused by whoever resolves it.
    let Ok(route) = std::path::absolute(named).and_then(|path| Route::follow(&path)) else {
        return Ok(());
    };
    let mut links = route.links.iter().map(|link| &link.at);
    match links.find(|at| within(at, writable) || tainted::covers(at)) {
        None => Ok(()),
        Some(link) => Err(SandboxError(format!(
            "`{setting}` passes through the link {}, which a cell could have made; if you mean \
             {}, name that instead",
            link.display(),
            route.real.display(),
        ))),
    }
}
