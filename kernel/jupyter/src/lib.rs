//! Internal to cellkeep, with no stable interface: any installed Jupyter kernel.
//!
//! This crate finds kernelspecs and starts the embedded program of `guest/`. That runs the Jupyter
//! kernel and speaks its protocol, both inside the sandbox.

mod kernelspec;
mod launcher;
mod needs;
mod search;
#[path = "../guest/src/start.rs"]
mod start;

pub use launcher::JupyterLauncher;
pub use search::{Installed, installed};
