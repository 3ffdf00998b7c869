//! A session's kernel of one language: started on demand, and replaced when it is lost.

use std::sync::Arc;

use cellkeep_kernel::{KILL_PATIENCE, Kernel, Language};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use super::Host;
use crate::Result;

/// Only the cell whose turn it is starts or discards the kernel.
pub(crate) struct KernelSlot {
    language: Language,
    kernel: Mutex<Option<Box<dyn Kernel>>>,
    identity: Mutex<Identity>,
    /// Discarded kernels that are still shutting down.
    ending: TaskTracker,
    runtime: Handle,
}

struct Identity {
    /// Of the kernel that lives, or that the next cell starts.
    generation: Option<u64>,
    /// A loss that no cell has reported yet.
    replaced: Option<String>,
}

impl KernelSlot {
    pub fn new(language: Language, replaced: Option<String>, runtime: Handle) -> Self {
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
            runtime,
        }
    }

    pub fn with_kernel<R>(&self, use_it: impl FnOnce(&mut dyn Kernel) -> R) -> Option<R> {
        self.kernel
            .lock()
            .as_mut()
            .map(|kernel| use_it(kernel.as_mut()))
    }

    /// The generation of the kernel that the next code runs in, and any loss to report with it.
    pub fn identify(&self, session: &Arc<dyn Host>) -> (u64, Option<String>) {
        let mut identity = self.identity.lock();
        let next = || session.next_generation(self.language);
        (
            *identity.generation.get_or_insert_with(next),
            identity.replaced.take(),
        )
    }

    /// Whether closing the session now is a loss that a later cell should hear of.
    pub fn has_state(&self) -> bool {
        self.kernel.lock().is_some() || self.identity.lock().replaced.is_some()
    }

    /// Makes sure that there is a kernel, and says whether it is new.
    pub async fn start(&self, session: &Arc<dyn Host>) -> Result<bool> {
        if self.kernel.lock().is_some() {
            return Ok(false);
        }
        // The old kernel's ports and locks are free before the new one runs anything.
        self.ending.wait().await;
        let kernel = session.launch(self.language).await?;
        *self.kernel.lock() = Some(kernel);
        Ok(true)
    }

    /// Ends the kernel in the background. The next cell gets a fresh one.
    pub fn discard(&self) {
        self.identity.lock().generation = None;
        let Some(kernel) = self.kernel.lock().take() else {
            return;
        };
        let ended = async { tokio::time::timeout(KILL_PATIENCE, kernel.shutdown()).await };
        self.ending.spawn_on(ended, &self.runtime);
    }

    pub async fn ended(&self) {
        self.ending.wait().await;
    }
}
