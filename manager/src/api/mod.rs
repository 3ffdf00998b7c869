//! What callers hold and what they get back.

mod handle;
mod manager;
mod reports;
mod run;
mod session;
mod sessions;

pub use handle::CellHandle;
pub use manager::Manager;
pub use reports::{
    Info, KernelInfo, Notice, NoticeQuery, OutputPage, SessionInfo, SessionUsage, Status,
    StatusItem,
};
pub use run::{PendingRun, Run};
pub use session::Session;
