//! Changes one file or entry as a system call would. None of these makes a missing parent.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    Access, AtFlags, CWD, Mode, OFlags, Timestamps, access, chmod, mkdirat, openat, symlinkat,
    utimensat,
};
use rustix::io::Errno;

use super::{Fault, FileError, Files, HARMLESS, irregular, regular, stored};
use crate::grants::own_tmp;
use crate::own_files::rename;
use crate::paths::own_path;
use crate::tally::ENTRY_BYTES;

/// The manager is not confined, so it sets no bit that lends its identity.
const PERMISSIONS: u32 = 0o777;

/// A name that cells may change, with the folder that holds it.
struct Place {
    folder: OwnedFd,
    real: PathBuf,
}

impl Place {
    fn name(&self) -> &OsStr {
        self.real.file_name().unwrap_or_default()
    }
}

impl Files {
    /// Opens a regular file to write, and closes it. Of `how`, `CREATE`, `EXCL` and `TRUNC` count.
    pub fn prepare(&self, path: &Path, how: OFlags, mode: u32) -> Result<(), FileError> {
        let how = how & (OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC);
        self.at(path, |path| {
            let place = match how.contains(OFlags::EXCL) {
                true => self.place(path)?,
                false => self.place(&self.follow(path)?.real)?,
            };
            self.make_room(&place, 0, |_| 0)?;
            open_to_write(&place, how, mode).map(drop)
        })
    }

    /// Writes into a file that exists: at `position`, or else at its end.
    pub fn write_at(
        &self,
        path: &Path,
        position: Option<u64>,
        bytes: &[u8],
    ) -> Result<(), FileError> {
        self.at(path, |path| {
            let place = self.place(&self.follow(path)?.real)?;
            let written = bytes.len() as u64;
            let end = |held| position.unwrap_or(held).saturating_add(written);
            self.make_room(&place, written, end)?;
            Ok(match position {
                Some(at) => open_to_write(&place, OFlags::empty(), 0)?.write_all_at(bytes, at),
                None => open_to_write(&place, OFlags::APPEND, 0)?.write_all(bytes),
            }?)
        })
    }

    pub fn set_len(&self, path: &Path, len: u64) -> Result<(), FileError> {
        self.at(path, |path| {
            let place = self.place(&self.follow(path)?.real)?;
            self.make_room(&place, 0, |_| len)?;
            Ok(open_to_write(&place, OFlags::empty(), 0)?.set_len(len)?)
        })
    }

    pub fn create_folder(&self, path: &Path, mode: u32) -> Result<(), FileError> {
        self.at(path, |path| {
            // A folder that exists is no matter for the grants, wherever it lies.
            if self.unfollowed(path).is_ok() {
                return Err(Errno::EXIST.into());
            }
            let place = self.place(path)?;
            self.make_room(&place, 0, |_| 0)?;
            let mode = Mode::from(mode & PERMISSIONS);
            Ok(mkdirat(&place.folder, place.name(), mode)?)
        })
    }

    pub fn create_link(&self, path: &Path, target: &Path) -> Result<(), FileError> {
        self.at(path, |path| {
            let place = self.place(path)?;
            self.make_room(&place, 0, |_| 0)?;
            Ok(symlinkat(target, &place.folder, place.name())?)
        })
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<(), FileError> {
        let target = self.at(to, |path| self.movable(path))?;
        self.at(from, |path| {
            let source = self.movable(path)?;
            // What moved in would not be counted against the folder's limit.
            if self.policy.is_scratch(&target.real) && !self.policy.is_scratch(&source.real) {
                let reason = "nothing can be moved into the temporary folder. Copy it instead";
                return Err(Fault::Unfit(Errno::XDEV, reason.into()));
            }
            let (old, new) = (source.name(), target.name());
            Ok(rename(
                source.folder.as_fd(),
                old,
                target.folder.as_fd(),
                new,
            )?)
        })
    }

    pub fn set_mode(&self, path: &Path, mode: u32) -> Result<(), FileError> {
        let mode = Mode::from(mode & PERMISSIONS);
        self.with_writable(path, |held| chmod(held, mode))
    }

    pub fn set_times(&self, path: &Path, times: &Timestamps) -> Result<(), FileError> {
        self.with_writable(path, |held| utimensat(CWD, held, times, AtFlags::empty()))
    }

    /// Whether both the grants and the file's own mode allow this.
    pub fn check_access(&self, path: &Path, wanted: Access) -> Result<(), FileError> {
        if wanted.contains(Access::WRITE_OK) {
            return self.with_writable(path, |held| access(held, wanted));
        }
        self.at(path, |path| {
            let entry = self.entry(&self.follow(path)?.real, OFlags::empty())?;
            Ok(access(own_path(&entry), wanted)?)
        })
    }

    /// `action` gets a path that no later link can lead astray.
    fn with_writable(
        &self,
        path: &Path,
        action: impl FnOnce(&Path) -> Result<(), Errno>,
    ) -> Result<(), FileError> {
        self.at(path, |path| {
            let real = self.follow(path)?.real;
            self.allow_write(&real)?;
            let held = self.open_judged(&real, OFlags::PATH)?;
            Ok(action(&own_path(&held))?)
        })
    }

    /// The last part of `path` is not followed.
    fn place(&self, path: &Path) -> Result<Place, Fault> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let parent = self.follow(parent)?.real;
        let real = parent.join(name);
        self.allow_write(&real)?;
        // The first kernel that is a process makes the folder that stands for `/tmp`.
        let folder = match own_tmp(&self.policy).is_some_and(|own| own == parent) {
            true => self.make_folder(&parent)?,
            false => self.open_judged(&parent, OFlags::PATH | OFlags::DIRECTORY)?,
        };
        Ok(Place { folder, real })
    }

    /// Paths are judged by name, so no folder above a grant or a hidden folder may change its own.
    fn movable(&self, path: &Path) -> Result<Place, Fault> {
        let place = self.place(path)?;
        let (policy, own_tmp) = (&self.policy, own_tmp(&self.policy));
        let mut fixed = (policy.writable().chain(&policy.read))
            .chain(&policy.hidden)
            .chain(&own_tmp);
        if fixed.any(|path| path.starts_with(&place.real)) {
            return Err(Fault::Denied(
                "the session's kernels need this path where it is".into(),
            ));
        }
        Ok(place)
    }

    /// `end` gives the length that the file will have at least, from the one it has.
    fn make_room(
        &self,
        place: &Place,
        written: u64,
        end: impl FnOnce(u64) -> u64,
    ) -> Result<(), Fault> {
        self.claim_room(&place.real, |held| {
            let Some(file) = held else {
                return end(0).max(ENTRY_BYTES);
            };
            // A write may fill a hole, and then takes whole blocks.
            let filled = (file.len() - stored(file)).min(written.next_multiple_of(ENTRY_BYTES));
            (end(file.len()).saturating_sub(file.len())).saturating_add(filled)
        })
    }
}

fn open_to_write(place: &Place, how: OFlags, mode: u32) -> Result<File, Fault> {
    let flags = how | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC | HARMLESS;
    let mode = Mode::from(mode & PERMISSIONS);
    match openat(&place.folder, place.name(), flags, mode) {
        Err(Errno::NXIO) => Err(irregular()),
        opened => regular(opened?),
    }
}
