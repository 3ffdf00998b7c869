//! A cell as callers see it: as data, and in words.

mod cell;
mod nudge;
pub mod render;

pub(crate) use cell::display_bytes;
pub use cell::{Cause, Cell, CellState, ToolCallRecord, Truncated};
pub use nudge::{Activity, Nudge};
