//! Where a save lies, and its way between there and the session's temporary folder.
//!
//! Kernels write and read a save themselves, so they must be able to reach it. An absolute path is
//! the host's, which they may not reach. Any other is the session's, as for `file.write`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cellkeep_sandbox::once_writable;
use cellkeep_sandbox::paths::{Route, within};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, fstat, linkat, mkdirat, openat, renameat, statat,
    unlinkat,
};
use rustix::io::Errno;

use super::format::Part;
use crate::session::{Home, SessionCore};
use crate::{Error, Result};

const COPIED_BYTES: u64 = 8 << 20;

/// A file in the session's temporary folder, which goes when this is dropped.
pub(super) struct Draft {
    /// A restore may give the session another meanwhile.
    pub home: Arc<Home>,
    /// As cells name it.
    pub path: PathBuf,
}

/// A folder, held so that no cell can swap it, and a name in it.
pub(super) struct Target {
    folder: OwnedFd,
    name: OsString,
}

/// Whether a cell that still holds the draft open may go on changing the save.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handover {
    /// It may, and nothing is copied within one file system.
    Link,
    /// It may not, and the save is on the disk before it counts.
    Copy,
}

fn unused_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let (process, time) = (std::process::id(), crate::events::now_ms());
    format!(".cellkeep-save-{process}-{time:x}-{count}")
}

impl Draft {
    pub fn new(home: Arc<Home>, start: &[u8]) -> Result<Self> {
        let path = home.policy().scratch.join(unused_name());
        home.files.write(&path, start)?;
        Ok(Self { home, path })
    }

    /// A copy of one part of a save.
    pub fn of_part(session: &SessionCore, file: &File, part: &Part) -> Result<Self> {
        let (draft, end) = (Self::new(session.home()?, b"")?, part.offset + part.length);
        for offset in (part.offset..end).step_by(COPIED_BYTES as usize) {
            let mut piece = vec![0; COPIED_BYTES.min(end - offset) as usize];
            (file.read_exact_at(&mut piece, offset)).map_err(|it| failed("read the save", &it))?;
            draft.home.files.append(&draft.path, &piece)?;
        }
        Ok(draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let home = &self.home;
        // Freeing a large file takes long, and that happens when its last descriptor closes.
        let held = home.files.open(&self.path);
        let _ = home.files.remove(&self.path);
        (home.resident.services.runtime).spawn_blocking(move || drop(held));
    }
}

impl Target {
    /// Makes the folders above the path.
    pub fn new(session: &SessionCore, path: &Path) -> Result<Self> {
        let refused =
            |error: io::Error| Error::invalid(format!("Cannot save to {path:?}: {error}."));
        let (folder, name) = match path.is_absolute() {
            true => on_host(&real_path(session, "path", path)?, true).map_err(refused)?,
            false => session.home()?.files.folder_for(path)?,
        };
        match statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile => {
                Err(refused(io::Error::other("it is not a regular file")))
            }
            _ => Ok(Self { folder, name }),
        }
    }

    pub fn in_folder(folder: &File, name: &str) -> Result<Self> {
        let folder = folder.try_clone().map_err(|error| failed("save", &error))?;
        let (folder, name) = (folder.into(), name.into());
        Ok(Self { folder, name })
    }

    /// The name leads to the old file or to the whole new one, whenever this is cut short.
    ///
    /// The new one waits in the manager's folder if it can, since the next manager removes what a
    /// killed one left there.
    pub fn replace_with(&self, draft: &Draft, file: &File, handover: Handover) -> io::Result<()> {
        let device = |folder: &OwnedFd| fstat(folder).ok().map(|it| it.st_dev);
        let managers = (draft.home.policy().scratch.parent())
            .and_then(|path| Some(OwnedFd::from(File::open(path).ok()?)))
            .filter(|folder| device(folder) == device(&self.folder));
        match managers.map(|folder| self.move_in_from(&folder, file, handover)) {
            Some(Ok(())) => Ok(()),
            _ => self.move_in_from(&self.folder, file, handover),
        }
    }

    fn move_in_from(
        &self,
        folder: &OwnedFd,
        mut file: &File,
        handover: Handover,
    ) -> io::Result<()> {
        let passing = unused_name();
        let held = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = || linkat(CWD, &held, folder, &passing, AtFlags::SYMLINK_FOLLOW).is_ok();
        let placed = (|| {
            let written = if handover == Handover::Link && link() {
                file.try_clone()?
            } else {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut copy = File::from(openat(folder, &passing, flags, Mode::from(0o666))?);
                let length = file.metadata()?.len();
                file.seek(SeekFrom::Start(0))?;
                io::copy(&mut file.take(length), &mut copy)?;
                copy
            };
            // Otherwise a power cut could take the old save and leave no new one.
            if handover == Handover::Copy
                || statat(&self.folder, &self.name, AtFlags::empty()).is_ok()
            {
                written.sync_data()?;
            }
            Ok(renameat(folder, &passing, &self.folder, &self.name)?)
        })();
        placed.inspect_err(|_: &io::Error| _ = unlinkat(folder, &passing, AtFlags::empty()))
    }
}

/// Opens a save, and gives the path by which the session's cells can read it, if there is one.
pub(super) fn open(session: &SessionCore, path: &Path) -> Result<(File, Option<PathBuf>)> {
    let files = &session.home()?.files;
    if !path.is_absolute() {
        return Ok((files.open(path)?, files.canonicalize(path).ok()));
    }
    let real = real_path(session, "from", path)?;
    let opened = on_host(&real, false).and_then(|(folder, name)| {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(folder, name, flags, Mode::empty())?);
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    });
    let file = opened.map_err(|error| Error::invalid(format!("Cannot load {path:?}: {error}.")))?;
    let identity = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
    let is_in_reach = files
        .open(&real)
        .is_ok_and(|it| identity(&it) == identity(&file));
    Ok((file, is_in_reach.then_some(real)))
}

/// The path without links. One that a cell could have made must not lead the manager elsewhere.
fn real_path(session: &SessionCore, parameter: &str, path: &Path) -> Result<PathBuf> {
    let route = Route::follow(path);
    let route = route.map_err(|error| Error::invalid(format!("Bad {parameter}: {error}.")))?;
    for link in (route.links.iter()).filter(|_| session.is_confined()) {
        if within(&link.at, &session.services.hidden) || once_writable::covers(&link.at) {
            return Err(Error::invalid(format!(
                "`{parameter}` passes through the link {:?}, which a cell could have made. If you mean {:?}, name that instead.",
                link.at, route.real
            )));
        }
    }
    Ok(route.real)
}

/// Holds the folder of a path that has no link on it, and fails if one has appeared.
fn on_host(real: &Path, makes_folders: bool) -> io::Result<(OwnedFd, OsString)> {
    let (parent, name) = real.parent().zip(real.file_name()).ok_or(Errno::ISDIR)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = openat(CWD, "/", flags, Mode::empty())?;
    for step in parent.iter().skip(1) {
        let enter = || openat(&folder, step, flags, Mode::empty());
        folder = match enter() {
            Err(Errno::NOENT) if makes_folders => match mkdirat(&folder, step, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => enter()?,
                Err(errno) => return Err(errno.into()),
            },
            entered => entered?,
        };
    }
    Ok((folder, name.into()))
}

pub(super) fn failed(deed: &str, error: &io::Error) -> Error {
    Error::unavailable(format!("Cannot {deed}: {error}."))
}
