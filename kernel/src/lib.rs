//! Internal to cellkeep, with no stable interface: what a kernel is to the manager.
//!
//! The manager starts a [`Kernel`] through a [`Launcher`] and gives it one cell at a time. What a
//! cell produces while it runs goes to its [`CellSink`]; how it ended comes back as an [`Outcome`].

#[cfg(feature = "async")]
mod contract;
mod data;
mod display;
#[cfg(feature = "async")]
mod gateway;
#[cfg(feature = "async")]
mod interrupt;
mod json;
mod language;
mod level;
pub mod limits;
mod policy;
mod results;

#[cfg(feature = "async")]
pub use contract::{
    CellRequest, CellSink, Census, Copied, Installs, Kernel, KernelSpec, LaunchError, Launcher,
    MachineSpec, ToolInfo, Turn, Usage,
};
pub use data::{Bindings, Data, Variable};
pub use display::{Display, are_displays_kept_as_text, keep_displays_as_text};
#[cfg(feature = "async")]
pub use futures::future::BoxFuture;
#[cfg(feature = "async")]
pub use gateway::{Body, Gateway, GatewayUser};
#[cfg(feature = "async")]
pub use interrupt::{InterruptHandle, InterruptResolver, KILL_PATIENCE};
pub use json::JsonText;
pub use language::Language;
pub use level::Level;
pub use policy::{OwnFiles, Policy};
pub use results::{CellError, Ending, KernelState, Outcome, Verdict};
