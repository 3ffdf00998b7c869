//! Adds up the disk space of a folder that a cell fills, a little at a time.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, statat};

/// Every entry counts as at least this, so a limit on bytes also bounds the walk.
pub(crate) const ENTRY_BYTES: u64 = 4096;
/// Each level holds a descriptor.
const DEEPEST: usize = 64;

/// A walk that does not recurse and follows no link.
pub struct Tally {
    open: Vec<Dir>,
    bytes: u64,
    enough: u64,
}

impl Tally {
    /// The walk ends early once it has counted more than `enough` bytes.
    pub fn new(folder: &Path, enough: u64) -> Self {
        Self {
            open: enter(CWD, folder).into_iter().collect(),
            bytes: 0,
            enough,
        }
    }

    /// Counts one more entry, and gives the total if there is none left.
    pub fn step(&mut self) -> Option<u64> {
        let depth = self.open.len();
        let Some(folder) = self.open.last_mut().filter(|_| self.bytes <= self.enough) else {
            return Some(self.bytes);
        };
        let (Some(Ok(entry)), Ok(parent)) = (folder.read(), folder.fd()) else {
            self.open.pop();
            return None;
        };
        let name = entry.file_name();
        if name == c"." || name == c".." {
            return None;
        }
        let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let mut bytes = found.st_blocks as u64 * 512;
        if !FileType::from_raw_mode(found.st_mode).is_dir() {
            // Package managers link the same file into many places.
            bytes /= (found.st_nlink as u64).max(1);
        } else if depth < DEEPEST {
            let inner = enter(parent, name);
            self.open.extend(inner);
        }
        self.bytes = self.bytes.saturating_add(bytes.max(ENTRY_BYTES));
        None
    }

    pub(crate) fn finish(mut self) -> u64 {
        loop {
            if let Some(bytes) = self.step() {
                return bytes;
            }
        }
    }
}

fn enter(parent: impl AsFd, name: impl rustix::path::Arg) -> Option<Dir> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(openat(parent, name, flags, Mode::empty()).ok()?).ok()
}
