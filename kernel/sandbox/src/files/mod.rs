//! File access on behalf of a kernel that runs inside the manager, or of a session's caller.
//!
//! A path is resolved, judged, and then opened with links forbidden. Holding it beneath a granted
//! folder would not do: a link swapped in meanwhile could lead to a hidden folder inside the grant.

mod changes;
mod entries;

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags, ResolveFlags, mkdirat, openat, readlinkat};
use rustix::io::Errno;

use crate::Policy;
use crate::grants::{GIT_CONTROLS, may_read, on_host};
use crate::paths::{Route, open_beneath, open_real, own_path, within};
use crate::system::SYSTEM;
use crate::tally::{ENTRY_BYTES, Tally};

/// Here these would be the manager's own.
const PROCESS_VIEWS: [&str; 2] = ["/proc", "/dev/fd"];
/// Opening a FIFO or a terminal must neither wait nor take effect.
const HARMLESS: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY);
/// Small writes need no count of the scratch folder.
const FIRST_CREDIT: u64 = 256 * 1024;
/// Python fills the folder too, so it is counted anew this often on the way to its limit.
const COUNTS: u64 = 16;

/// The files of one policy. Calls block, and no descriptor is held between them.
///
/// A relative path starts at the workspace, and `local://` at the scratch folder.
#[derive(Debug, Clone)]
pub struct Files {
    policy: Arc<Policy>,
    /// The bytes that may go into the scratch folder before it is counted again.
    credit: Arc<AtomicU64>,
}

/// Why a file could not be used. A denial names the setting that would allow it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct FileError {
    path: PathBuf,
    errno: Errno,
    reason: String,
    denied: bool,
}

/// A [`FileError`] that does not know its path yet.
enum Fault {
    Denied(String),
    Unfit(Errno, String),
    Failed(io::Error),
}

impl Files {
    pub fn new(policy: &Policy) -> Self {
        Self {
            policy: Arc::new(policy.clone()),
            credit: Arc::new(FIRST_CREDIT.into()),
        }
    }

    /// Opens a regular file to read.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File, FileError> {
        self.at(path.as_ref(), |path| self.open_regular(path))
    }

    /// Reads a regular file of at most `max_bytes`.
    pub fn read(&self, path: impl AsRef<Path>, max_bytes: u64) -> Result<Vec<u8>, FileError> {
        self.at(path.as_ref(), |path| {
            let file = self.open_regular(path)?;
            let mut bytes = Vec::new();
            if file.metadata()?.len() <= max_bytes {
                let mut bounded = file.take(max_bytes.saturating_add(1));
                if bounded.read_to_end(&mut bytes)? as u64 <= max_bytes {
                    return Ok(bytes);
                }
            }
            let reason = format!("the file is larger than the limit of {max_bytes} bytes");
            Err(Fault::Unfit(Errno::FBIG, reason))
        })
    }

    /// Creates or overwrites a regular file, making its parents. Returns its real path.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<PathBuf, FileError> {
        self.at(path.as_ref(), |path| self.put(path, bytes, OFlags::TRUNC))
    }

    /// As [`Self::write`], but after what the file holds.
    pub fn append(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<PathBuf, FileError> {
        self.at(path.as_ref(), |path| self.put(path, bytes, OFlags::APPEND))
    }

    /// The folder in which [`Self::write`] would put this file, made if need be, and its name there.
    pub fn folder_for(&self, path: &Path) -> Result<(OwnedFd, OsString), FileError> {
        self.at(path, |path| {
            let real = self.follow(path)?.real;
            self.allow_write(&real)?;
            let (parent, name) = real.parent().zip(real.file_name()).ok_or(Errno::ISDIR)?;
            Ok((self.make_folder(parent)?, name.into()))
        })
    }

    pub fn metadata(&self, path: impl AsRef<Path>) -> Result<Metadata, FileError> {
        self.at(path.as_ref(), |path| {
            let entry = self.entry(&self.follow(path)?.real, OFlags::empty())?;
            Ok(File::from(entry).metadata()?)
        })
    }

    pub fn symlink_metadata(&self, path: impl AsRef<Path>) -> Result<Metadata, FileError> {
        self.at(path.as_ref(), |path| {
            Ok(File::from(self.unfollowed(path)?).metadata()?)
        })
    }

    pub fn read_link(&self, path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        self.at(path.as_ref(), |path| {
            match readlinkat(self.unfollowed(path)?, "", Vec::new()) {
                // The entry is open, so it exists: it is no link.
                Err(Errno::NOENT) => Err(Errno::INVAL.into()),
                target => Ok(target?.to_string_lossy().into_owned().into()),
            }
        })
    }

    pub fn canonicalize(&self, path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        self.at(path.as_ref(), |path| {
            let real = self.follow(path)?.real;
            self.entry(&real, OFlags::empty())?;
            Ok(real)
        })
    }

    fn at<T>(
        &self,
        given: &Path,
        action: impl FnOnce(&Path) -> Result<T, Fault>,
    ) -> Result<T, FileError> {
        let path = match given.to_str().and_then(|all| all.strip_prefix("local://")) {
            Some(name) => self.policy.scratch.join(name.trim_start_matches('/')),
            None => on_host(&self.policy, self.policy.workspace.join(given)),
        };
        action(&path).map_err(|fault| FileError::new(given, fault))
    }

    fn open_regular(&self, path: &Path) -> Result<File, Fault> {
        let real = self.follow(path)?.real;
        self.allow_read(&real)?;
        regular(self.open_judged(&real, OFlags::RDONLY | HARMLESS)?)
    }

    fn put(&self, path: &Path, bytes: &[u8], how: OFlags) -> Result<PathBuf, Fault> {
        let real = self.follow(path)?.real;
        self.allow_write(&real)?;
        let size = bytes.len() as u64;
        self.claim_room(&real, |held| match held {
            None => size.max(ENTRY_BYTES),
            Some(file) if how == OFlags::TRUNC => size.saturating_sub(stored(file)),
            Some(_) => size,
        })?;
        let (parent, name) = real.parent().zip(real.file_name()).ok_or(Errno::ISDIR)?;
        let folder = self.make_folder(parent)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match openat(folder, name, flags | how | HARMLESS, Mode::from(0o666)) {
            // A FIFO that nobody reads, or a socket.
            Err(Errno::NXIO) => return Err(irregular()),
            opened => regular(opened?)?.write_all(bytes)?,
        }
        Ok(real)
    }

    /// Refuses a write that would take the scratch folder past its limit.
    /// `growth` gives the bytes that it adds, from what is at `real` now.
    fn claim_room(
        &self,
        real: &Path,
        growth: impl FnOnce(Option<&Metadata>) -> u64,
    ) -> Result<(), Fault> {
        let limited = self.policy.limited_folder();
        if !self.policy.is_scratch(real) && limited == self.policy.scratch {
            return Ok(());
        }
        let growth = growth(self.reach(real).symlink_metadata().ok().as_ref());
        let spend = |credit: u64| credit.checked_sub(growth);
        if self.credit.fetch_update(Relaxed, Relaxed, spend).is_ok() {
            return Ok(());
        }
        let limit = self.policy.temp_mb.saturating_mul(1 << 20);
        let used = Tally::new(limited, limit).finish();
        let Some(room) = limit.checked_sub(used.saturating_add(growth)) else {
            let reason = format!(
                "the session's temporary files would pass `tempMb` ({} MiB). Empty some, as \
                 write(path, '') does in a cell, or ask the user to raise the setting",
                self.policy.temp_mb
            );
            return Err(Fault::Unfit(Errno::DQUOT, reason));
        };
        self.credit.store(room.min(limit / COUNTS), Relaxed);
        Ok(())
    }

    fn unfollowed(&self, path: &Path) -> Result<OwnedFd, Fault> {
        let real = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.follow(parent)?.real.join(name),
            _ => self.follow(path)?.real,
        };
        self.entry(&real, OFlags::NOFOLLOW)
    }

    /// A handle that tells what `real` is. The folders above a grant may be looked at too.
    fn entry(&self, real: &Path, flags: OFlags) -> Result<OwnedFd, Fault> {
        let mut grants = (self.policy.writable().chain(&self.policy.read)).chain(&SYSTEM.readable);
        if !grants.any(|grant| grant.starts_with(real)) {
            self.allow_read(real)?;
        }
        Ok(self.open_judged(real, OFlags::PATH | flags)?)
    }

    fn make_folder(&self, real: &Path) -> Result<OwnedFd, Fault> {
        let open = |path| self.open_judged(path, OFlags::PATH | OFlags::DIRECTORY);
        let mut missing = Vec::new();
        let mut nearest = real;
        let mut folder = loop {
            match (open(nearest), nearest.parent()) {
                (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
                    missing.push(nearest);
                    nearest = parent;
                }
                (opened, _) => break opened?,
            }
        };
        for path in missing.into_iter().rev() {
            self.allow_write(path)?;
            let name = path.file_name().unwrap_or_default();
            folder = match mkdirat(&folder, name, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => open(path)?,
                Err(errno) => return Err(errno.into()),
            };
        }
        Ok(folder)
    }

    fn follow(&self, path: &Path) -> io::Result<Route> {
        Route::follow_by(path, |real| self.reach(real).read_link())
    }

    /// Where this process finds a path that has no link on the way to its last name.
    fn reach(&self, real: &Path) -> PathBuf {
        match (&self.policy.own_files, real.strip_prefix("/")) {
            (Some(own), Ok(inside)) => own_path(&own.root).join(inside),
            _ => real.into(),
        }
    }

    fn open_judged(&self, real: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        if let Some(own) = &self.policy.own_files {
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            return Ok(open_beneath(&own.root, real, flags, resolve)?);
        }
        if !self.policy.level.confines() {
            // This level also serves hosts that lack `openat2`.
            let flags = flags | OFlags::CLOEXEC;
            return Ok(rustix::fs::open(real, flags, Mode::empty())?);
        }
        open_real(real, flags)
    }

    fn allow_read(&self, real: &Path) -> Result<(), Fault> {
        self.allow(real, "read", may_read(&self.policy, real))
    }

    fn allow_write(&self, real: &Path) -> Result<(), Fault> {
        self.allow(real, "write", self.policy.may_write(real))?;
        let controls_git = self.policy.guards_git_in().any(|root| {
            let git = root.join(".git");
            real == git || within(real, GIT_CONTROLS.map(|name| git.join(name)))
        });
        if controls_git && self.policy.level.confines() {
            return Err(Fault::Denied(
                "the sandbox keeps git's hooks and config read-only".into(),
            ));
        }
        Ok(())
    }

    fn allow(&self, real: &Path, setting: &str, granted: bool) -> Result<(), Fault> {
        if !self.policy.level.confines() {
            Ok(())
        } else if self.policy.hides(real) || within(real, PROCESS_VIEWS) {
            Err(Fault::Denied(
                "the sandbox keeps cellkeep's own files and processes out of reach".into(),
            ))
        } else if granted {
            Ok(())
        } else {
            Err(Fault::Denied(format!(
                "the sandbox does not let cells {setting} there. Use the workspace or local://, \
                 or ask the user to add the path to the `{setting}` setting"
            )))
        }
    }
}

/// A file's length without its holes.
fn stored(file: &Metadata) -> u64 {
    file.len().min(file.blocks() * 512)
}

fn regular(opened: OwnedFd) -> Result<File, Fault> {
    let file = File::from(opened);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(irregular()),
    }
}

fn irregular() -> Fault {
    Fault::Unfit(Errno::INVAL, "not a regular file".into())
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno.into())
    }
}

impl FileError {
    fn new(path: &Path, fault: Fault) -> Self {
        let denied = matches!(fault, Fault::Denied(_));
        let (errno, reason) = match fault {
            Fault::Denied(reason) => (Errno::ACCESS, format!("permission denied: {reason}")),
            Fault::Unfit(errno, reason) => (errno, reason),
            Fault::Failed(error) => (
                Errno::from_io_error(&error).unwrap_or(Errno::IO),
                error.to_string(),
            ),
        };
        Self {
            path: path.into(),
            errno,
            reason,
            denied,
        }
    }

    /// The error's name as Node gives it, such as `ENOENT`.
    pub fn code(&self) -> &'static str {
        match self.errno {
            Errno::ACCESS => "EACCES",
            Errno::BUSY => "EBUSY",
            Errno::DQUOT => "EDQUOT",
            Errno::EXIST => "EEXIST",
            Errno::FBIG => "EFBIG",
            Errno::INVAL => "EINVAL",
            Errno::ISDIR => "EISDIR",
            Errno::LOOP => "ELOOP",
            Errno::MFILE => "EMFILE",
            Errno::NAMETOOLONG => "ENAMETOOLONG",
            Errno::NOENT => "ENOENT",
            Errno::NOSPC => "ENOSPC",
            Errno::NOTDIR => "ENOTDIR",
            Errno::NOTEMPTY => "ENOTEMPTY",
            Errno::PERM => "EPERM",
            Errno::ROFS => "EROFS",
            Errno::XDEV => "EXDEV",
            _ => "EIO",
        }
    }

    /// Whether the sandbox refused, and not the file system.
    pub fn is_denied(&self) -> bool {
        self.denied
    }
}

impl From<FileError> for io::Error {
    fn from(error: FileError) -> Self {
        Self::new(error.errno.kind(), error)
    }
}
