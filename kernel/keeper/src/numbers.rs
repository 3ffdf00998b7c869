//! The descriptor and signal numbers that the processes agree on.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::{FdFlags, fcntl_setfd};

// High numbers stay clear of what cells open, and of what they close or overwrite by habit.
/// Where a checkpoint takes its orders.
pub const ORDERS: RawFd = 238;
/// As [`OUTPUT`], for descriptor 2. It is the same pipe unless the session splits its streams.
pub const ERRORS: RawFd = 239;
pub const CONTROL: RawFd = 240;
/// A copy of the output pipe, from which descriptor 1 is renewed.
pub const OUTPUT: RawFd = 241;
/// `/dev/null`, from which descriptor 0 is renewed.
pub const EMPTY: RawFd = 242;
/// Where a signal handler writes a stack for the keeper.
pub const DUMP: RawFd = 243;
pub const LOADAVG: RawFd = 244;
/// Where the kernel asks the keeper to freeze its threads.
pub const FREEZER: RawFd = 245;
/// Those that a kernel has for as long as it lives.
pub const LASTING: std::ops::RangeInclusive<RawFd> = ORDERS..=FREEZER;
/// It lasts only while the interpreter starts.
pub const PROGRESS: RawFd = 246;
/// Where a kernel's program finds the files that the manager sent with it.
pub const PROGRAM: [RawFd; 3] = [247, 248, 249];
/// In a zygote alone: the namespace from which it runs its interpreter read-only.
pub const VIEW: RawFd = 250;

// Real-time signals, which no library that we know of claims.
pub const CROWDED_SIGNAL: i32 = 58;
pub const RESERVE_SIGNAL: i32 = 59;
pub const STOP_SIGNAL: i32 = 60;
pub const STACK_SIGNAL: i32 = 61;
pub const DUMP_SIGNAL: i32 = 62;

/// One of the numbers above, or 0 to 2.
pub fn borrow(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: nothing of ours closes these. If a cell does, calls on them fail with EBADF.
    unsafe { BorrowedFd::borrow_raw(number) }
}

/// Makes `number` a copy of `source` that survives `exec`.
pub fn place(source: impl AsRawFd, number: RawFd) -> io::Result<()> {
    // SAFETY: no Rust value owns the numbers that callers pass.
    match unsafe { libc::dup2(source.as_raw_fd(), number) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Gives standard error the pipe that came with a kernel's settings.
pub fn split_streams(pipe: OwnedFd) -> io::Result<()> {
    place(pipe.as_raw_fd(), 2)?;
    place(pipe, ERRORS)?;
    Ok(fcntl_setfd(borrow(ERRORS), FdFlags::CLOEXEC)?)
}
