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

use tokio::sync::OwnedSemaphorePermit;

use super::SessionCore;
use crate::error::joined;
use crate::{Error, ErrorKind, Result};

/// Stands for all the names of a kernel.
const ALL_NAMES: &str = "*";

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
        self.fill_stage().await?;
        let session = self.clone();
        let task = (self.drivers).spawn_blocking_on(move || work(&session), &self.services.runtime);
        joined(task, "Cannot use the save").await
    }
}

/// The error's message, to stand inside a sentence.
fn clause(error: Error) -> String {
    error.message.trim_end_matches('.').to_owned()
}
