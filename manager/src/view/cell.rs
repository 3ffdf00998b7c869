//! A cell as callers see it.

use std::path::PathBuf;

use cellkeep_kernel::{CellError, Display, JsonText, KernelState, Language, Usage, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Nudge, render};
use crate::wording;

/// Where a cell stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum CellState {
    /// Its caller is waiting for it.
    Running,
    /// It goes on in the background, and will yield a notice.
    Detached,
    /// Its code ended.
    Completed,
    /// It raised, timed out, or lost its kernel.
    Failed,
    /// It was stopped.
    Cancelled,
}

impl CellState {
    /// Whether the state is final.
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Running | Self::Detached)
    }
}

/// Why a cell failed or was cancelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Cause {
    /// `timeout` or `foregroundLimit` passed, with [`OnTimeout::Error`](crate::OnTimeout::Error).
    Timeout,
    /// The code raised.
    Error,
    /// The kernel died, or did not start.
    Crash,
    /// The kernel ran out of memory.
    Memory,
    /// Somebody stopped it.
    Stop,
    /// The hard limit passed.
    HardLimit,
    /// Its session or manager closed.
    Shutdown,
}

/// A cell at one moment. It serialises as the protocol's `Cell`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cell {
    /// Its session's name.
    pub session: String,
    /// The caller's own id, else the run id.
    pub cell_id: String,
    /// Never reused, and enough to find the cell without its session.
    pub run_id: String,
    /// The language of its code.
    #[serde(deserialize_with = "Language::deserialize_reported")]
    pub language: Language,
    /// What it is for, in one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// The first line of its code, if it has no summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_line: Option<String>,
    /// A terminal state never changes.
    pub state: CellState,
    /// Its acceptance, in milliseconds since the Unix epoch.
    pub started_at_ms: u64,
    /// From its acceptance until now, or until its terminal state.
    pub duration_ms: u64,
    /// Standard output and error in write order, clipped as `truncated` says. Empty in lists.
    #[serde(default)]
    pub output: String,
    /// Rich output, in order. Empty in lists.
    #[serde(default)]
    pub displays: Vec<Display>,
    /// The last expression as the language prints it, unless that is `None` or `undefined`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The end of its standard error, in a session that splits its streams.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// Its result as data, if the run asked for that or the cell called `finish`.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "even_if_null"
    )]
    pub json: Option<JsonText>,
    /// Why it has no `json`, although it should.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_error: Option<String>,
    /// Whether it ended by calling `finish`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<CellError>,
    /// The status with which it exited, in a language whose cells have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Set when `output` is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncated: Option<Truncated>,
    /// What the kernel's threads and children wrote since the previous cell ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_output: Option<String>,
    /// Why it failed or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The reason that the first `stop` gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    /// What became of the variables. A cell is settled once this is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_state: Option<KernelState>,
    /// Whether variables survived, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_retained: Option<bool>,
    /// What was lost and what to redo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt_note: Option<String>,
    /// The hard limit, if that ended the cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hard_limit_seconds: Option<f64>,
    /// Of the kernel that it runs in; it rises whenever a kernel is replaced by an empty one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_generation: Option<u64>,
    /// Why earlier variables are gone, if no earlier cell reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_replaced: Option<String>,
    /// With rollback on, why it ran without a checkpoint, or left a kernel that cannot have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_checkpoint: Option<String>,
    /// Its latest nudge, until it shows something again or ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nudge: Option<Box<Nudge>>,
    /// Whether it has not had its turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
    /// Whether it runs in a throw-away copy of its kernel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scratch: bool,
    /// Its notice, once that is released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice_seq: Option<u64>,
    /// Where it is now, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    /// What its kernel costs now, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The last title that it gave `phase()`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// Its first thousand host tool calls, in the order in which they began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCallRecord>,
}

fn even_if_null<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<JsonText>, D::Error> {
    JsonText::deserialize(field).map(Some)
}

/// The size of output that was clipped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Truncated {
    /// Bytes of the whole output.
    pub total_bytes: u64,
    /// Lines of the whole output.
    pub total_lines: u64,
    /// Bytes that the spill file should hold and does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_bytes: Option<u64>,
    /// The spill file, which lasts as long as the cell is remembered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
}

/// One host tool call of a cell.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolCallRecord {
    /// The tool's name.
    pub name: String,
    /// Whether it has returned a result.
    pub ok: bool,
    /// How long it took.
    pub duration_ms: u64,
}

impl Cell {
    /// Whether it is terminal and its kernel's state is known.
    pub fn is_settled(&self) -> bool {
        self.kernel_state.is_some()
    }

    /// One sentence on where the cell stands, as its notice begins. The wording may change.
    pub fn headline(&self) -> String {
        render::headline(self)
    }

    /// What became of the variables, as its notice ends. The wording may change.
    pub fn verdict(&self) -> Option<String> {
        render::verdict(self)
    }

    /// False if it simply ended or raised, so that its verdict is no news.
    #[doc(hidden)]
    pub fn was_state_in_doubt(&self) -> bool {
        let has_run_its_course = matches!(self.cause, None | Some(Cause::Error));
        let is_kept = self.kernel_state == Some(KernelState::Kept);
        !(has_run_its_course && is_kept && self.interrupt_note.is_none())
    }

    pub(crate) fn take_verdict(&mut self, verdict: Verdict) {
        self.kernel_state = Some(verdict.state);
        // A cell that was stopped may have ended by itself too, a moment too late to count.
        if matches!(self.cause, None | Some(Cause::Error | Cause::Crash)) {
            self.exit_code = verdict.exit_code;
        }
        if let Some(data) = verdict.data.filter(|_| self.cause.is_none()) {
            self.finished = data.is_finished;
            match data.json {
                Ok(json) => self.json = Some(json),
                Err(why) => self.json_error = Some(wording::one_line(&why, 2000)),
            }
        }
        self.state_retained = verdict.state.retained();
        self.interrupt_note = verdict.note.map(|note| wording::one_line(&note, 2000));
    }

    /// Roughly its size in memory.
    pub(crate) fn weight(&self) -> usize {
        let error = self
            .error
            .as_ref()
            .map_or(0, |error| error.message.len() + error.traceback.len());
        512 + self.output.len()
            + self.value.as_ref().map_or(0, String::len)
            + error
            + self.stderr.as_ref().map_or(0, String::len)
            + self.display_weight()
    }

    pub(crate) fn drop_json(&mut self, why: &str) {
        if self.json.take().is_some() {
            self.json_error = Some(why.into());
        }
    }

    /// Its result as JSON can be as large as displays, and so shares their limits.
    pub(crate) fn display_weight(&self) -> usize {
        self.json.as_ref().map_or(0, |json| json.as_str().len())
            + self
                .displays
                .iter()
                .map(|display| json_weight(&display.data) + display.unparsed().map_or(0, str::len))
                .sum::<usize>()
    }
}

/// Parsed, JSON takes many times the room of its text.
fn json_weight(json: &Value) -> usize {
    size_of::<Value>()
        + match json {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(json_weight).sum(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, field)| 64 + name.len() + json_weight(field))
                .sum(),
            _ => 0,
        }
}

/// Its size as it is sent.
pub(crate) fn display_bytes(display: &Display) -> usize {
    display.mime_type.len()
        + display.text.as_ref().map_or(0, String::len)
        + match (display.unparsed(), &display.data) {
            (Some(json), _) => json.len(),
            (_, Value::String(text)) => text.len(),
            (_, data) => data.to_string().len(),
        }
}
