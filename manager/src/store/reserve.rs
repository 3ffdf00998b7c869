//! Disk space that is taken in good time, for when the disk is full.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

const FILE: &str = "cellkeep.db.reserve";
const BYTES: u64 = 2 * 1024 * 1024;
/// The file grows in these steps, so it takes what there is. Its first one is never given up.
const STEP: u64 = 4096;

/// A file that shrinks to make room for a write. It begins with a mark: the highest `seq` that was
/// shown and could not be stored. Overwriting that needs no new space.
pub(super) struct Reserve(File);

impl Reserve {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let mut options = fs::OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        options.open(state_dir.join(FILE)).map(Self)
    }

    /// Tries `write`, and if it fails, again with the reserve's room.
    pub fn backing<E>(&self, mut write: impl FnMut() -> Result<(), E>) -> Result<(), E> {
        let written = write().or_else(|_| {
            let _ = self.0.set_len(self.len().min(STEP));
            write()
        });
        // What is left is taken back at once, before whatever filled the disk gets it.
        let grow = |from, bytes| fallocate(&self.0, FallocateFlags::empty(), from, bytes).is_ok();
        let (mut end, mut step) = (self.len(), BYTES);
        while end < BYTES && step >= STEP {
            if grow(end, step.min(BYTES - end)) {
                end += step;
            } else {
                step /= 2;
            }
        }
        written
    }

    /// Sets the mark; 0 says that every notice is stored.
    pub fn mark(&self, seq: u64) {
        if read_mark(&self.0) != seq {
            // With its complement, so that damage cannot pass for a number.
            let mark = [seq.to_le_bytes(), (!seq).to_le_bytes()].concat();
            let _ = (self.0.write_all_at(&mark, 0)).and_then(|()| self.0.sync_data());
        }
    }

    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }
}

/// The highest `seq` that the last daemon of this folder showed and could not store.
pub fn unwritten_seq(state_dir: &Path) -> Option<u64> {
    let file = File::open(state_dir.join(FILE)).ok()?;
    Some(read_mark(&file)).filter(|seq| *seq > 0)
}

fn read_mark(file: &File) -> u64 {
    let mut mark = [[0; 8]; 2];
    let read = file.read_exact_at(mark.as_flattened_mut(), 0);
    match mark.map(u64::from_le_bytes) {
        [seq, complement] if read.is_ok() && seq == !complement => seq,
        _ => 0,
    }
}
