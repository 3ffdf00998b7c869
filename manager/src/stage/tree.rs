//! Reads and changes the files beneath one folder, which someone else may be changing too.
//!
//! Every path is walked a name at a time from the folder's descriptor, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use cellkeep_sandbox::own_files::{copy_data, is_opaque};
use cellkeep_sandbox::paths::own_path;
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Timespec, Timestamps, Uid,
    chownat, fchmod, fchown, fstat, fsync, futimens, linkat, mkdirat, openat, readlinkat, renameat,
    renameat_with, statat, symlinkat, syncfs, unlinkat,
};
use rustix::io::Errno;

use super::ledger::{Seen, Stamp};
use crate::limits::PATH_BYTES;

const PLAIN: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
const FOLDER: OFlags = PLAIN.union(OFlags::DIRECTORY);
const NO_FOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;
/// Set-user-ID and set-group-ID.
pub(super) const SET_ID: u32 = 0o6000;

pub(super) struct Tree {
    top: OwnedFd,
    /// An overlay's upper folder is read directly, but may be changed only through its mount.
    pub mount: Option<OwnedFd>,
    /// The name that a file has for the moment before it takes its place, or after it has left it.
    passing: OsString,
}

/// What is to stand at a path.
pub(super) enum Content {
    Nothing,
    Folder(Stat),
    File(File, Stat),
    Link(PathBuf, Stat),
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<(OsString, Stamp)>,
    /// In an overlay's upper folder: nothing of the lower one shows through.
    pub is_opaque: bool,
}

/// When what is written reaches the disk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flush {
    Each,
    /// The caller ends with [`Tree::flush`].
    Together,
}

impl Tree {
    pub fn open(real: &Path, passing: &OsStr) -> io::Result<Self> {
        let root = openat(CWD, "/", FOLDER | OFlags::PATH, Mode::empty())?;
        let held = walk(
            root.as_fd(),
            real.strip_prefix("/").unwrap_or(real),
            |_, _| (),
        )?;
        Ok(Self {
            top: readable(&held)?,
            mount: None,
            passing: passing.into(),
        })
    }

    pub fn look(&self, path: &Path) -> io::Result<Seen> {
        let (parent, name) = split(path)?;
        match self
            .folder(parent)
            .and_then(|it| statat(it, name, NO_FOLLOW))
        {
            Ok(found) => Ok(Some(Seen::Is(Stamp::of(&found)))
                .filter(|seen| !(self.mount.is_some() && seen.is_whiteout()))
                .unwrap_or_default()),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(Seen::Absent),
            Err(errno) => Err(errno.into()),
        }
    }

    /// A folder that has gone is empty. What a killed sync left in passing is removed.
    pub fn list(&self, path: &Path, most: usize) -> io::Result<Listing> {
        let folder = match self.folder(path).and_then(|held| readable(&held)) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(Listing::default()),
            opened => opened?,
        };
        let mut entries = Vec::new();
        for entry in Dir::read_from(&folder)?.take(most.saturating_add(3)) {
            let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
            if name == self.passing {
                let _ = unlinkat(&folder, &name, AtFlags::empty());
            } else if name != "." && name != ".." {
                match statat(&folder, &name, NO_FOLLOW) {
                    Err(Errno::NOENT) => {}
                    found => entries.push((name, Stamp::of(&found?))),
                }
            }
        }
        let is_opaque = is_opaque(folder.as_fd());
        Ok(Listing { entries, is_opaque })
    }

    /// Fails as not found if the path no longer holds that kind of thing.
    pub fn read(&self, path: &Path, seen: Seen) -> io::Result<Content> {
        let Some(kind) = seen.kind().filter(|_| !seen.is_special()) else {
            return Ok(Content::Nothing);
        };
        let read = || {
            let (parent, name) = split(path)?;
            let held = openat(
                self.folder(parent)?,
                name,
                PLAIN | OFlags::PATH,
                Mode::empty(),
            )?;
            let found = fstat(&held)?;
            match kind {
                _ if FileType::from_raw_mode(found.st_mode) != kind => Err(Errno::NOENT),
                FileType::Directory => Ok(Content::Folder(found)),
                FileType::Symlink => {
                    let target = readlinkat(&held, "", Vec::new())?.into_bytes();
                    Ok(Content::Link(OsString::from_vec(target).into(), found))
                }
                // Only now is it known that opening it has no effect.
                _ => openat(CWD, own_path(&held), OFlags::CLOEXEC, Mode::empty())
                    .map(|file| Content::File(file.into(), found)),
            }
        };
        Ok(read().map_err(|errno| match errno {
            Errno::NOTDIR => Errno::NOENT,
            other => other,
        })?)
    }

    /// Puts `content` in the place of what `was` there, and returns what is there now.
    /// If the path holds anything else, it fails as [in the way](is_in_the_way).
    pub fn put(&self, path: &Path, content: &Content, was: Seen, flush: Flush) -> io::Result<Seen> {
        let (parent, name) = split(path)?;
        let top = self.mount.as_ref().unwrap_or(&self.top).as_fd();
        let folder = &walk(top, parent, |folder, name| {
            if !matches!(content, Content::Nothing) {
                let _ = mkdirat(folder, name, Mode::from(0o777));
            }
        })?;
        let check = || match self.look(path)? == was {
            true => io::Result::Ok(()),
            false => Err(Errno::EXIST.into()),
        };
        let made = match content {
            Content::Nothing => check()
                .and_then(|()| self.remove(folder, name, was))
                .map(|()| None),
            Content::Folder(like) => {
                if !self.look(path)?.is_folder() {
                    check().and_then(|()| self.remove(folder, name, was))?;
                    mkdirat(folder, name, Mode::from_raw_mode(like.st_mode & !SET_ID))?;
                    let _ = chownat(folder, name, Some(user(like)), Some(group(like)), NO_FOLLOW);
                }
                set_mode(
                    &openat(folder, name, FOLDER | OFlags::PATH, Mode::empty())?,
                    like,
                )?;
                Ok(None)
            }
            Content::File(..) | Content::Link(..) => {
                // A power cut must leave the old file or the new one, and not an empty one.
                let is_durable = flush == Flush::Each || was != Seen::Absent;
                let placed = self
                    .make_passing(folder, content, is_durable)
                    .and_then(|made| {
                        check().and_then(|()| self.replace(folder, name, was))?;
                        Ok(Some(made))
                    });
                let _ = unlinkat(folder, &self.passing, AtFlags::empty());
                placed
            }
        }?;
        if flush == Flush::Each {
            let _ = readable(folder).and_then(fsync);
        }
        // What someone else wrote just afterwards must not pass for ours.
        Ok(match (self.look(path)?, content, made) {
            (now @ Seen::Absent, Content::Nothing, _) => now,
            (now, Content::Folder(_), _) if now.is_folder() => now,
            (now, _, Some(made)) if now.is_like(made) => now,
            _ => Seen::Unknown,
        })
    }

    pub fn flush(&self) -> io::Result<()> {
        Ok(syncfs(&self.top)?)
    }

    fn folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        walk(self.top.as_fd(), path, |_, _| ())
    }

    /// A file gets a name only once it is whole, where the file system allows that.
    fn make_passing(
        &self,
        folder: &OwnedFd,
        content: &Content,
        is_durable: bool,
    ) -> io::Result<Stamp> {
        let (name, write) = (&self.passing, OFlags::WRONLY | OFlags::CLOEXEC);
        match content {
            Content::File(source, like) => {
                let nameless = openat(
                    folder,
                    ".",
                    write | OFlags::TMPFILE,
                    Mode::RUSR | Mode::WUSR,
                );
                let needs_name = nameless.is_ok();
                let named = |_| {
                    openat(
                        folder,
                        name,
                        write | OFlags::CREATE | OFlags::EXCL,
                        Mode::RUSR,
                    )
                };
                let file = File::from(nameless.or_else(named)?);
                copy_data(source, &file, like.st_size as u64)?;
                let _ = fchown(&file, Some(user(like)), Some(group(like)));
                fchmod(&file, Mode::from_raw_mode(like.st_mode & !SET_ID))?;
                futimens(&file, &times(like))?;
                if is_durable {
                    file.sync_all()?;
                }
                if needs_name {
                    let held = OwnedFd::from(file);
                    linkat(CWD, own_path(&held), folder, name, AtFlags::SYMLINK_FOLLOW)?;
                }
            }
            Content::Link(target, like) => {
                symlinkat(target, folder, name)?;
                let _ = chownat(folder, name, Some(user(like)), Some(group(like)), NO_FOLLOW);
            }
            Content::Nothing | Content::Folder(_) => {}
        }
        Ok(Stamp::of(&statat(folder, name, NO_FOLLOW)?))
    }

    /// Linux cannot rename on a condition. So the two change places, and change back if the one
    /// that left turns out to have been written since it was checked.
    fn replace(&self, folder: &OwnedFd, name: &OsStr, was: Seen) -> io::Result<()> {
        let how = match was {
            Seen::Is(_) if !was.is_folder() => RenameFlags::EXCHANGE,
            _ => self
                .remove(folder, name, was)
                .map(|()| RenameFlags::NOREPLACE)?,
        };
        let rename = || renameat_with(folder, &self.passing, folder, name, how);
        match rename() {
            // The file system has only the plain call.
            Err(Errno::INVAL | Errno::NOSYS) => Ok(renameat(folder, &self.passing, folder, name)?),
            Ok(()) if how == RenameFlags::EXCHANGE && !self.is_passing(folder, was) => {
                Err(rename().err().unwrap_or(Errno::EXIST).into())
            }
            renamed => Ok(renamed?),
        }
    }

    fn remove(&self, folder: &OwnedFd, name: &OsStr, was: Seen) -> io::Result<()> {
        if was.is_folder() {
            unlinkat(folder, name, AtFlags::REMOVEDIR)?;
        } else if was != Seen::Absent {
            renameat(folder, name, folder, &self.passing)?;
            if !self.is_passing(folder, was) {
                renameat(folder, &self.passing, folder, name)?;
                return Err(Errno::EXIST.into());
            }
            unlinkat(folder, &self.passing, AtFlags::empty())?;
        }
        Ok(())
    }

    fn is_passing(&self, folder: &OwnedFd, was: Seen) -> bool {
        statat(folder, &self.passing, NO_FOLLOW).is_ok_and(|found| was.is_like(Stamp::of(&found)))
    }
}

/// Whether an error of [`Tree::put`] means that the tree has changed since it was surveyed.
pub(super) fn is_in_the_way(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::EXIST | Errno::NOTEMPTY | Errno::NOTDIR | Errno::ISDIR | Errno::NOENT)
    )
}

/// `missing` may make a folder that is not there.
fn walk(
    top: BorrowedFd,
    path: &Path,
    missing: impl Fn(&OwnedFd, &OsStr),
) -> rustix::io::Result<OwnedFd> {
    if path.as_os_str().len() > PATH_BYTES {
        return Err(Errno::NAMETOOLONG);
    }
    let mut folder = rustix::io::fcntl_dupfd_cloexec(top, 0)?;
    for step in path.components() {
        let Component::Normal(name) = step else {
            return Err(Errno::INVAL);
        };
        let enter = || openat(&folder, name, FOLDER | OFlags::PATH, Mode::empty());
        folder = match enter() {
            Err(Errno::NOENT) => {
                missing(&folder, name);
                enter()
            }
            entered => entered,
        }?;
    }
    Ok(folder)
}

fn split(path: &Path) -> rustix::io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(Errno::INVAL)
}

fn readable(folder: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    openat(folder, ".", FOLDER, Mode::empty())
}

/// A folder keeps the set-group-ID bit that it has from its parent.
fn set_mode(folder: &OwnedFd, like: &Stat) -> rustix::io::Result<()> {
    let mode = (like.st_mode & !SET_ID) | (fstat(folder)?.st_mode & SET_ID);
    rustix::fs::chmod(own_path(folder), Mode::from_raw_mode(mode))
}

fn user(like: &Stat) -> Uid {
    Uid::from_raw(like.st_uid)
}

fn group(like: &Stat) -> Gid {
    Gid::from_raw(like.st_gid)
}

fn times(like: &Stat) -> Timestamps {
    let modified = Timespec {
        tv_sec: like.st_mtime as _,
        tv_nsec: like.st_mtime_nsec as _,
    };
    Timestamps {
        last_access: modified,
        last_modification: modified,
    }
}
