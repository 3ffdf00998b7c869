//! Changes a file's mode, owner or times for a kernel, only where it may write.
//!
//! Landlock governs none of these. The call cannot simply go ahead once judged: another thread could
//! change its path or descriptor meanwhile. The keeper has the kernel's own user and capabilities.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int, c_long, timespec};
use rustix::fs::{Mode, OFlags, chmod, fstat};
use rustix::io::Errno;

use super::{Call, Caller, Judge, Ruling};
use crate::error::checked;
use crate::filter::calls::SYS_FCHMODAT2;
use crate::paths::{own_path, within};
use crate::system::SHARED_MEMORY;

enum Change {
    Mode(u64),
    Owner(u64, u64),
    /// `None` stands for now.
    Times(Option<[timespec; 2]>),
}

/// Any of the calls, in the form of the newest.
struct Request {
    folder: RawFd,
    /// The address of the path. Without one, `folder` is the file itself.
    path: Option<u64>,
    flags: c_int,
    change: Change,
}

pub(super) fn change(judge: &Judge, call: &Call) -> io::Result<Ruling> {
    let caller = Caller { thread: call.pid };
    let request = Request::of(caller, call)?;
    let file = request.file(caller)?;
    judge.still_waiting(call)?;
    if !may_change(judge, &file)? {
        return Err(Errno::ACCESS.into());
    }
    let (held, itself) = (file.as_raw_fd(), c"".as_ptr());
    match request.change {
        Change::Mode(mode) => chmod(own_path(&file), Mode::from_bits_retain(mode as u32))?,
        Change::Owner(user, group) => {
            // SAFETY: the call reads only the empty path.
            checked(unsafe { libc::fchownat(held, itself, user as _, group as _, AT_EMPTY_PATH) })?;
        }
        Change::Times(times) => {
            let times = times.as_ref().map_or(std::ptr::null(), |two| two.as_ptr());
            // SAFETY: the call reads the empty path, and two times or none.
            checked(unsafe { libc::utimensat(held, itself, times, AT_EMPTY_PATH) })?;
        }
    }
    Ok(Ruling::Done)
}

fn may_change(judge: &Judge, file: &OwnedFd) -> io::Result<bool> {
    let place = own_path(file).read_link()?;
    // A pipe, a socket or a `memfd` lies in no folder.
    let is_memfd = place.to_string_lossy().starts_with("/memfd:") && fstat(file)?.st_nlink == 0;
    let is_nameless = place.is_relative() || is_memfd;
    let is_shared = (place.parent()).is_some_and(|folder| folder.starts_with(SHARED_MEMORY));
    Ok(is_nameless || is_shared || within(&place, &judge.plan.writable))
}

impl Request {
    fn of(caller: Caller, call: &Call) -> io::Result<Self> {
        let [a, b, c, d, e, _] = call.data.args;
        let (at, optional) = (a as RawFd, (b != 0).then_some(b));
        let (folder, path, flags, change) = match c_long::from(call.data.nr) {
            libc::SYS_fchmod => (at, None, 0, Change::Mode(b)),
            libc::SYS_fchmodat => (at, Some(b), 0, Change::Mode(c)),
            SYS_FCHMODAT2 => (at, Some(b), d as c_int, Change::Mode(c)),
            libc::SYS_fchown => (at, None, 0, Change::Owner(b, c)),
            libc::SYS_fchownat => (at, Some(b), e as c_int, Change::Owner(c, d)),
            libc::SYS_utimensat => (at, optional, d as c_int, times(caller, c, Some(1))?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (AT_FDCWD, Some(a), 0, Change::Mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (AT_FDCWD, Some(a), 0, Change::Owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => (AT_FDCWD, Some(a), AT_SYMLINK_NOFOLLOW, Change::Owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime => (AT_FDCWD, Some(a), 0, times(caller, b, None)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utimes => (AT_FDCWD, Some(a), 0, times(caller, b, Some(1000))?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => (at, optional, 0, times(caller, c, Some(1000))?),
            _ => return Err(Errno::NOSYS.into()),
        };
        if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
            return Err(Errno::INVAL.into());
        }
        Ok(Self {
            folder,
            path,
            flags,
            change,
        })
    }

    fn file(&self, caller: Caller) -> io::Result<OwnedFd> {
        let path = match self.path {
            None if self.folder == AT_FDCWD => return Err(Errno::BADF.into()),
            None => return caller.file(self.folder),
            Some(address) => caller.path_at(address)?,
        };
        if path == Path::new("") && self.flags & AT_EMPTY_PATH != 0 {
            return caller.file(self.folder);
        }
        let following = match self.flags & AT_SYMLINK_NOFOLLOW {
            0 => OFlags::empty(),
            _ => OFlags::NOFOLLOW,
        };
        caller.find(self.folder, &path, following)
    }
}

/// Reads two times. Each is seconds, then a fraction in units of so many nanoseconds if it has one.
fn times(caller: Caller, address: u64, fraction_unit: Option<i64>) -> io::Result<Change> {
    if address == 0 {
        return Ok(Change::Times(None));
    }
    let words_each = 1 + usize::from(fraction_unit.is_some());
    let mut words = [[0; size_of::<i64>()]; 4];
    caller.read(address, words[..2 * words_each].as_flattened_mut())?;
    let words = words.map(i64::from_ne_bytes);
    Ok(Change::Times(Some([0, words_each].map(|start| timespec {
        tv_sec: words[start],
        tv_nsec: fraction_unit.map_or(0, |unit| words[start + 1].saturating_mul(unit)),
    }))))
}
