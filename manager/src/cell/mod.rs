//! One cell, from acceptance to its notice.
//!
//! `machine` holds the lifecycle rules, `record` applies them and shows the result, and `driver`
//! is the cell's task, which feeds them the `clock` and the kernel's answers.

mod clock;
mod display_room;
mod driver;
mod ids;
mod machine;
mod record;
mod sink;

pub(crate) use clock::Limits;
pub(crate) use driver::{Job, drive};
pub(crate) use ids::RunIds;
pub(crate) use machine::Input;
pub(crate) use record::{Record, Reply};
