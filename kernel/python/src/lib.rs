//! Internal to cellkeep, with no stable interface: the Python kernel.
//!
//! This crate is the manager's side. `guest/` holds the keeper and the extension module, and
//! `runtime/` the Python that runs in a kernel; both are embedded.

mod driver;
mod handle;
mod interpreter;
mod launcher;
mod program;
mod starter;
mod wire;

pub use interpreter::{Interpreter, python_needs};
pub use launcher::PythonLauncher;
