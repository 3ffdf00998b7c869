//! Internal to cellkeep, with no stable interface: what a kernel is to the manager.
//!
//! The manager starts a [`Kernel`] through a [`Launcher`] and gives it one cell at a time. What a
//! cell produces while it runs goes to its [`CellSink`]; how it ended comes back as an [`Outcome`].

mod contract;
mod display;
mod interrupt;
mod json;
pub mod limits;
mod results;

pub use contract::{
    CellRequest, CellSink, Census, Kernel, KernelSpec, LaunchError, Launcher, ToolInfo, Turn, Usage,
};
pub use display::{Display, are_displays_kept_as_text, keep_displays_as_text};
pub use futures::future::BoxFuture;
pub use interrupt::{InterruptHandle, InterruptResolver, KILL_PATIENCE};
pub use json::JsonText;
pub use results::{CellError, Ending, KernelState, Language, Outcome, Verdict};
