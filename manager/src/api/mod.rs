//! The handles that callers hold.

mod copies;
mod files;
mod handle;
mod manager;
mod pending_run;
mod saving;
mod session;
mod sessions;
mod workspace;

pub use copies::Forked;
pub use files::{FileEntry, FileKind, FilePiece, SessionFiles};
pub use handle::CellHandle;
pub use manager::{Manager, start};
pub use pending_run::PendingRun;
pub use session::Session;
pub use workspace::Staged;
