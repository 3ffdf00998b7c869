//! Internal to cellkeep, with no stable interface: sessions and the cell lifecycle.
//!
//! `api` holds the handles that callers use. Behind them, `registry` keeps the sessions, `session`
//! keeps each kernel's queue, and `cell` drives one cell from acceptance to its notice. Each knows
//! nothing of those before it. Below them lie `store`, `stage`, `settings`, `output` and `view`.

mod api;
mod cell;
mod deep_json;
mod egress_log;
pub mod end_log;
mod error;
mod events;
mod folders;
pub mod limits;
mod notice_text;
mod output;
mod persisted;
mod registry;
mod remove_tree;
mod reports;
mod run;
mod save_report;
mod screen;
mod session;
mod settings;
mod stage;
mod store;
mod tools;
mod view;
mod wording;

pub use api::{
    CellHandle, FileEntry, FileKind, FilePiece, Forked, Manager, PendingRun, Session, SessionFiles,
    Staged, start,
};
pub use cell::{Aliases, InstallApprover, Launchers};
pub use deep_json::parse_deep;
pub use error::{Error, ErrorKind, Result};
pub use events::{Event, EventKind, Subscription};
pub use notice_text::short_notice;
pub use output::OutputPage;
pub use registry::Setup;
pub use reports::{
    Info, KernelInfo, Notice, NoticeQuery, Restored, SessionInfo, SessionUsage, Status, StatusItem,
    Undone,
};
pub use run::Run;
pub use save_report::{SaveReport, SavedVariable, SkippedVariable};
pub use screen::screen;
pub use settings::{
    CopyFiles, FIELDS, Field, FieldKind, NetworkMax, OnTimeout, Packages, Sandbox, Settings,
    Streams, WorkspaceMode, variable_for,
};
pub use stage::{Change, ChangeKind, Closed, OnClose, Recovery, Synced, Unapplied, recoveries};
pub use store::{LOSSES_FILE, unwritten_seq};
pub use tools::{Tool, ToolCall};
pub use view::{Activity, Cause, Cell, CellState, Nudge, ToolCallRecord, Truncated, render};
pub use wording::{clip, quote};
