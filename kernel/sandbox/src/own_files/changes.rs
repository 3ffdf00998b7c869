//! Copies an overlay's upper folder, which a cell may be changing meanwhile.
//!
//! It follows no link and does not recurse. What vanishes on the way is passed over.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, SeekFrom, Stat, Timespec, Timestamps, Uid,
    XattrFlags, fchmod, fchown, fgetxattr, fsetxattr, fstat, ftruncate, futimens, mkdirat, mknodat,
    openat, readlinkat, seek, statat, symlinkat,
};
use rustix::io::Errno;

/// Each level holds two descriptors.
const DEEPEST: usize = 64;
/// Marks a folder that was removed and made again, so that what lies beneath does not show.
const OPAQUE: &CStr = c"user.overlay.opaque";
const READ: OFlags = (OFlags::NOFOLLOW.union(OFlags::NONBLOCK)).union(OFlags::CLOEXEC);

struct Level {
    from: Dir,
    to: OwnedFd,
}

pub(super) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut open = vec![Level::new(folder(CWD, from)?, folder(CWD, to)?)?];
    while let Some(level) = open.last_mut() {
        let Some(entry) = level.from.read().transpose()? else {
            // Only now, since its mode may forbid writing and each entry changes its time.
            take_attributes(&level.to, &level.from.stat()?)?;
            open.pop();
            continue;
        };
        match copy_entry(level.from.fd()?, level.to.as_fd(), entry.file_name()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            copied => open.extend(copied?),
        }
        if open.len() > DEEPEST {
            return Err(io::Error::other(format!("a folder is over {DEEPEST} deep")));
        }
    }
    Ok(())
}

impl Level {
    fn new(from: OwnedFd, to: OwnedFd) -> io::Result<Self> {
        if is_opaque(from.as_fd()) {
            fsetxattr(&to, OPAQUE, b"y", XattrFlags::empty())?;
        }
        let from = Dir::new(from)?;
        Ok(Self { from, to })
    }
}

/// Whether a folder of an upper layer hides the lower one's.
pub fn is_opaque(folder: BorrowedFd) -> bool {
    let mut value = [0; 1];
    fgetxattr(folder, OPAQUE, &mut value[..]) == Ok(1) && value == *b"y"
}

/// A folder is made empty, and returned to be filled.
fn copy_entry(from: BorrowedFd, to: BorrowedFd, name: &CStr) -> io::Result<Option<Level>> {
    let found = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    match FileType::from_raw_mode(found.st_mode) {
        _ if name == c"." || name == c".." => {}
        FileType::Directory => {
            let inner = folder(from, name)?;
            mkdirat(to, name, Mode::RWXU)?;
            return Level::new(inner, folder(to, name)?).map(Some);
        }
        FileType::RegularFile => {
            let source = File::from(openat(from, name, READ, Mode::empty())?);
            let create = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let (found, target) = (
                fstat(&source)?,
                openat(to, name, create, Mode::RUSR)?.into(),
            );
            copy_data(&source, &target, found.st_size as u64)?;
            take_attributes(&target, &found)?;
        }
        FileType::Symlink => symlinkat(readlinkat(from, name, Vec::new())?, to, name)?,
        // The device with the number 0 stands for what was removed.
        kind => mknodat(to, name, kind, Mode::from_raw_mode(found.st_mode), 0)?,
    }
    Ok(None)
}

/// Holes stay holes, or a cell could have the copy fill the disk.
pub fn copy_data(source: &File, mut target: &File, size: u64) -> io::Result<()> {
    let mut end = 0;
    while end < size {
        let start = match seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        end = seek(source, SeekFrom::Hole(start))?.clamp(start + 1, size.max(start + 1));
        for file in [source, target] {
            seek(file, SeekFrom::Start(start))?;
        }
        io::copy(&mut source.take(end - start), &mut target)?;
    }
    Ok(ftruncate(target, size)?)
}

fn take_attributes(target: impl AsFd, found: &Stat) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(found.st_uid), Gid::from_raw(found.st_gid));
    let _ = fchown(&target, Some(user), Some(group));
    fchmod(&target, Mode::from_raw_mode(found.st_mode))?;
    let modified = Timespec {
        tv_sec: found.st_mtime as _,
        tv_nsec: found.st_mtime_nsec as _,
    };
    let times = Timestamps {
        last_access: modified,
        last_modification: modified,
    };
    Ok(futimens(target, &times)?)
}

fn folder(parent: BorrowedFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    Ok(openat(
        parent,
        name,
        READ | OFlags::DIRECTORY,
        Mode::empty(),
    )?)
}
