//! A cell of the run that is under way.

use std::time::Instant;

use cellkeep::{CellHandle, PendingRun};

use super::input::Block;

/// A cell from its acceptance until its end and any notice have been reported.
pub struct LiveCell {
    pub block: Block,
    pub cell: CellHandle,
    pub since: Instant,
    /// Held while the cell is in the foreground, since dropping it would detach the cell.
    pub foreground: Option<PendingRun>,
}

impl LiveCell {
    pub fn is_detached(&self) -> bool {
        self.foreground.is_none()
    }
}
