//! Copy-on-write mappings of the prepared memory image.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{ptr, slice};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

/// WebAssembly's page, which is a whole number of the system's pages.
pub(super) const PAGE: usize = 64 << 10;

/// The engine's memory just after the prelude ran. A kernel pays only for the pages it changes.
pub(super) struct Image {
    file: File,
    len: usize,
}

impl Image {
    /// Keeps the `live` ranges of `memory`; the rest reads as zeros.
    pub fn new(memory: &[u8], live: &[Range<usize>]) -> io::Result<Self> {
        let file = File::from(memfd_create("cellkeep-js", MemfdFlags::CLOEXEC)?);
        file.set_len(memory.len() as u64)?;
        for range in live {
            file.write_all_at(&memory[range.clone()], range.start as u64)?;
        }
        let len = memory.len();
        Ok(Self { file, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Replaces the start of `memory`, a private mapping, with the image.
    pub fn map_over(&self, memory: &mut [u8]) -> io::Result<()> {
        let target = &mut memory[..self.len];
        // SAFETY: the pages are borrowed exclusively, and stay private, readable and writable, so
        // this equals writing to them. The file never changes. Their owner unmaps them as before.
        unsafe {
            mm::mmap(
                target.as_mut_ptr().cast(),
                target.len(),
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE | MapFlags::FIXED,
                &self.file,
                0,
            )?;
        }
        Ok(())
    }
}

/// Frees whole pages of a private mapping whose contents no longer matter.
pub(super) fn discard(pages: &mut [u8]) {
    let size = rustix::param::page_size();
    let skipped = pages.as_ptr().align_offset(size);
    let pages = &mut pages[skipped..];
    let len = pages.len() / size * size;
    // SAFETY: the pages are borrowed exclusively and stay mapped, so this equals writing to them.
    // If it fails, they merely stay resident.
    let _ = unsafe { mm::madvise(pages.as_mut_ptr().cast(), len, Advice::LinuxDontNeed) };
}

/// Address space that starts as the image and grows with zeros.
pub(super) struct Mirror {
    start: *mut u8,
    len: usize,
    capacity: usize,
}

// SAFETY: it owns its mapping, as a `Vec` owns its buffer.
unsafe impl Send for Mirror {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Mirror {}

impl Mirror {
    pub fn new(image: &Image, capacity: usize) -> io::Result<Self> {
        let capacity = capacity.max(image.len);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new mapping, at an address that the system chooses.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), capacity, ProtFlags::empty(), flags)? };
        let mut mirror = Self {
            start: start.cast(),
            len: 0,
            capacity,
        };
        mirror.grow_to(image.len)?;
        image.map_over(mirror.bytes_mut())?;
        Ok(mirror)
    }

    pub fn grow_to(&mut self, len: usize) -> io::Result<()> {
        if len > self.capacity {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if len > self.len {
            let access = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: the range lies within the mapping, and only gains access.
            unsafe { mm::mprotect(self.start.cast(), len, access)? };
            self.len = len;
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` bytes are mapped and readable while `self` lives.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: `len` bytes are mapped and writable, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it is left.
        let _ = unsafe { mm::munmap(self.start.cast(), self.capacity) };
    }
}
