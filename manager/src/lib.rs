//! Internal to cellkeep, with no stable interface: sessions and the cell lifecycle.
//!
//! `api` holds the handles that callers use. Behind them, `registry` keeps the sessions, `session`
//! keeps each kernel's queue, and `cell` drives one cell from acceptance to its notice.

mod api;
mod cell;
mod deep_json;
pub mod end_log;
mod error;
mod events;
mod folders;
pub mod limits;
mod notice_text;
mod outlet;
mod output;
mod registry;
mod remove_tree;
mod screen;
mod services;
mod session;
mod settings;
mod store;
mod tools;
mod view;
mod wording;

pub use api::{
    CellHandle, Info, KernelInfo, Manager, Notice, NoticeQuery, OutputPage, PendingRun, Run,
    Session, SessionInfo, SessionUsage, Status, StatusItem,
};
pub use deep_json::parse_deep;
pub use error::{Error, ErrorKind, Result};
pub use events::{Event, EventKind, Subscription};
pub use notice_text::short_notice;
pub use registry::{Setup, start};
pub use screen::screen;
pub use services::Launchers;
pub use settings::{FIELDS, Field, FieldKind, OnTimeout, Sandbox, Settings, variable_for};
pub use store::{LOSSES_FILE, unwritten_seq};
pub use tools::{Tool, ToolCall};
pub use view::{Cause, Cell, CellState, ToolCallRecord, Truncated, render};
pub use wording::{clip, quote};
