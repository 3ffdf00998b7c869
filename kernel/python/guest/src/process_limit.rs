//! Lets Python code start a process only while the kernel has fewer than `maxProcesses`.
//!
//! This only turns the limit into an ordinary error; the keeper's watch is what enforces it. Linux
//! offers nothing better: `RLIMIT_NPROC` spares root and counts threads and the user's other
//! processes, and a `fork` that waits for a seccomp listener fails at any signal, which breaks shells.

use std::sync::atomic::Ordering::SeqCst;

use cellkeep_keeper::progress::Progress;
use pyo3::prelude::*;
use rustix::thread::futex;

/// Takes a place for one more process. With none to hand, it waits for the keeper's next count.
///
/// Returns a ticket for [`keep`], or nothing if the kernel is full.
pub fn claim(py: Python<'_>, progress: &Progress) -> PyResult<Option<u32>> {
    let first = progress.counts.load(SeqCst);
    loop {
        let latest = progress.counts.load(SeqCst);
        let ticket = progress.counts_begun.load(SeqCst);
        let take_one = |left| (left > 0).then(|| left - 1);
        if progress.room.fetch_update(SeqCst, SeqCst, take_one).is_ok() {
            return Ok(Some(ticket));
        }
        // The first count to end may have begun before a process that has since gone.
        if latest.wrapping_sub(first) >= 2 && progress.was_full.load(SeqCst) != 0 {
            return Ok(None);
        }
        progress.room_wanted.store(1, SeqCst);
        let _ = py.detach(|| futex::wait(&progress.counts, futex::Flags::empty(), latest, None));
        py.check_signals()?;
    }
}

/// Called once the process has started. A count begun meanwhile may have missed it and given its
/// place back, so it takes another. One too many only makes somebody wait for the next count.
pub fn keep(progress: &Progress, ticket: u32) {
    if progress.counts_begun.load(SeqCst) != ticket {
        progress.room.fetch_sub(1, SeqCst);
    }
}
