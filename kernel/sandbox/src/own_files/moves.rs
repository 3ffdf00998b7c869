//! Renames a folder where an overlay cannot: Linux answers `EXDEV` for one that lies in its lower
//! layer, unless the overlay is root's.
//!
//! So a new folder gets links to the files, and takes its place whole. Only then does the old one go.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{
    AtFlags, Dir, Mode, OFlags, RenameFlags, fchmod, fstat, fstatfs, linkat, mkdirat, openat,
    renameat, renameat_with, unlinkat,
};
use rustix::io::{Errno, Result};

/// Each level holds two descriptors.
const DEEPEST: usize = 64;

pub fn is_overlay(folder: impl AsFd) -> bool {
    fstatfs(folder).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}

/// As `renameat`, with a name in each of two folders. It follows no link.
pub fn rename(from: BorrowedFd, old: &OsStr, to: BorrowedFd, new: &OsStr) -> Result<()> {
    match renameat(from, old, to, new) {
        Err(Errno::XDEV) if is_overlay(from) && fstat(from)?.st_dev == fstat(to)?.st_dev => {}
        outcome => return outcome,
    }
    let source = enter(from, old).map_err(|_| Errno::XDEV)?;
    let draft = format!(".moving-{}", rustix::thread::gettid().as_raw_nonzero());
    mkdirat(to, &draft, Mode::RWXU)?;
    let target = enter(to, &draft)?;
    if let Err(errno) =
        link_all(&source, &target, DEEPEST).and_then(|()| renameat(to, &draft, to, new))
    {
        let _ =
            remove_all(&target, DEEPEST).and_then(|()| unlinkat(to, &draft, AtFlags::REMOVEDIR));
        return Err(errno);
    }
    drain(&source, &target, DEEPEST)?;
    unlinkat(from, old, AtFlags::REMOVEDIR)
}

fn link_all(source: &OwnedFd, target: &OwnedFd, levels: usize) -> Result<()> {
    for name in names(source, levels)? {
        match enter(source, &name) {
            Err(Errno::NOTDIR | Errno::LOOP) => {
                linkat(source, &name, target, &name, AtFlags::empty())?
            }
            inner => {
                mkdirat(target, &name, Mode::RWXU)?;
                link_all(&inner?, &enter(target, &name)?, levels - 1)?;
            }
        }
    }
    Ok(())
}

/// Empties `source`. What has come into it since it was linked is moved, so that nothing is lost.
fn drain(source: &OwnedFd, target: &OwnedFd, levels: usize) -> Result<()> {
    let mode = Mode::from_raw_mode(fstat(source)?.st_mode);
    let _ = fchmod(source, mode | Mode::RWXU);
    for name in names(source, levels)? {
        match renameat_with(source, &name, target, &name, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => remove(source, &name, |inner| {
                drain(&inner, &enter(target, &name)?, levels - 1)
            }),
            moved => moved,
        }?;
    }
    fchmod(target, mode)
}

fn remove_all(folder: &OwnedFd, levels: usize) -> Result<()> {
    let empty = |inner| remove_all(&inner, levels - 1);
    (names(folder, levels)?.iter()).try_for_each(|name| remove(folder, name, empty))
}

fn remove(folder: &OwnedFd, name: &CStr, empty: impl FnOnce(OwnedFd) -> Result<()>) -> Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => empty(enter(folder, name)?)?,
        removed => return removed,
    }
    unlinkat(folder, name, AtFlags::REMOVEDIR)
}

fn names(folder: &OwnedFd, levels: usize) -> Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        names.push(entry?.file_name().to_owned());
    }
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    match levels == 0 && !names.is_empty() {
        true => Err(Errno::XDEV),
        false => Ok(names),
    }
}

fn enter(parent: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}
