//! The JSON in the store's rows, in formats 1 and 2.
//!
//! It is declared apart from the protocol's, so that either can change alone. `records.jsonl`
//! pins it, with the small types that both share. A field may be added if it can be absent; any
//! other change needs a new format number and a migration.

use cellkeep_kernel::{CellError, Display, JsonText, KernelState, Language, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::output::HeadAndTail;
use crate::{Cause, Cell, CellState, Nudge, Settings, ToolCallRecord, Truncated};

/// A detached cell as it is stored. Stores of earlier releases hold this shape.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SavedCell {
    #[serde(with = "StoredCell")]
    pub cell: Cell,
    pub output: HeadAndTail,
    /// The notice's text, once the cell has settled.
    pub content: Option<String>,
}

/// How far a detached cell has come, for its notice if the daemon dies.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Progress {
    pub duration_ms: u64,
    pub output: HeadAndTail,
}

/// A field that is new in [`Cell`] does not compile until it is stored or skipped here.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Cell", rename_all = "camelCase")]
struct StoredCell {
    session: String,
    cell_id: String,
    run_id: String,
    #[serde(deserialize_with = "Language::deserialize_reported")]
    language: Language,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_line: Option<String>,
    state: CellState,
    started_at_ms: u64,
    duration_ms: u64,
    #[serde(default)]
    output: String,
    #[serde(default)]
    displays: Vec<Display>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<CellError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stderr: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "in_a_string")]
    json: Option<JsonText>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    json_error: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    finished: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated: Option<Truncated>,
    #[serde(skip_serializing_if = "Option::is_none")]
    late_output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_state: Option<KernelState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_retained: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interrupt_note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hard_limit_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_generation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_replaced: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    no_checkpoint: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    queued: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    scratch: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    notice_seq: Option<u64>,
    // These three are asked of a live kernel.
    #[serde(skip)]
    nudge: Option<Box<Nudge>>,
    #[serde(skip)]
    stack: Option<String>,
    #[serde(skip)]
    usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCallRecord>,
}

/// Inside a string, a result keeps its integers and adds nothing to a row's depth.
mod in_a_string {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::JsonText;

    pub fn serialize<S: Serializer>(json: &Option<JsonText>, writer: S) -> Result<S::Ok, S::Error> {
        json.as_ref().map(JsonText::as_str).serialize(writer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<JsonText>, D::Error> {
        JsonText::exact(&String::deserialize(reader)?)
            .map(Some)
            .map_err(de::Error::custom)
    }
}

/// The settings that a session's opener gave. They are kept by name, so a new setting needs nothing
/// here. One that is renamed must be translated in both directions.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredSettings(Map<String, Value>);

impl StoredSettings {
    /// `None` if a path is not UTF-8, and so has no JSON.
    pub fn new(settings: &Settings) -> Option<Self> {
        (serde_json::to_value(settings).and_then(serde_json::from_value)).ok()
    }

    /// An unknown name is an error: without that setting, the session might be less confined.
    pub fn read(self) -> crate::Result<Settings> {
        Settings::from_json(self.0)
    }
}
