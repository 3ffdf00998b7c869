//! The processor time that a thread has used.

use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The processor time of the calling thread.
pub(crate) fn thread_cpu() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}

/// Lets another thread read a living thread's processor time.
#[derive(Clone, Copy)]
pub(crate) struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    pub fn current() -> Option<Self> {
        let mut id = 0;
        // SAFETY: the calling thread lives, and `id` is writable.
        let failed = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut id) };
        (failed == 0).then_some(Self(id))
    }

    pub fn read(self) -> Option<Duration> {
        let mut time = MaybeUninit::uninit();
        // SAFETY: `time` is writable, and is read only after the call has filled it.
        let time = unsafe {
            (libc::clock_gettime(self.0, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
        };
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}
