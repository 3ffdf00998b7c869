//! Keeps a dead connection from its database's side files.
//!
//! Its descriptors fail, but it still knows the names. It would delete a journal that a recovery
//! needs, or append to a log that has moved on. So until its descriptor is closed, each library
//! loaded by now has its calls that change a file by name pass through here.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64};

use cellkeep_keeper::numbers::borrow;
use cellkeep_keeper::os;
use libc::{AT_FDCWD, open, openat, remove, truncate, unlink, unlinkat};
use rustix::fs::{AtFlags, CWD, OFlags, fcntl_getfl, fstat, readlinkat_raw, stat, statat};

use super::Descriptor;
use super::renames::rename;
use crate::checkpoint::imports::{Library, libraries};

type Text = *const c_char;

/// The files beside a database that belong to it.
pub struct SideFiles<'a> {
    pub folder: &'a Path,
    name: &'a [u8],
}

impl<'a> SideFiles<'a> {
    pub fn of(database: &'a Path) -> Option<Self> {
        Some(Self {
            folder: database.parent()?,
            name: database.file_name()?.as_bytes(),
        })
    }

    /// They extend its name, as `a.db-wal` does. A lock file stands for its folder or its stem.
    pub fn include(&self, name: &[u8]) -> bool {
        const KINDS: [&[u8]; 4] = [b"journal", b"lock", b"shm", b"wal"];
        match (self.name, name.strip_prefix(self.name)) {
            (b"LOCK" | b"lock.mdb", _) => ![self.name, b".", b".."].contains(&name),
            (_, Some([b'-' | b'.', rest @ ..])) => {
                KINDS.contains(&rest.split(|byte| *byte == b'.').next().unwrap_or_default())
            }
            (own, _) => own.strip_suffix(b"-lock") == Some(name),
        }
    }

    pub fn include_path(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        path.parent() == Some(self.folder) && self.include(name.as_bytes())
    }
}

/// The descriptor and the inode of each dead database. A descriptor of 0 is a free place.
static DEAD: [(AtomicI32, AtomicU64); 256] = [const { (AtomicI32::new(0), AtomicU64::new(0)) }; _];

/// Called in a promoted checkpoint, before its threads run.
pub fn guard(dead: &Descriptor) {
    let free = DEAD.iter().find(|place| still_dead(place).is_none());
    // SAFETY: no other thread runs.
    let (Some((number, inode)), Ok(())) = (free, unsafe { divert_calls() }) else {
        // Losing the variables is better than losing rows.
        os::exit(1);
    };
    number.store(dead.number, SeqCst);
    inode.store(dead.stat.st_ino, SeqCst);
}

fn still_dead((number, inode): &(AtomicI32, AtomicU64)) -> Option<c_int> {
    let number = Some(number.load(SeqCst)).filter(|number| *number != 0)?;
    let is_disabled = fcntl_getfl(borrow(number)).ok()?.contains(OFlags::PATH);
    (is_disabled && fstat(borrow(number)).ok()?.st_ino == inode.load(SeqCst)).then_some(number)
}

/// It allocates nothing, since a signal handler may open a file.
fn is_fenced(start: c_int, path: &CStr) -> bool {
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    let (Some(name), Some(folder)) = (path.file_name(), path.parent()) else {
        return false;
    };
    // SAFETY: the caller of the diverted call holds it.
    let start = unsafe { BorrowedFd::borrow_raw(start.max(AT_FDCWD)) };
    DEAD.iter().filter_map(still_dead).any(|number| {
        let (mut link, mut target) = ([0; 32], [MaybeUninit::uninit(); libc::PATH_MAX as usize]);
        let _ =
            std::io::Write::write_fmt(&mut &mut link[..], format_args!("/proc/self/fd/{number}"));
        let link = CStr::from_bytes_until_nul(&link).unwrap_or_default();
        let Ok((target, _)) = readlinkat_raw(CWD, link, &mut target) else {
            return false;
        };
        let target = target.strip_suffix(b" (deleted)").unwrap_or(target);
        let sides = SideFiles::of(Path::new(OsStr::from_bytes(target)));
        sides.is_some_and(|sides| {
            let identity = |file: rustix::fs::Stat| (file.st_dev, file.st_ino);
            sides.include(name.as_bytes())
                && statat(start, folder, AtFlags::EMPTY_PATH).map(identity)
                    == stat(sides.folder).map(identity)
        })
    })
}

/// Makes a call, or fails it as the C library would.
unsafe fn unless_fenced(paths: &[(c_int, Text)], call: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the diverted calls take C strings.
    unsafe {
        let is_hit = |&(start, path): &(_, Text)| {
            !path.is_null() && start != -1 && is_fenced(start, CStr::from_ptr(path))
        };
        if paths.iter().any(is_hit) {
            *libc::__errno_location() = libc::EBUSY;
            return -1;
        }
    }
    call()
}

/// Makes `stand_in`, from each function's names, its arguments, and the paths that it would change.
macro_rules! stand_ins {
    ($($($alias:literal)* $name:ident($($argument:ident: $kind:ty),*) changes $paths:expr;)*) => {
        pub fn stand_in(function: &[u8]) -> Option<*const ()> {
            $({
                unsafe extern "C" fn fenced($($argument: $kind),*) -> c_int {
                    // SAFETY: these are the caller's arguments.
                    unsafe { unless_fenced($paths, || $name($($argument),*)) }
                }
                if [stringify!($name), $($alias),*].iter().any(|it| it.as_bytes() == function) {
                    return Some(fenced as _);
                }
            })*
            None
        }
    };
}

stand_ins! {
    "open64" "__open_2" "__open64_2" open(path: Text, flags: c_int, mode: c_uint)
        changes writes(flags).then_some((AT_FDCWD, path)).as_slice();
    "openat64" "__openat_2" "__openat64_2" openat(at: c_int, path: Text, flags: c_int, mode: c_uint)
        changes writes(flags).then_some((at, path)).as_slice();
    "truncate64" truncate(path: Text, length: i64) changes &[(AT_FDCWD, path)];
    remove(path: Text) changes &[(AT_FDCWD, path)];
    rename(from: Text, to: Text) changes &[(AT_FDCWD, from), (AT_FDCWD, to)];
    unlink(path: Text) changes &[(AT_FDCWD, path)];
    unlinkat(at: c_int, path: Text, flags: c_int) changes &[(at, path)];
}

fn writes(flags: c_int) -> bool {
    flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != 0
}

/// # Safety
/// No other thread may run.
unsafe fn divert_calls() -> rustix::io::Result<()> {
    // SAFETY: up to the caller, and each stand-in has its function's signature.
    unsafe {
        for import in libraries().flat_map(Library::imports) {
            if let Some(ours) = stand_in(import.name) {
                import.divert(ours)?;
            }
        }
    }
    Ok(())
}
