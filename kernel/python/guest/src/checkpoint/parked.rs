//! A sleeping checkpoint, and what a copy of it does so as to share nothing with its original.

use std::io;

use cellkeep_keeper::parked::{Sleeper, park};
use cellkeep_keeper::progress::Progress;
use cellkeep_keeper::wire::{Birth, Waking};
use rustix::process::{chdir, getcwd};

use super::descriptors::{Descriptors, help_with_renames};
use super::fork::{self, ExitRecords};
use super::identity;
use super::mappings::Memory;

pub struct Parked {
    pub memory: Memory,
    pub descriptors: Descriptors,
    pub records: ExitRecords,
    /// The id that the kernel had, until the libraries have been made to keep it.
    pub old_process: Option<i32>,
}

impl Parked {
    /// Returns once this process is to be the kernel: with how it woke, if it is a copy.
    pub fn sleep(&mut self, progress: &Progress, order: u32) -> Option<Waking> {
        // Joining a file tree leaves a process at its root.
        let folder = getcwd(Vec::new());
        let waking = park(progress, order, self);
        self.divert();
        let waking = waking?;
        if waking.has_moved {
            let _ = folder.and_then(chdir);
            // SAFETY: no thread starts before the sleep is over.
            unsafe { help_with_renames() };
            self.descriptors.follow_paths();
            self.memory
                .follow_paths(|it| self.descriptors.has_file_of(it));
        }
        Some(waking)
    }

    /// It reads every library's symbols, so a checkpoint does it once for all its copies.
    fn divert(&mut self) {
        if let Some(old_process) = self.old_process.take() {
            // SAFETY: no thread starts before the sleep is over.
            unsafe { identity::divert(old_process) };
        }
    }
}

impl Sleeper for Parked {
    fn let_go_of_descriptors(&mut self) {
        self.descriptors.let_go();
    }

    fn fork(&mut self) -> io::Result<Option<i32>> {
        self.divert();
        // SAFETY: the copy goes on sleeping, and takes no lock until it has started the threads.
        let forked = (self.memory).wholly(|| unsafe { fork::sibling(self.records) });
        forked.map_err(io::Error::other)?
    }

    fn separate(&mut self) -> Birth {
        let files = self.descriptors.separate();
        let lacks = files.map_err(|error| format!("a nameless file cannot be copied: {error}"))?;
        (self.memory.separate(|it| self.descriptors.has_file_of(it)))
            .map_err(|error| format!("its shared memory cannot be copied: {error}"))?;
        Ok(lacks)
    }
}
