//! One cell, from acceptance to its notice.
//!
//! `machine` holds the lifecycle rules, `record` applies them and shows the result, and `driver`
//! is the cell's task, which feeds them the `clock` and the kernel's answers. They know the
//! cell's session only as a [`Host`].

mod clock;
mod display_budget;
mod driver;
mod host;
mod ids;
mod kernel_slot;
mod loading;
mod looks;
mod machine;
mod notices;
mod question;
mod quiet;
mod record;
mod services;
mod sink;

pub(crate) use clock::Limits;
pub(crate) use driver::{Job, drive};
pub(crate) use host::Host;
pub(crate) use ids::RunIds;
pub(crate) use kernel_slot::{Copying, KernelSlot, Step};
pub(crate) use loading::Reservation;
pub(crate) use looks::LOOK_PATIENCE;
pub(crate) use machine::Input;
pub(crate) use notices::{NoticePublisher, Notices, wake_status};
pub use question::InstallApprover;
pub(crate) use record::{Record, Reply};
pub(crate) use services::Services;
pub use services::{Aliases, Launchers};
