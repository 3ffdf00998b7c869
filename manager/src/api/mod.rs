//! The handles that callers hold.

mod handle;
mod manager;
mod pending_run;
mod session;
mod sessions;

pub use handle::CellHandle;
pub use manager::{Manager, start};
pub use pending_run::PendingRun;
pub use session::Session;
