//! Keeps cells and copies waiting while a save is loaded for an empty slot.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(super) struct Loading {
    over: CancellationToken,
    has_succeeded: AtomicBool,
}

impl Loading {
    pub fn is_over(&self) -> bool {
        self.over.is_cancelled()
    }

    pub fn end(&self) {
        self.over.cancel();
    }

    /// Waits for the end, and says whether the slot then had what the save holds for it.
    pub async fn succeeds(&self) -> bool {
        self.over.cancelled().await;
        self.has_succeeded.load(SeqCst)
    }
}

/// The loader's side. Dropping it ends the load as failed, and so does a reset of the kernel.
pub(crate) struct Reservation(pub(super) Arc<Loading>);

impl Reservation {
    pub async fn unless_reset<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.over.run_until_cancelled(work).await
    }

    /// Ends it well: the slot has its kernel, or the save has none for it.
    pub fn fulfil(self) {
        self.0.has_succeeded.store(true, SeqCst);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.end();
    }
}
