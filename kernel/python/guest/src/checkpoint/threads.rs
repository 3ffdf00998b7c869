//! The kernel's other threads, which the keeper freezes while a checkpoint is made.

use std::io;
use std::time::Duration;

use cellkeep_keeper::numbers::{FREEZER, borrow};
use cellkeep_keeper::os::{read_proc, usage};
use cellkeep_keeper::socket;
use cellkeep_keeper::thread_image::{self, FIXED_BYTES, FROZEN, Request, THAW, ThreadImage};
use rustix::time::{ClockId, clock_gettime};

use super::heap::SpareHeap;

/// Longer than the keeper waits for a thread.
const KEEPER_PATIENCE: Duration = Duration::from_secs(5);
/// More than a thread needs to fall asleep again after a freeze.
const SETTLING_TIME: Duration = Duration::from_micros(200);

/// Dropping this lets the threads go on.
pub struct Frozen {
    #[allow(clippy::vec_box, reason = "a growing list must not copy them")]
    pub images: Vec<Box<ThreadImage>>,
    _heap: SpareHeap,
}

impl Frozen {
    /// The caller must have blocked all signals, and may call no Python until it drops this.
    pub fn new() -> Result<Self, String> {
        Self::ask().map_err(|error| format!("its threads cannot be copied: {error}"))
    }

    fn ask() -> io::Result<Self> {
        let keeper = borrow(FREEZER);
        let mut frozen = Self {
            _heap: SpareHeap::begin()?,
            images: Vec::new(),
        };
        let receive = |packet: &mut [u8]| match socket::readable(keeper, Some(KEEPER_PATIENCE))? {
            true => socket::receive(keeper, packet, &mut Vec::new()),
            false => Err(io::ErrorKind::TimedOut.into()),
        };
        let (request, mut answered) = (thread_image::new_request(), Request::default());
        socket::send_all(keeper, &request)?;
        // The keeper may still be answering a cell, or a request that was given up.
        while answered != request {
            receive(&mut answered)?;
        }
        loop {
            let mut image = ThreadImage::blank();
            let count = receive(image.bytes())?;
            match &image.bytes()[..count] {
                _ if count >= FIXED_BYTES => frozen.images.push(image),
                FROZEN => return Ok(frozen),
                reason => return Err(io::Error::other(String::from_utf8_lossy(reason))),
            }
        }
    }

    /// The most that the threads will have done if all of them only go back to sleep.
    pub fn activity_at_rest(&self) -> Activity {
        let (now, count) = (Activity::now(), self.images.len() as u32);
        Activity {
            sleeps: now.sleeps + i64::from(count),
            busy: now.busy + SETTLING_TIME * count,
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = socket::send_all(borrow(FREEZER), THAW);
    }
}

/// What all threads but the caller have done since they began.
#[derive(Clone, Copy)]
pub struct Activity {
    sleeps: i64,
    busy: Duration,
}

impl Activity {
    fn now() -> Self {
        let sleeps = |whose| usage(whose).ru_nvcsw;
        let busy = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
        Self {
            sleeps: sleeps(libc::RUSAGE_SELF) - sleeps(libc::RUSAGE_THREAD),
            busy: busy(ClockId::ProcessCPUTime).saturating_sub(busy(ClockId::ThreadCPUTime)),
        }
    }

    pub fn is_exceeded(self) -> bool {
        let now = Self::now();
        now.sleeps > self.sleeps || now.busy > self.busy
    }
}

pub fn has_others() -> bool {
    // The folder has a link for each thread, beside the two that any folder has.
    !rustix::fs::stat("/proc/self/task").is_ok_and(|folder| folder.st_nlink == 3)
}

pub fn is_asleep(thread: i32) -> bool {
    let stat = read_proc(&format!("/proc/self/task/{thread}/stat"));
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with('S'))
}
