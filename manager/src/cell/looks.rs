//! Questions to the kernel that is running a cell. None of them disturbs it.

use std::time::Duration;

use cellkeep_kernel::{BoxFuture, Kernel, Turn, Usage};
use tokio::time::timeout;

use super::Record;
use crate::wording;

/// The longest that a look at a cell waits for its kernel or for the store.
pub(crate) const LOOK_PATIENCE: Duration = Duration::from_secs(3);

impl Record {
    pub async fn stack(&self) -> Option<String> {
        let asked = self.ask(|kernel, turn| kernel.stack(turn))?;
        let stack = timeout(LOOK_PATIENCE, asked).await.ok()??;
        Some(wording::cut(stack, cellkeep_kernel::limits::TEXT_BYTES))
    }

    pub async fn usage(&self) -> Option<Usage> {
        let asked = self.ask(|kernel, _| kernel.usage())?;
        timeout(LOOK_PATIENCE, asked).await.ok()
    }

    /// `None` unless the kernel is running this cell.
    pub fn ask<T>(
        &self,
        question: impl FnOnce(&mut dyn Kernel, Turn) -> BoxFuture<'static, T>,
    ) -> Option<BoxFuture<'static, T>> {
        if !self.stage.borrow().code_started || self.is_settled() {
            return None;
        }
        (self.session()?.kernel_slot(self.language))
            .with_kernel(|kernel| question(kernel, self.turn))
    }
}
