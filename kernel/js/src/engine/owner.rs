//! The mark that says which cell a promise belongs to.
//!
//! A promise belongs to the cell on whose behalf it was made, a job to the promise that it works
//! towards, and a timer to whoever set it. So a stop can end all of one cell's work and no other's.

/// A cell, in the 24 bits that a promise has to spare. The default is the prelude.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner(u32);

impl Owner {
    /// Owns what must never go on.
    pub const NOBODY: Self = Self((1 << 24) - 1);

    pub fn next(self) -> Self {
        Self(self.0 % (Self::NOBODY.0 - 1) + 1)
    }

    pub(super) fn from_bits(bits: u32) -> Option<Self> {
        (bits != 0).then_some(Self(bits))
    }

    pub(super) fn bits(self) -> u32 {
        self.0
    }
}
