//! The locks that a descriptor holds, which end with the kernel and must be taken again.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_int;

pub struct Lock {
    /// The `fcntl` command that takes it. Without one it is `flock`'s.
    command: Option<c_int>,
    pub is_exclusive: bool,
    start: i64,
    /// 0 reaches to the end of the file.
    length: i64,
}

impl Lock {
    /// Reads a line of `fdinfo`, whose locks are written as in proc_locks(5).
    pub fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.strip_prefix("lock:")?.split_whitespace().collect();
        let [_, class, _, kind, _, _, start, end] = words[..] else {
            return None;
        };
        let start = start.parse().ok()?;
        Some(Self {
            command: match class {
                "POSIX" => Some(libc::F_SETLK),
                "OFDLCK" => Some(libc::F_OFD_SETLK),
                "FLOCK" => None,
                _ => return None,
            },
            is_exclusive: kind == "WRITE",
            start,
            length: end.parse().map_or(0, |end: i64| end - start + 1),
        })
    }

    /// Fails at once if another process has it.
    pub fn take(&self, file: BorrowedFd) -> io::Result<()> {
        let (whole, part) = match self.is_exclusive {
            true => (libc::LOCK_EX, libc::F_WRLCK),
            false => (libc::LOCK_SH, libc::F_RDLCK),
        };
        // SAFETY: all zeros is a valid range from the file's start, and `fcntl` only reads it.
        let result = unsafe {
            let mut range: libc::flock = std::mem::zeroed();
            (range.l_type, range.l_start, range.l_len) = (part as _, self.start, self.length);
            match self.command {
                Some(command) => libc::fcntl(file.as_raw_fd(), command, &range),
                None => libc::flock(file.as_raw_fd(), whole | libc::LOCK_NB),
            }
        };
        match result {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
