//! Internal to cellkeep, with no stable interface: the Python kernel.
//!
//! This crate is the manager's side. `guest/` holds the extension module and the starter, and
//! `runtime/` the Python that runs in a kernel; both are embedded.

mod bytecode;
mod dialect;
mod interpreter;
mod launcher;
mod layer;
mod program;

pub use interpreter::Interpreter;
pub use launcher::{PythonLauncher, python_needs};
