//! What a cell needs of its session.

use std::sync::Arc;

use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, Language, Verdict};

use super::{KernelSlot, Notices, Record};
use crate::tools::Toolbox;
use crate::{Cell, Result};

pub(crate) trait Host: Send + Sync {
    fn notices(&self) -> &Arc<Notices>;

    /// The session's own host tools.
    fn tools(&self) -> Toolbox;

    fn is_closing(&self) -> bool;

    /// The language must be one of the manager's, as that of every accepted cell is.
    fn kernel_slot(&self, language: Language) -> &KernelSlot;

    fn launch(&self, language: Language) -> BoxFuture<'_, Result<Box<dyn Kernel>>>;

    /// How to wake a copy of a kernel here.
    fn kernel_spec(&self, language: Language) -> Result<KernelSpec>;

    /// Readies the workspace for a cell, and resolves to what the cell is to be told of it.
    fn ready_workspace(&self) -> BoxFuture<'_, Result<Option<String>>>;

    fn undo_depth(&self) -> usize {
        0
    }

    /// What the cell is to report, given what became of the kernel that it ran in.
    fn restate(&self, verdict: Verdict) -> Verdict {
        verdict
    }

    fn next_generation(&self, language: Language) -> u64;

    /// The size of the displays that cannot be forgotten, since their notices are unread.
    fn unacknowledged_display_bytes(&self) -> usize;

    /// The cell that keeps `record` waiting.
    fn ahead_of(&self, record: &Record) -> Option<Cell>;

    fn refuse_queue_behind(&self, detached: &Record);

    /// Takes a settled or refused cell out of line, and gives the first in line its turn.
    fn leave(&self, record: &Arc<Record>);
}
