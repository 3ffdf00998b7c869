//! A copy of an instance's memory, which shares with the image every page that never changed.

use std::io;

use super::memory_image::{Image, Mirror};
use super::placement::Placement;

/// Comparing in pieces of a page leaves equal pages shared, or not resident at all.
const PIECE: usize = 4096;

pub(crate) struct Checkpoint {
    memory: Mirror,
    placement: Placement,
}

impl Checkpoint {
    pub(super) fn new(image: &Image, placement: Placement, capacity: usize) -> io::Result<Self> {
        Mirror::new(image, capacity).map(|memory| Self { memory, placement })
    }

    /// Catches up with `memory`, in which no call may be under way.
    pub fn update(&mut self, memory: &[u8]) -> io::Result<()> {
        let zeros_from = self.len();
        self.memory.grow_to(memory.len())?;
        copy_changes(&self.placement, memory, self.memory.bytes_mut(), zeros_from);
        Ok(())
    }

    /// `memory` must be as a new instance has it.
    pub(super) fn copy_into(&self, image: &Image, memory: &mut [u8]) {
        copy_changes(&self.placement, self.memory.bytes(), memory, image.len());
    }

    pub(super) fn len(&self) -> usize {
        self.memory.bytes().len()
    }
}

/// Past `zeros_from`, `to` is untouched: reading it there would cost a page fault of its own.
fn copy_changes(placement: &Placement, from: &[u8], to: &mut [u8], zeros_from: usize) {
    static ZEROS: [u8; PIECE] = [0; PIECE];
    let ranges = placement.live_ranges(from.len());
    for start in ranges.into_iter().flat_map(|range| range.step_by(PIECE)) {
        let (new, old) = (&from[start..start + PIECE], &mut to[start..start + PIECE]);
        if new != if start < zeros_from { &*old } else { &ZEROS } {
            old.copy_from_slice(new);
        }
    }
}
