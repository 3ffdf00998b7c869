//! The kernels whose habits need to be known.

use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Implementation {
    /// It takes Ctrl-D for the end of input.
    IPython,
    /// It sends each value as a display, in several kinds of markup.
    R,
    /// Its output can come after the end of its cell.
    Deno,
    Other,
}

impl Implementation {
    pub fn of(kernel_info: &Value) -> Self {
        match kernel_info["implementation"].as_str() {
            Some("ipython") => Self::IPython,
            Some("IRkernel") => Self::R,
            Some("Deno kernel") => Self::Deno,
            _ => Self::Other,
        }
    }

    /// Until a cell's own code runs, a kernel may ignore an interrupt, and R dies of one.
    pub fn time_to_begin(self) -> Duration {
        Duration::from_millis(if self == Self::R { 500 } else { 100 })
    }

    pub fn end_of_input(self) -> &'static str {
        if self == Self::IPython { "\x04" } else { "" }
    }
}
