//! Removes a tree that cells wrote, however deep it is.
//!
//! `std::fs::remove_dir_all` takes a stack frame and a descriptor for each level. This walk has one
//! folder open at a time, and climbs back through `..`.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, fchmod, fstat, openat, unlinkat};
use rustix::io::Errno;

const FOLDER: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// More than a kernel's start makes. One that was given up may still be making its files.
const RACING_WRITES: usize = 32;

/// A folder on the way from the root to the open one.
struct Level {
    name: CString,
    identity: (u64, u64),
    /// The entries that could not simply be unlinked, and have not been entered yet.
    folders: Vec<CString>,
}

/// Call it once none of the cells runs. It follows no link, and removes what it can.
pub(crate) fn remove_tree(root: &Path) {
    let pass = || empty(root).and_then(|()| std::fs::remove_dir(root));
    let is_final = |result: &io::Result<()>| !matches!(result, Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty);
    let mut passes = std::iter::repeat_with(pass).take(RACING_WRITES);
    if let Err(error) = passes.find(is_final).unwrap_or_else(pass)
        && error.kind() != io::ErrorKind::NotFound
        && std::fs::remove_file(root).is_err()
    {
        tracing::warn!("cannot remove the temporary folder {root:?}: {error}");
    }
}

fn empty(root: &Path) -> io::Result<()> {
    let (mut open, mut level) = enter(CWD, CString::new(root.as_os_str().as_bytes())?)?;
    let mut above = Vec::new();
    loop {
        if let Some(name) = level.folders.pop() {
            if let Ok((inner, inner_level)) = enter(&open, name) {
                open = inner;
                above.push(std::mem::replace(&mut level, inner_level));
            }
        } else if let Some(parent) = above.pop() {
            open = openat(&open, c"..", FOLDER, Mode::empty())?;
            // Otherwise a moved folder would lead the walk out of the tree.
            if identity(&open)? != parent.identity {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            let _ = unlinkat(&open, &level.name, AtFlags::REMOVEDIR);
            level = parent;
        } else {
            return Ok(());
        }
    }
}

/// Opens a folder, and unlinks all in it but folders.
fn enter(parent: impl AsFd, name: CString) -> io::Result<(OwnedFd, Level)> {
    let open = || openat(&parent, &name, FOLDER, Mode::empty());
    // A cell may have taken its own permissions off a folder.
    let folder = match open() {
        Err(Errno::ACCESS) => {
            chmodat(&parent, &name, Mode::RWXU, AtFlags::empty()).and_then(|()| open())
        }
        opened => opened,
    }?;
    let _ = fchmod(&folder, Mode::RWXU);
    let stays = |name: &CStr| unlinkat(&folder, name, AtFlags::empty()).is_err();
    let mut folders = Vec::new();
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." && stays(name) {
            folders.push(name.to_owned());
        }
    }
    let level = Level {
        name,
        identity: identity(&folder)?,
        folders,
    };
    Ok((folder, level))
}

fn identity(folder: &OwnedFd) -> io::Result<(u64, u64)> {
    let found = fstat(folder)?;
    Ok((found.st_dev, found.st_ino))
}
