//! Lets the interpreter rename any folder on an overlay, as it could on the real files.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cellkeep_sandbox::own_files;
use libc::AT_FDCWD;
use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Errno;

use super::fence;
use crate::checkpoint::imports::{Library, libraries};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Does nothing unless the kernel works on an overlay.
///
/// # Safety
/// No other thread may run.
pub unsafe fn help_with_renames() {
    if !open(".", FOLDER, Mode::empty()).is_ok_and(own_files::is_overlay) {
        return;
    }
    // SAFETY: up to the caller, and each stand-in has its function's signature.
    unsafe {
        // The program comes first, and holds the interpreter unless a library does.
        let all = libraries().enumerate();
        let interpreter = all.filter(|(index, it)| *index == 0 || it.is_named("/libpython"));
        for import in interpreter.map(|it| it.1).flat_map(Library::imports) {
            let ours = match import.name {
                b"rename" => fence::stand_in(import.name),
                b"renameat" => Some(renameat as *const ()),
                _ => None,
            };
            let _ = ours.map(|ours| import.divert(ours));
        }
    }
}

pub unsafe fn rename(from: *const c_char, to: *const c_char) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe { renameat(AT_FDCWD, from, AT_FDCWD, to) }
}

unsafe extern "C" fn renameat(
    from: c_int,
    old: *const c_char,
    to: c_int,
    new: *const c_char,
) -> c_int {
    // SAFETY: these are the caller's arguments. Linux gives that error only if all are sound.
    unsafe {
        let result = libc::renameat(from, old, to, new);
        if result == 0 || *libc::__errno_location() != libc::EXDEV {
            return result;
        }
        let place = |start: c_int, path| {
            let path = Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::XDEV)?;
            let start = BorrowedFd::borrow_raw(if start < 0 { AT_FDCWD } else { start });
            Ok((
                openat(start, Path::new(".").join(parent), FOLDER, Mode::empty())?,
                name,
            ))
        };
        let moved = place(from, old).and_then(|(from, old)| {
            let (to, new) = place(to, new)?;
            own_files::rename(from.as_fd(), old, to.as_fd(), new)
        });
        let Err(errno) = moved else { return 0 };
        *libc::__errno_location() = errno.raw_os_error();
        -1
    }
}
