//! Puts a cell into words.

pub mod displays;
pub mod draft;
pub mod spelling;
