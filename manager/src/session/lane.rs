//! A session's kernel of one language: started on demand, and replaced when it is lost.

use std::sync::Arc;

use cellkeep_kernel::{KILL_PATIENCE, Kernel, Language};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::SessionCore;
use crate::{Error, Result};

/// Only the cell whose turn it is starts or discards the kernel.
pub(crate) struct Lane {
    language: Language,
    kernel: Mutex<Option<Box<dyn Kernel>>>,
    identity: Mutex<Identity>,
    /// Discarded kernels that are still shutting down.
    ending: TaskTracker,
}

struct Identity {
    /// Of the kernel that lives, or that the next cell starts.
    generation: Option<u64>,
    /// A loss that no cell has reported yet.
    replaced: Option<String>,
}

impl Lane {
    pub(super) fn new(language: Language, replaced: Option<String>) -> Self {
        let ending = TaskTracker::new();
        // A closed tracker still takes tasks; `wait` returns whenever it is empty.
        ending.close();
        Self {
            language,
            kernel: Mutex::new(None),
            identity: Mutex::new(Identity {
                generation: None,
                replaced,
            }),
            ending,
        }
    }

    pub fn with_kernel<R>(&self, use_it: impl FnOnce(&mut dyn Kernel) -> R) -> Option<R> {
        self.kernel
            .lock()
            .as_mut()
            .map(|kernel| use_it(kernel.as_mut()))
    }

    /// The generation of the kernel that the next code runs in, and any loss to report with it.
    pub fn identify(&self, session: &SessionCore) -> (u64, Option<String>) {
        let mut identity = self.identity.lock();
        let next = || {
            session
                .history
                .next_generation(&session.name, self.language)
        };
        (
            *identity.generation.get_or_insert_with(next),
            identity.replaced.take(),
        )
    }

    /// Whether closing the session now is a loss that a later cell should hear of.
    pub(super) fn has_state(&self) -> bool {
        self.kernel.lock().is_some() || self.identity.lock().replaced.is_some()
    }

    /// Makes sure that there is a kernel, and says whether it is new.
    pub async fn start(&self, session: &Arc<SessionCore>) -> Result<bool> {
        if self.kernel.lock().is_some() {
            return Ok(false);
        }
        // The old kernel's ports and locks are free before the new one runs anything.
        self.ending.wait().await;
        let services = &session.services;
        let spec =
            session
                .settings
                .kernel_spec(self.language, &session.scratch, &services.hidden)?;
        let launched = services.launcher(self.language)?.launch(spec).await;
        *self.kernel.lock() = Some(launched.map_err(|refusal| Error::unavailable(refusal.0))?);
        tracing::debug!(session = ?session.name, language = %self.language, "kernel started");
        Ok(true)
    }

    /// Ends the kernel in the background. The next cell gets a fresh one.
    pub fn discard(&self, session: &SessionCore) {
        self.identity.lock().generation = None;
        let Some(kernel) = self.kernel.lock().take() else {
            return;
        };
        let ended = async { tokio::time::timeout(KILL_PATIENCE, kernel.shutdown()).await };
        self.ending.spawn_on(ended, &session.services.runtime);
    }

    pub(super) async fn ended(&self) {
        self.ending.wait().await;
    }
}
