//! Internal to cellkeep, with no stable interface: held notices, acknowledgement and wake-source
//! state. It knows nothing of kernels.
//!
//! Work that will owe a notice takes a [`Hold`] on the [`NoticeQueue`]. Releasing the hold numbers the
//! notice, lets the [`Publisher`] store it, and then moves it from active to pending in one step.

mod hold;
mod index;
mod queue;

pub use hold::{Hold, Publication};
pub use index::NoticeIndex;
pub use queue::{NoticeQueue, Publisher, Query};
