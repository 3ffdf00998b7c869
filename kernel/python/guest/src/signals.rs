//! The keeper's signals. A stop becomes one SIGINT, for the cell that it was meant for alone.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cellkeep_keeper::numbers::{
    CROWDED_SIGNAL, DUMP_SIGNAL, RESERVE_SIGNAL, STACK_SIGNAL, STOP_SIGNAL,
};
use cellkeep_keeper::os::{self, SignalSet};

use crate::{kernel, link, memory_reserve};

/// The last cell to be interrupted. Later signals for it only wake it.
static INTERRUPTED: AtomicU64 = AtomicU64::new(0);
static SIGINT_SENT: AtomicBool = AtomicBool::new(false);

/// Undoes what a cell may have done to our signals. Python must have a handler for the stop.
pub fn arm() {
    handle(STOP_SIGNAL, on_stop, 0);
    let ours = [
        libc::SIGINT,
        STOP_SIGNAL,
        STACK_SIGNAL,
        DUMP_SIGNAL,
        CROWDED_SIGNAL,
    ];
    SignalSet::of(&ours).apply(libc::SIG_UNBLOCK);
}

pub fn arm_reserve() {
    extern "C" fn on_full_heap(_: i32) {
        memory_reserve::release();
    }
    handle(RESERVE_SIGNAL, on_full_heap, libc::SA_RESTART);
}

fn handle(signal: i32, handler: extern "C" fn(i32), flags: i32) {
    // SAFETY: all zeros is an action with an empty mask, and both handlers are async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

pub fn sigint_was_sent() -> bool {
    SIGINT_SENT.load(SeqCst)
}

/// For an interrupt that never reached the cell. False if no stop is under way.
pub fn interrupt_again() -> bool {
    let was_interrupted = kernel::is_running() && INTERRUPTED.load(SeqCst) == kernel::cell();
    if was_interrupted {
        INTERRUPTED.store(0, SeqCst);
        os::signal_main_thread(os::pid(), STOP_SIGNAL);
    }
    was_interrupted
}

extern "C" fn on_stop(_: i32) {
    let cell = kernel::cell();
    let is_due = kernel::is_running() && kernel::stop_requested() && link::is_owner();
    if !is_due || INTERRUPTED.swap(cell, SeqCst) == cell {
        return;
    }
    // SAFETY: each of these calls is async-signal-safe, and `errno` is put back.
    unsafe {
        let errno = *libc::__errno_location();
        let mut sigint: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut sigint);
        let blocked = SignalSet::of(&[]).apply(libc::SIG_BLOCK);
        // A real SIGINT reaches the handlers of native libraries too. Where it would be lost,
        // as during `os.system`, Python's handler for the stop interrupts the cell instead.
        let is_handled = ![libc::SIG_DFL, libc::SIG_IGN].contains(&sigint.sa_sigaction)
            && !blocked.contains(libc::SIGINT);
        SIGINT_SENT.store(is_handled, SeqCst);
        if is_handled {
            libc::raise(libc::SIGINT);
        }
        pyo3::ffi::PyErr_SetInterruptEx(STOP_SIGNAL);
        *libc::__errno_location() = errno;
    }
}
