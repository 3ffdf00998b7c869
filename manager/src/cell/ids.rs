//! Run ids, and finding a cell by one.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Record;

/// No letter that could be misread as a digit. Letters come first.
const ALPHABET: &[u8; 32] = b"abcdefghjkmnpqrstvwxyz0123456789";
const LETTERS: u64 = 22;
const PREFIX_CHARS: u32 = 9;

/// A run id is the manager's random prefix, then a count. So managers need not agree on anything.
pub(crate) struct RunIds {
    prefix: String,
    issued: AtomicU64,
    records: Mutex<HashMap<String, Weak<Record>>>,
}

impl RunIds {
    pub fn new() -> Self {
        // The standard hasher is keyed from the system's randomness.
        let random = RandomState::new().hash_one(std::process::id());
        // A letter leads, so that no client takes an id for a number.
        let places = (1..PREFIX_CHARS).map(|place| (random >> (5 * place + 16)) % 32);
        let digits = [(random & 0xFFFF) % LETTERS].into_iter().chain(places);
        let prefix = digits
            .map(|digit| char::from(ALPHABET[digit as usize]))
            .collect();
        Self {
            prefix,
            issued: AtomicU64::new(0),
            records: Mutex::default(),
        }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The next id, with its count.
    pub fn issue(&self) -> (String, u64) {
        let count = self.issued.fetch_add(1, Ordering::Relaxed) + 1;
        (format!("{}{count}", self.prefix), count)
    }

    pub fn find(&self, run_id: &str) -> Option<Arc<Record>> {
        self.records.lock().get(run_id)?.upgrade()
    }

    pub(super) fn records(&self) -> Vec<Arc<Record>> {
        let records = self.records.lock();
        records.values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn enrol(&self, record: &Arc<Record>) {
        self.records
            .lock()
            .insert(record.run_id.clone(), Arc::downgrade(record));
    }

    pub(super) fn forget(&self, run_id: &str) {
        self.records.lock().remove(run_id);
    }
}
