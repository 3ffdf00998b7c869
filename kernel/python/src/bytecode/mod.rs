//! A shared cache of bytecode, for the installed modules that have none and that no cell can give any.
//!
//! Each environment has a folder of its own. Its kernels read that, and name the sources that they
//! had to compile. Only the compiler writes there, and it reads only what all of those kernels may.

mod compiler;
mod eviction;
mod queue;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cellkeep_sandbox::paths::within;
use cellkeep_sandbox::{Plan, Policy, Warrant, may_run_unconfined};
use sha2::{Digest, Sha256};

pub use self::queue::Queue;
use crate::interpreter::Interpreter;

/// Tells a kernel where its cache is. `runtime/shell/imports.py` reads it.
const VARIABLE: &str = "CELLKEEP_BYTECODE";
const LONGEST_PATH: usize = 1024;

/// One environment's folder, as one session sees it.
pub struct Cache {
    folder: PathBuf,
    python: Interpreter,
    /// Where the sources may lie.
    roots: Vec<PathBuf>,
    policy: Policy,
}

impl Cache {
    /// `None` where the cache could not be kept from cells, or its compiler could be a cell's work.
    pub fn of(python: &Interpreter, policy: &Policy, cache_dir: &Path) -> Option<Self> {
        if !(policy.level.confines() && python.trusted && policy.hides(cache_dir)) {
            return None;
        }
        let roots = python.own_folders();
        let overlaps = |hidden: &PathBuf| {
            within(hidden, &roots) || roots.iter().any(|root| root.starts_with(hidden))
        };
        if policy.hidden.iter().any(overlaps) {
            return None;
        }
        let mut key = Sha256::new();
        for path in [&python.base].into_iter().chain(&roots) {
            key.update(path.as_os_str().as_bytes());
            key.update([0]);
        }
        if let Some(venv) = &python.venv {
            // A venv that takes another's place must not show what that one held.
            let found = venv.metadata().ok()?;
            key.update(format!("{} {:?}", found.ino(), found.created().ok()));
        }
        Some(Self {
            folder: cache_dir.join(format!("bytecode/{:.32x}", key.finalize())),
            python: python.clone(),
            roots,
            policy: Policy {
                own_files: None,
                ..policy.clone()
            },
        })
    }

    /// Lets a kernel read the cache. An environment that has never needed it has no folder.
    pub fn lend_to(&self, plan: &mut Plan) {
        if !self.is_trusted() {
            return;
        }
        // Eviction goes by this time.
        let _ = File::open(&self.folder).and_then(|it| it.set_modified(SystemTime::now()));
        let seen_at = plan.lend(&self.folder).to_string_lossy().into_owned();
        plan.environment.push((VARIABLE.into(), seen_at));
    }

    /// Whether the folder exists, and no cell or other user can have written it.
    fn is_trusted(&self) -> bool {
        let user = rustix::process::geteuid().as_raw();
        let is_safe = |(depth, step): (usize, &Path)| {
            step.symlink_metadata().is_ok_and(|found| {
                let is_shut = depth > 0 || found.mode() & 0o022 == 0;
                found.is_dir() && [0, user].contains(&found.uid()) && is_shut
            })
        };
        self.folder.ancestors().enumerate().all(is_safe)
            && may_run_unconfined(&self.folder, Warrant::Named, &[]).is_ok()
    }

    /// Whether a path that a kernel named is worth the compiler's time. It judges the file itself.
    fn wants(&self, named: &str) -> bool {
        let path = Path::new(named);
        let is_plain = named.len() <= LONGEST_PATH
            && named.ends_with(".py")
            && !named.contains('\0')
            && (named.split('/').skip(1)).all(|part| !matches!(part, "" | "." | ".."));
        // There Python keeps its own bytecode, which lasts unless it goes to a stage.
        let keeps_its_own = self.policy.may_write(path) && !self.policy.is_staged;
        // A venv's `lib64` is a link, and so no root.
        is_plain && !keeps_its_own && within(path, self.roots.iter().chain(&self.python.venv))
    }
}
