//! A page of memory that the keeper, the kernel and its checkpoint share.
//!
//! It tells the keeper how far a kernel had come, at no cost to a cell, even after the kernel has
//! died. A cell can write here too, so the keeper lets it decide nothing beyond that cell's kernel.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

pub const NAME: &str = "cellkeep-board";
/// The process name of a checkpoint, from when it parks until it is promoted.
pub const CHECKPOINT_NAME: &CStr = c"kernel-copy";
/// The low bit of [`Board::order`]; the other bits count checkpoints.
pub const PROMOTE: u32 = 1;

#[repr(C)]
pub struct Board {
    /// The last cell whose code started, ended, or was told to stop.
    pub started: AtomicU64,
    pub ended: AtomicU64,
    pub stopped: AtomicU64,
    start_tick: AtomicU64,
    start_pid: AtomicI32,
    /// A checkpoint sleeps on this. It leaves when the count moves on, and wakes on [`PROMOTE`].
    pub order: AtomicU32,
    /// Equals `order` once the checkpoint has let go of the kernel's descriptors.
    pub parked: AtomicU32,
    pub checkpoint_pid: AtomicI32,
    pub checkpoint_after: AtomicU64,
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

impl Board {
    pub fn create() -> io::Result<OwnedFd> {
        let file = memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, size_of::<Self>() as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    pub fn map(file: impl AsFd) -> io::Result<&'static Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anywhere = std::ptr::null_mut();
        // SAFETY: the new mapping is never unmapped, its file cannot shrink, and any bytes are
        // valid atomics.
        unsafe {
            let page = mmap(
                anywhere,
                size_of::<Self>(),
                access,
                MapFlags::SHARED,
                file,
                0,
            )?;
            Ok(&*page.cast())
        }
    }

    pub fn begin(&self, cell: u64, last_pid: i32) {
        let now = clock_gettime(ClockId::Boottime);
        let rate = rustix::param::clock_ticks_per_second();
        let tick = now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000;
        self.start_tick.store(tick, SeqCst);
        self.start_pid.store(last_pid, SeqCst);
        self.started.store(cell, SeqCst);
    }

    pub fn cell_start(&self) -> Moment {
        Moment {
            tick: self.start_tick.load(SeqCst),
            last_pid: self.start_pid.load(SeqCst),
        }
    }

    /// Returns `room` as it stands, for [`Board::offer_room`].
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
