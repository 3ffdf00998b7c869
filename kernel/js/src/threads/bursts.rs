//! Cuts a computing cell's share of a crowded processor into short turns.
//!
//! Linux schedules the manager's threads as one group, and after any of them has run, the group
//! waits until its rivals have had as much. Beside ten busy kernels, one turn of 4 ms would cost
//! each step of a request up to 40 ms.

use std::time::{Duration, Instant};

use super::cpu_clock::thread_cpu;

const BURST: Duration = Duration::from_micros(300);
const LOOK_EVERY: Duration = Duration::from_micros(100);

/// Asks for short turns for the calling thread. Linux heeds that from version 6.12.
pub(super) fn ask_for_short_turns() {
    // SAFETY: zeros are valid for these integers.
    let mut wish: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&wish);
    // SAFETY: both calls stay within `wish`. If one fails, the turns merely stay long.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wish, size, 0) == 0 {
            wish.sched_runtime = BURST.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const wish, 0);
        }
    }
}

/// Linux sees that a turn is over only at its timer's tick, or when the thread's clock is read.
pub(super) fn end_turn_if_spent(last_look: &mut Instant, now: Instant) {
    if now - *last_look >= LOOK_EVERY {
        *last_look = now;
        thread_cpu();
    }
}
