//! The few calls that have no safe wrapper.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use crate::wire::DeathCause;

/// A thread's set of blocked signals.
#[derive(Clone, Copy)]
pub struct SignalSet(pub libc::sigset_t);

impl SignalSet {
    pub fn of(signals: &[i32]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in signals {
                libc::sigaddset(set.as_mut_ptr(), *signal);
            }
            Self(set.assume_init())
        }
    }

    pub fn all() -> Self {
        let mut set = Self::of(&[]);
        // SAFETY: the set is valid.
        unsafe { libc::sigfillset(&mut set.0) };
        set
    }

    /// Changes this thread's mask as `how` says, and returns the mask from before.
    pub fn apply(&self, how: i32) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    pub fn contains(&self, signal: i32) -> bool {
        // SAFETY: the set is valid.
        unsafe { libc::sigismember(&self.0, signal) == 1 }
    }

    /// A descriptor that is readable while one of these signals is pending.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        // SAFETY: the set is valid, and a descriptor that comes back is new.
        unsafe {
            match libc::signalfd(-1, &self.0, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                number => Ok(OwnedFd::from_raw_fd(number)),
            }
        }
    }

    /// Takes one of these signals if it is pending.
    pub fn take_pending(&self) -> bool {
        self.wait(Some(Duration::ZERO))
    }

    /// Takes one of these signals. False if `patience` passed first.
    pub fn wait(&self, patience: Option<Duration>) -> bool {
        let patience = patience.map(|it| libc::timespec {
            tv_sec: it.as_secs() as _,
            tv_nsec: it.subsec_nanos() as _,
        });
        let patience = patience
            .as_ref()
            .map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the set is valid, and the details and the time may be null.
        unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), patience) > 0 }
    }
}

/// A child that has ended, or else been stopped by its tracer. It is left to be waited for.
pub fn next_child_event(options: libc::c_int) -> Option<(i32, bool)> {
    let options = options | libc::WEXITED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
    // SAFETY: all zeros is valid, and is left so if no child has anything to tell.
    unsafe {
        let mut event: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut event, options);
        let has_ended = !matches!(event.si_code, libc::CLD_TRAPPED | libc::CLD_STOPPED);
        Some((event.si_pid(), has_ended)).filter(|(pid, _)| *pid > 0)
    }
}

/// Waits for a child that has ended. Also gives its processor time, with its children's.
pub fn collect(pid: i32) -> Option<(DeathCause, Duration)> {
    // SAFETY: all zeros is a valid usage, and the call fills in what it is given.
    let (collected, status, used) = unsafe {
        let (mut status, mut used) = (0, std::mem::zeroed::<libc::rusage>());
        let options = libc::WNOHANG | libc::__WALL;
        (
            libc::wait4(pid, &mut status, options, &mut used),
            status,
            used,
        )
    };
    let cause = match libc::WIFSIGNALED(status) {
        true => DeathCause::Signal(libc::WTERMSIG(status)),
        false => DeathCause::Exit(libc::WEXITSTATUS(status)),
    };
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    (collected == pid).then(|| (cause, time(used.ru_utime) + time(used.ru_stime)))
}

pub fn set_ignored(signal: i32, ignored: bool) {
    let action = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal, action) };
}

/// Forks with the C library's handlers. The parent gets the child's id.
///
/// # Safety
/// In the child, the caller must need no lock that another thread may have held.
pub unsafe fn fork() -> io::Result<Option<i32>> {
    // SAFETY: up to the caller.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        child => Ok(Some(child)),
    }
}

/// Ends the process without exit handlers, which belong to the process that it was forked from.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Signals a process, or with a negative number a group. One that has gone is no error.
pub fn kill(pid: i32, signal: i32) {
    // 0 and -1 stand for far more than any caller means.
    if !matches!(pid, 0 | -1) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(pid, signal) };
    }
}

pub fn signal_main_thread(pid: i32, signal: i32) {
    // SAFETY: `tgkill` touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal) };
}

pub fn pid() -> i32 {
    std::process::id() as i32
}

pub fn usage(whose: i32) -> libc::rusage {
    // SAFETY: all zeros is a valid usage, which the call fills in.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(whose, &mut usage);
        usage
    }
}

/// Reads a file of `/proc`. Its process may have gone, so all failures give the empty text.
pub fn read_proc(path: &str) -> String {
    use rustix::fs::{Mode, OFlags, open};
    use rustix::io::retry_on_intr;
    let mut bytes = Vec::new();
    // Under `basic` the keeper opens it, and a signal can end the wait for that.
    let opened = retry_on_intr(|| open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()));
    if let Ok(file) = opened {
        loop {
            bytes.reserve(2048);
            let spare = rustix::buffer::spare_capacity(&mut bytes);
            if !matches!(rustix::io::read(&file, spare), Ok(1..)) {
                break;
            }
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|odd| String::from_utf8_lossy(odd.as_bytes()).into())
}

/// The numbered entries of a folder of `/proc`.
pub fn list_proc(path: &str) -> io::Result<Vec<i32>> {
    use rustix::fs::{Mode, OFlags, RawDir, open};
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(open(path, flags, Mode::empty())?, &mut buffer);
    let mut numbers = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name().to_str().unwrap_or_default();
        numbers.extend(name.parse::<i32>());
    }
    Ok(numbers)
}

/// The number after `name` at the start of a line, as in `/proc/self/status`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}
