//! The news that a detached cell has gone quiet.

use serde::{Deserialize, Serialize};

/// Says that a detached cell has shown nothing for `quietAfter` or longer. It is no notice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Nudge {
    /// Since its last output, display or phase, or else since its turn.
    pub quiet_seconds: f64,
    /// What it was doing just before.
    pub activity: Activity,
    /// Where its code was, if its kernel can say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
}

/// What a quiet cell is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Activity {
    /// Its kernel, or a process of that, uses the processor.
    Computing,
    /// It has called a host tool that has not answered.
    Tool,
    /// It is idle, and its standard input is open.
    Input,
    /// It is idle for another reason.
    #[serde(other)]
    Waiting,
}

impl Nudge {
    /// As one line for a model or a person, without the stack.
    pub fn describe(&self, run_id: &str) -> String {
        let doing = match self.activity {
            Activity::Computing => "It is using the processor.",
            Activity::Tool => "It is waiting for a host tool.",
            Activity::Input => "It is not using the processor, and may be waiting for input.",
            Activity::Waiting => "It is not using the processor, so it sleeps or is blocked.",
        };
        format!(
            "Cell {run_id} has been quiet for {:.1} s. {doing}",
            self.quiet_seconds
        )
    }
}
