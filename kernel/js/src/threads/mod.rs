//! The threads that cells run on, and how other threads reach them.

mod bursts;
pub(crate) mod cell_control;
pub(crate) mod cpu_clock;
pub(crate) mod pool;
pub(crate) mod time_slices;
