//! Writes that wait for the disk. A later write replaces an earlier one of the same thing, so that
//! a store that is locked or full collects little, and nobody has to wait for room.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{Progress, SavedCell, Write};
use crate::Settings;

#[derive(Default)]
pub(super) struct Batch {
    /// Whether the tables are first made anew, empty and in the current format.
    pub starts_over: bool,
    pub cells: IndexMap<String, Box<SavedCell>>,
    pub progress: IndexMap<String, Box<Progress>>,
    pub acknowledged: BTreeSet<u64>,
    pub sessions: IndexMap<String, SessionChange>,
    /// The highest `seq` in the batch, or 0.
    pub last_seq: u64,
    pub generation_ceiling: Option<u64>,
    pub closes: bool,
}

pub(super) enum SessionChange {
    /// `None` records that the settings are lost.
    Keep(Option<Box<Settings>>),
    Forget,
}

impl Batch {
    pub fn add(&mut self, write: Write) {
        match write {
            Write::Cell(saved) => {
                self.last_seq = self.last_seq.max(saved.cell.notice_seq.unwrap_or(0));
                self.progress.swap_remove(&saved.cell.run_id);
                self.cells.insert(saved.cell.run_id.clone(), saved);
            }
            Write::Progress(run_id, progress) => drop(self.progress.insert(run_id, progress)),
            Write::Acknowledge(seqs) => self.acknowledged.extend(seqs),
            Write::Session(name, settings) => {
                self.sessions
                    .insert(name, SessionChange::Keep(Some(settings)));
            }
            Write::ForgetSession(name) => drop(self.sessions.insert(name, SessionChange::Forget)),
            Write::GenerationCeiling(ceiling) => self.generation_ceiling = Some(ceiling),
            Write::Barrier => {}
            Write::Close => self.closes = true,
        }
    }

    pub fn append(&mut self, later: Self) {
        for saved in later.cells.into_values() {
            self.add(Write::Cell(saved));
        }
        self.progress.extend(later.progress);
        self.acknowledged.extend(later.acknowledged);
        self.sessions.extend(later.sessions);
        self.generation_ceiling = later.generation_ceiling.or(self.generation_ceiling);
        self.closes |= later.closes;
    }

    pub fn len(&self) -> usize {
        self.cells.len()
            + self.progress.len()
            + self.acknowledged.len()
            + self.sessions.len()
            + usize::from(self.generation_ceiling.is_some())
    }
}
