//! How to start a Jupyter kernel. The launcher compiles this file too.

use serde::{Deserialize, Serialize};

/// The variable of the guest's settings that holds a [`Start`], as JSON.
pub const VARIABLE: &str = "CELLKEEP_JUPYTER";

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub name: String,
    /// For its sockets, within the temporary folder, which a session shares with its forks.
    pub folder: String,
    /// They follow the program's name, and `{connection_file}` is still to be filled in.
    pub arguments: Vec<String>,
    pub interrupts_by_message: bool,
}
