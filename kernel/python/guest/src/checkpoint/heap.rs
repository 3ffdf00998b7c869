//! The guest's allocator. While threads are frozen it keeps off the C library's, whose lock one of
//! them may hold.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use rustix::io::Result;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Address space alone: pages are mapped in steps as they are needed.
const SPARE_BYTES: usize = 1 << 30;
const STEP_BYTES: usize = 1 << 18;

/// The thread that uses the spare heap, or 0.
static OWNER: AtomicUsize = AtomicUsize::new(0);
static SPARE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static MAPPED: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);
static LIVE_BLOCKS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static HEAP: Heap = Heap;

struct Heap;

/// While this lives, memory comes from a spare heap. That frees nothing until all of it is unused,
/// so what must last until the next checkpoint is to be cloned afterwards.
pub struct SpareHeap(());

impl SpareHeap {
    /// It is for the calling thread alone.
    pub fn begin() -> Result<Self> {
        if SPARE.load(SeqCst).is_null() {
            let (access, flags) = (ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE);
            // SAFETY: the mapping is new.
            let start = unsafe { mmap_anonymous(null_mut(), SPARE_BYTES, access, flags) }?;
            SPARE.store(start.cast(), SeqCst);
        }
        if LIVE_BLOCKS.load(SeqCst) == 0 {
            USED.store(0, SeqCst);
        }
        OWNER.store(own_thread(), SeqCst);
        Ok(Self(()))
    }
}

impl Drop for SpareHeap {
    fn drop(&mut self) {
        OWNER.store(0, SeqCst);
    }
}

fn own_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

fn is_spare_mine() -> bool {
    OWNER.load(SeqCst) == own_thread()
}

/// Maps pages that `RLIMIT_DATA` takes for a stack, so that a full heap cannot cost the kernel.
///
/// # Safety
/// `at` must be null, or the start of pages that nothing uses.
pub unsafe fn map_uncounted(at: *mut c_void, bytes: usize) -> Result<*mut c_void> {
    let mut flags = MapFlags::PRIVATE | MapFlags::GROWSDOWN;
    flags.set(MapFlags::FIXED, !at.is_null());
    // SAFETY: up to the caller.
    unsafe { mmap_anonymous(at, bytes, ProtFlags::READ | ProtFlags::WRITE, flags) }
}

fn take_spare(layout: Layout) -> Option<*mut u8> {
    let (spare, mapped) = (SPARE.load(SeqCst), MAPPED.load(SeqCst));
    let start = USED.load(SeqCst).next_multiple_of(layout.align());
    let end = Some(start + layout.size()).filter(|end| *end <= SPARE_BYTES)?;
    if end > mapped {
        let needed = end.next_multiple_of(STEP_BYTES);
        // SAFETY: these pages are reserved, and have not been handed out.
        unsafe { map_uncounted(spare.add(mapped).cast(), needed - mapped) }.ok()?;
        MAPPED.store(needed, SeqCst);
    }
    USED.store(end, SeqCst);
    LIVE_BLOCKS.fetch_add(1, SeqCst);
    Some(spare.wrapping_add(start))
}

fn is_in_spare(block: *mut u8) -> bool {
    block.addr().wrapping_sub(SPARE.load(SeqCst).addr()) < MAPPED.load(SeqCst)
}

// SAFETY: one thread at a time takes from the spare heap, which reuses nothing while a block lives.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match is_spare_mine() {
            true => take_spare(layout).unwrap_or(null_mut()),
            // SAFETY: the caller's promises are passed on.
            false => unsafe { System.alloc(layout) },
        }
    }

    /// One of the C library's blocks that is dropped among frozen threads is leaked.
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if is_in_spare(block) {
            LIVE_BLOCKS.fetch_sub(1, SeqCst);
        } else if !is_spare_mine() {
            // SAFETY: the block came from there.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
