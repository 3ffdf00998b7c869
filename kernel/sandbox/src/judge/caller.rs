//! The thread that waits in a call, as `/proc` shows it.
//!
//! Its id could pass to another process meanwhile. So whatever is learnt here may be acted on only
//! once the call is known to be still waiting.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, ResolveFlags};
use rustix::io::Errno;

use super::{field, status_of};
use crate::paths::{hold, open_beneath};

#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub thread: u32,
}

impl Caller {
    pub fn process(self) -> io::Result<i32> {
        let id = field(&status_of(self.thread)?, "Tgid:")?.parse();
        id.map_err(io::Error::other)
    }

    pub fn read(self, address: u64, into: &mut [u8]) -> io::Result<()> {
        let read = self.memory()?.read_exact_at(into, address);
        Ok(read.map_err(|_| Errno::FAULT)?)
    }

    pub fn path_at(self, address: u64) -> io::Result<PathBuf> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        // The read is short where the mapping ends.
        let count = self.memory()?.read_at(&mut bytes, address);
        bytes.truncate(count.map_err(|_| Errno::FAULT)?);
        let end = bytes.iter().position(|&byte| byte == 0);
        bytes.truncate(end.ok_or(Errno::NAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }

    fn memory(self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.thread))
    }

    /// Holds the file behind one of its descriptors, or with `AT_FDCWD` its current folder.
    pub fn file(self, descriptor: RawFd) -> io::Result<OwnedFd> {
        let link = match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread),
        };
        match hold(link) {
            Err(Errno::NOENT) => Err(Errno::BADF.into()),
            opened => Ok(opened?),
        }
    }

    /// Holds the file that a path leads the caller to, so that it cannot be swapped once judged.
    pub fn find(self, folder: RawFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        // Followed here, any other link to a descriptor would lead to the keeper's.
        let mut resolve = ResolveFlags::NO_MAGICLINKS;
        let (start, path) = match through_descriptor(path) {
            Some((descriptor, rest)) if rest.as_os_str().is_empty() => {
                return self.file(descriptor);
            }
            Some((descriptor, rest)) => (self.file(descriptor)?, rest),
            None if path.is_absolute() => {
                // A copy with files of its own has another root than the keeper.
                resolve |= ResolveFlags::IN_ROOT;
                (hold(format!("/proc/{}/root", self.thread))?, path)
            }
            None => (self.file(folder)?, path),
        };
        Ok(open_beneath(&start, path, flags | OFlags::PATH, resolve)?)
    }
}

/// Splits a path such as `/proc/self/fd/N/rest`, by which programs name a file that they hold.
fn through_descriptor(path: &Path) -> Option<(RawFd, &Path)> {
    let tables = ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"];
    let mut steps = (tables
        .iter()
        .find_map(|table| path.strip_prefix(table).ok()))?
    .iter();
    let descriptor: u32 = steps.next()?.to_str()?.parse().ok()?;
    Some((descriptor.try_into().ok()?, steps.as_path()))
}
