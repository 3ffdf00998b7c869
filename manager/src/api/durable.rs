//! Tells the daemon's manager from a private one.

use crate::Manager;

impl Manager {
    /// Whether it keeps detached cells and notices in a store.
    #[doc(hidden)]
    pub fn is_durable(&self) -> bool {
        self.registry().around.services.store.is_some()
    }
}
