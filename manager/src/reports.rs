//! The other things that a manager reports. Each serialises as the protocol has it.

use std::path::PathBuf;
use std::time::Duration;

use cellkeep_kernel::Language;
use cellkeep_sandbox::Level;
use serde::{Deserialize, Serialize};

use crate::{Cell, Settings};

/// The news that a detached cell has settled. It stays readable until it is acknowledged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Notice {
    /// Rises across the manager in order of release.
    pub seq: u64,
    /// The cell's id.
    pub cell_id: String,
    /// The notice as text for a model.
    pub content: String,
    /// The settled cell.
    pub cell: Cell,
}

/// Which unacknowledged notices to read. The default is all of them, without waiting.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct NoticeQuery {
    pub(crate) after: u64,
    pub(crate) limit: Option<usize>,
    pub(crate) wait: Duration,
}

impl NoticeQuery {
    /// Only those with a higher `seq`.
    pub fn after(self, seq: u64) -> Self {
        Self { after: seq, ..self }
    }

    /// At most this many, lowest `seq` first.
    pub fn limit(self, limit: usize) -> Self {
        Self {
            limit: Some(limit),
            ..self
        }
    }

    /// If there is none, wait this long for one.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }
}

/// The wake-source state. Its two counts are never both 0 while a notice is owed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// Always `cellkeep`.
    pub source: String,
    /// Detached cells whose notices are not readable yet.
    pub active_count: usize,
    /// Readable notices that are not acknowledged.
    pub pending_notices: usize,
    /// The active cells, in order of detaching.
    pub items: Vec<StatusItem>,
}

/// A detached cell that still owes its notice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StatusItem {
    /// The cell's id.
    pub id: String,
    /// The cell's run id.
    pub run_id: String,
    /// Its session's name.
    pub session: String,
    /// Its summary, else its id.
    pub description: String,
    /// The language of its code.
    pub language: Language,
    /// Its acceptance, in milliseconds since the Unix epoch.
    pub started_at_ms: u64,
}

/// An open session.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its name.
    pub session: String,
    /// Its cells that have not settled.
    pub live_cells: usize,
    /// The settings in force.
    pub settings: Settings,
    /// What its kernels cost together. This and the fields below come only from
    /// [`sessions_with_usage`](crate::Manager::sessions_with_usage).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<SessionUsage>,
    /// How long it has had no live cell; 0 while it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<u64>,
    /// The kernels that it has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<KernelInfo>>,
}

/// What a session's kernels cost, with all that their cells started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionUsage {
    /// Processor time since the kernels started.
    pub cpu_ms: u64,
    /// Memory in use now.
    pub memory_bytes: u64,
    /// The Python kernel and the processes that its cells started. JavaScript has none.
    pub processes: usize,
}

/// One of a session's kernels.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The language of its cells.
    pub language: Language,
    /// Its process on the manager's host. A JavaScript kernel runs inside the manager, and has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

/// What a manager is and has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Info {
    /// cellkeep's version.
    pub version: String,
    /// The protocol's version.
    pub schema_version: String,
    /// The manager's process.
    pub pid: u32,
    /// The level in force by default; `None` if the host cannot give the one asked for.
    pub sandbox: Option<Level>,
    /// The languages whose kernels can start with the default settings.
    pub languages: Vec<Language>,
    /// The state folder.
    pub state_dir: PathBuf,
    /// The cap on every hard limit, in seconds.
    pub hard_limit_max: f64,
}

/// What a restore did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restored {
    /// What the copies lack, such as child processes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// What an undo did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Undone {
    /// The cell that was taken back.
    pub cell_id: String,
    /// What did not come back, such as child processes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Undone {
    /// As text for a model or a person.
    pub fn describe(&self) -> String {
        let id = &self.cell_id;
        let done = format!("The variables are as before cell {id}. What it did to files stands.");
        match &self.note {
            Some(note) => format!("{done} {note}"),
            None => done,
        }
    }
}
