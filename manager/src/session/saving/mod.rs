//! Saves a session's variables by name, and loads them into fresh kernels.
//!
//! Each kernel writes and reads its own part, in a hidden cell (`cells`). `save` and `load` drive
//! that, `format` frames the parts, `places` moves the file, and `persist` does both by itself.

mod cells;
mod format;
mod load;
mod persist;
mod places;
mod save;

use std::sync::Arc;

use cellkeep_kernel::Language;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::SessionCore;
use crate::limits::{ID_BYTES, SAVES_AT_ONCE};
use crate::{Error, ErrorKind, Result, wording};

/// Stands for all the names of a kernel.
const ALL_NAMES: &str = "*";

/// What a save holds, and what it lacks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SaveReport {
    /// The variables that were written.
    pub saved: Vec<SavedVariable>,
    /// Those that were not.
    pub skipped: Vec<SkippedVariable>,
}

/// A variable in a save.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedVariable {
    /// Its kernel.
    #[serde(deserialize_with = "Language::deserialize_reported")]
    pub language: Language,
    /// As a cell writes it.
    pub name: String,
}

/// A variable that could not be saved or loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedVariable {
    /// The name of its kernel's language, which this manager may not have.
    pub language: String,
    /// As a cell writes it, or `*` for all of that kernel's.
    pub name: String,
    /// The reason, in words that a cell's code may have chosen.
    pub why: String,
}

impl SkippedVariable {
    fn new(language: &str, name: &str, why: &str) -> Self {
        Self {
            language: wording::one_line(language, 40),
            name: wording::cut(name.into(), ID_BYTES),
            why: wording::one_line(why, 500),
        }
    }
}

/// A session's saves and loads that callers wait for.
pub(super) struct Saves {
    permits: Arc<Semaphore>,
    changes: persist::Changes,
}

impl Default for Saves {
    fn default() -> Self {
        Self {
            permits: Arc::new(Semaphore::new(SAVES_AT_ONCE)),
            changes: persist::Changes::default(),
        }
    }
}

impl Saves {
    pub fn are_under_way(&self) -> bool {
        self.permits.available_permits() < SAVES_AT_ONCE
    }

    fn permit(&self) -> Result<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            Error::limit(format!(
                "{SAVES_AT_ONCE} saves of this session are under way. Wait for one of them first."
            ))
        })
    }
}

impl SessionCore {
    fn is_confined(&self) -> bool {
        self.settings.level().is_ok_and(|level| level.confines())
    }

    /// Does `work` whether or not its caller stays, and until the session closes.
    fn carry_out<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        permit: OwnedSemaphorePermit,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let session = self.clone();
        let task = async move {
            let done = session.closing.run_until_cancelled(work).await;
            // The session's idle time starts now.
            drop((session.hold_open(), permit));
            done
        };
        let task = self.drivers.spawn_on(task, &self.services.runtime);
        async {
            let closed = || Error::new(ErrorKind::UnknownSession, "The session closed meanwhile.");
            task.await.ok().flatten().ok_or_else(closed)?
        }
    }

    /// Does `work` on a thread that may wait for the disk. The session's folder lasts until it ends.
    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = self.clone();
        let task = (self.drivers).spawn_blocking_on(move || work(&session), &self.services.runtime);
        let failed = |error| Err(Error::unavailable(format!("Cannot use the save: {error}.")));
        task.await.unwrap_or_else(failed)
    }
}

/// The error's message, to stand inside a sentence.
fn clause(error: Error) -> String {
    error.message.trim_end_matches('.').to_owned()
}
