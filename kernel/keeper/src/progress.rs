//! A page of memory that the keeper, the kernel and its checkpoint share.
//!
//! It tells the keeper how far a kernel had come, at no cost to a cell, even after the kernel has
//! died. A cell can write here too, so the keeper lets it decide nothing beyond that cell's kernel.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

use crate::numbers::{self, LASTING, LOADAVG, PROGRESS};
use crate::socket::timespec;

pub const NAME: &str = "cellkeep-progress";
/// The process name of a checkpoint, from when it parks until it is promoted.
pub const CHECKPOINT_NAME: &CStr = c"kernel-copy";
/// The low bit of [`Progress::order`]; the other bits count checkpoints.
pub const PROMOTE: u32 = 1;
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

#[repr(C)]
pub struct Progress {
    /// The last cell whose code started, ended, or was told to stop.
    pub started: AtomicU64,
    pub ended: AtomicU64,
    pub stopped: AtomicU64,
    start_tick: AtomicU64,
    start_pid: AtomicI32,
    /// A checkpoint leaves when the count moves on, and wakes on [`PROMOTE`].
    pub order: AtomicU32,
    /// It sleeps on this, which rises with each change of `order` and each packet for it.
    pub bell: AtomicU32,
    /// Equals `order` once the checkpoint has let go of the kernel's descriptors.
    pub parked: AtomicU32,
    pub checkpoint_pid: AtomicI32,
    pub checkpoint_after: AtomicU64,
    /// A lasting child that runs the cells for the kernel, as a shell does; or 0.
    pub runner: AtomicI32,
    /// Not 0 if the runner is another's program, which only the kernel knows how to interrupt.
    pub runner_is_foreign: AtomicU32,
    /// How many processes may start before the keeper has counted them again.
    pub room: AtomicI32,
    /// Not 0 if its last count left no room.
    pub was_full: AtomicU32,
    /// Not 0 if somebody has waited for room since that count.
    pub room_wanted: AtomicU32,
    /// Rises after each count. Those who found no room sleep on it.
    pub counts: AtomicU32,
    /// Rises before each count.
    pub counts_begun: AtomicU32,
}

/// When a cell started, in terms that can be compared with a process.
#[derive(Clone, Copy)]
pub struct Moment {
    tick: u64,
    last_pid: i32,
}

impl Progress {
    pub fn create() -> io::Result<OwnedFd> {
        let file = memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, size_of::<Self>() as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// Maps the page that the keeper left, and keeps the kernel's descriptors from its children.
    ///
    /// # Safety
    /// Only a kernel may call this, and only once.
    pub unsafe fn adopt() -> io::Result<&'static Self> {
        for number in LASTING {
            fcntl_setfd(numbers::borrow(number), FdFlags::CLOEXEC)?;
        }
        // SAFETY: the keeper placed it for this one use.
        Self::map(unsafe { OwnedFd::from_raw_fd(PROGRESS) })
    }

    /// The page lasts for as long as the process, unless it is [unmapped](Self::unmap).
    pub fn map(file: impl AsFd) -> io::Result<&'static Self> {
        let (anywhere, bytes) = (std::ptr::null_mut(), size_of::<Self>());
        // SAFETY: the mapping is new, its file cannot shrink, and any bytes are valid atomics.
        unsafe { Ok(&*mmap(anywhere, bytes, ACCESS, MapFlags::SHARED, file, 0)?.cast()) }
    }

    /// # Safety
    /// No reference to the page may be used afterwards.
    pub unsafe fn unmap(page: *const Self) {
        // SAFETY: up to the caller.
        let _ = unsafe { munmap(page.cast_mut().cast(), size_of::<Self>()) };
    }

    /// Called by the kernel as a cell's code starts.
    pub fn begin(&self, cell: u64) {
        let now = clock_gettime(ClockId::Boottime);
        let rate = rustix::param::clock_ticks_per_second();
        let tick = now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000;
        self.start_tick.store(tick, SeqCst);
        self.start_pid.store(last_pid(), SeqCst);
        self.started.store(cell, SeqCst);
    }

    pub fn cell_start(&self) -> Moment {
        Moment {
            tick: self.start_tick.load(SeqCst),
            last_pid: self.start_pid.load(SeqCst),
        }
    }

    /// Returns `room` as it stands, for [`Progress::offer_room`].
    pub fn begin_count(&self) -> i32 {
        let room = self.room.load(SeqCst);
        self.counts_begun.fetch_add(1, SeqCst);
        room
    }

    /// `before` is `room` as the count began: the places taken since then stay taken.
    pub fn offer_room(&self, before: i32, found: i32) {
        self.room.fetch_add(found.wrapping_sub(before), SeqCst);
        self.was_full.store((found == 0).into(), SeqCst);
        announce(&self.counts, self.counts.load(SeqCst).wrapping_add(1));
    }

    pub fn is_running(&self) -> bool {
        self.started.load(SeqCst) != self.ended.load(SeqCst)
    }

    /// Waits until the copy holds nothing of the kernel's. False if there is no copy.
    pub fn await_parked(&self) -> bool {
        loop {
            let (pid, parked) = (self.checkpoint_pid.load(SeqCst), self.parked.load(SeqCst));
            if pid == 0 || parked == self.order.load(SeqCst) {
                return pid != 0;
            }
            let (flags, patience) = (futex::Flags::empty(), timespec(Duration::from_millis(20)));
            let woken = futex::wait(&self.parked, flags, parked, Some(&patience));
            if woken.is_err() && !Path::new(&format!("/proc/{pid}")).exists() {
                return false;
            }
        }
    }

    /// Tells the checkpoint to leave. Returns the order under which the next one sleeps.
    pub fn retire_checkpoint(&self) -> u32 {
        self.await_parked();
        self.checkpoint_pid.store(0, SeqCst);
        let order = (self.order.load(SeqCst) | PROMOTE).wrapping_add(1);
        self.order.store(order, SeqCst);
        self.ring();
        order
    }

    pub fn ring(&self) {
        self.bell.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.bell, futex::Flags::empty(), i32::MAX as u32);
    }

    /// Has the same address show a copy's own page.
    pub fn replace_with(&self, file: impl AsFd) -> io::Result<()> {
        let (at, flags) = (std::ptr::from_ref(self), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the page holds nothing but atomics, for which any bytes are valid.
        unsafe {
            mmap(
                at.cast_mut().cast(),
                size_of::<Self>(),
                ACCESS,
                flags,
                file,
                0,
            )
        }?;
        Ok(())
    }

    /// Called by a promoted checkpoint. Returns the cell that is undone.
    pub fn undo_cell(&self) -> u64 {
        // It may have been stopped before it started.
        let undone = self.started.load(SeqCst).max(self.stopped.load(SeqCst));
        self.started.store(undone, SeqCst);
        self.ended.store(undone, SeqCst);
        undone
    }

    /// The checkpoint's process, if one is ready for promotion.
    pub fn checkpoint(&self) -> Option<i32> {
        let pid = self.checkpoint_pid.load(SeqCst);
        (pid > 0 && self.parked.load(SeqCst) == self.order.load(SeqCst)).then_some(pid)
    }
}

impl Moment {
    /// Whether a process or thread that started at `tick` is younger than this moment.
    pub fn precedes(self, tick: u64, pid: i32) -> bool {
        // A tick lasts many cells. Within one, pids rise, but for a wrap to far lower numbers.
        const WRAP: i32 = 16_384;
        let later_pid = pid > self.last_pid || pid < self.last_pid.saturating_sub(WRAP);
        tick > self.tick || (tick == self.tick && later_pid)
    }
}

/// Sets a word and wakes all who sleep on it, in any process.
pub fn announce(word: &AtomicU32, value: u32) {
    word.store(value, SeqCst);
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

/// The newest process id in this namespace: the last field of `/proc/loadavg`.
fn last_pid() -> i32 {
    let mut line = [0; 128];
    let count = rustix::io::pread(numbers::borrow(LOADAVG), &mut line, 0).unwrap_or(0);
    let text = str::from_utf8(&line[..count]).unwrap_or_default();
    let last = text.split_ascii_whitespace().next_back();
    last.and_then(|pid| pid.parse().ok()).unwrap_or(0)
}
