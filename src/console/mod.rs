//! The process's standard streams, and what is safe to write on them.

pub mod colour;
mod failure;
pub mod log_queue;
mod printer;
pub mod stdio;
pub mod terminal;

pub use failure::Failure;
pub use printer::{Printer, lines, print, remark, until_interrupted};
