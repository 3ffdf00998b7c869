//! Where things lie in an instance's memory.

use std::ops::Range;

use super::heap;
use super::memory_image::PAGE;

/// The first instance decides it, and every later one is a copy.
#[derive(Clone, Default)]
pub(super) struct Placement {
    pub runtime: u32,
    pub context: u32,
    /// Eight bytes for the results of C functions.
    pub scratch: u32,
    pub stack: Range<usize>,
    pub extension_bases: Vec<u32>,
}

impl Placement {
    /// What matters of a memory of `size` bytes while no call is under way: all but the stacks.
    pub fn live_ranges(&self, size: usize) -> [Range<usize>; 2] {
        debug_assert!(self.stack.start.is_multiple_of(PAGE));
        [heap::DATA_START..self.stack.start, self.stack.end..size]
    }
}
