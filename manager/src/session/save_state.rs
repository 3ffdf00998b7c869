//! Which saves of a session are under way, and what `persist` has yet to save.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cellkeep_kernel::Language;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::SessionCore;
use crate::cell::Host;
use crate::limits::SAVES_AT_ONCE;
use crate::{Error, Result};

/// The permits are for the saves and loads that callers wait for.
pub(super) struct Saves {
    permits: Arc<Semaphore>,
    pub changes: Changes,
}

impl Default for Saves {
    fn default() -> Self {
        Self {
            permits: Arc::new(Semaphore::new(SAVES_AT_ONCE)),
            changes: Changes::default(),
        }
    }
}

impl Saves {
    pub fn are_under_way(&self) -> bool {
        self.permits.available_permits() < SAVES_AT_ONCE
    }

    pub fn permit(&self) -> Result<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            Error::limit(format!(
                "{SAVES_AT_ONCE} saves of this session are under way. Wait for one of them first."
            ))
        })
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Change {
    /// If the kernel is lost, its last save stays until a cell runs in the next.
    Variables,
    /// A restore has left the session without the kernel, so its save goes too.
    GivenUp,
}

#[derive(Default)]
pub(super) struct Changes {
    pub unsaved: Mutex<BTreeMap<Language, Change>>,
    pub noted: Notify,
    pub has_idled_out: AtomicBool,
}

pub(super) fn can_be_saved(language: Language) -> bool {
    [Language::Python, Language::JavaScript, Language::Bash].contains(&language)
}

impl SessionCore {
    /// Says that a kernel's variables may have changed.
    pub(crate) fn note_change(&self, language: Language) {
        self.note(language, Change::Variables);
    }

    /// Says that an undo or a restore has put a copy, or nothing, in a kernel's place.
    pub(crate) fn note_exchange(&self, language: Language) {
        match self.kernel_slot(language).is_taken() {
            true => self.note(language, Change::Variables),
            false => self.note(language, Change::GivenUp),
        }
    }

    fn note(&self, language: Language, change: Change) {
        if self.settings.persist && can_be_saved(language) {
            let changes = &self.saves.changes;
            let mut unsaved = changes.unsaved.lock();
            let noted = unsaved.entry(language).or_insert(change);
            *noted = change.max(*noted);
            changes.noted.notify_one();
        }
    }

    /// Says that the session is about to close, and may well open again.
    pub(crate) fn note_idle_close(&self) {
        (self.saves.changes.has_idled_out).store(true, Ordering::Relaxed);
    }
}
