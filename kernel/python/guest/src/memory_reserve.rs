//! Room under `RLIMIT_DATA` that is kept from a cell, so that the kernel can go on after it.
//!
//! With no memory at all, CPython cannot even unwind a `MemoryError`: it retries for ever.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const BYTES: usize = 4 << 20;

/// Pages that count against the limit but are never touched, and so cost no memory.
static HELD: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// False if less than as much again would be left for the cell.
pub fn take() -> bool {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new.
    let Ok(start) = (unsafe { mmap_anonymous(null_mut(), 2 * BYTES, access, MapFlags::PRIVATE) })
    else {
        return false;
    };
    // SAFETY: nothing refers to the second half.
    let _ = unsafe { munmap(start.byte_add(BYTES), BYTES) };
    HELD.store(start, SeqCst);
    true
}

/// A signal handler may call this.
pub fn release() {
    let start = HELD.swap(null_mut(), SeqCst);
    if !start.is_null() {
        // SAFETY: `take` mapped these pages, and nothing refers to them.
        let _ = unsafe { munmap(start, BYTES) };
    }
}

pub fn is_heap_full() -> bool {
    let has_room = take();
    release();
    !has_room
}
