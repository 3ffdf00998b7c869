//! Sandboxed Python and JavaScript kernels whose cells keep their variables, detach when they are
//! slow, and can always be stopped.
//!
//! A [`Manager`] holds [`Session`]s, each with at most one kernel of either language. Running code
//! gives a [`Cell`]. A slow cell detaches; it can then be peeked at, waited for or stopped through
//! its [`CellHandle`], and it yields one [`Notice`] once its [`KernelState`] is known.
//!
//! ```no_run
#![doc = include_str!("../examples/detach_and_stop.rs")]
//! ```
//!
//! Only what this package exports is stable. It needs a tokio runtime with I/O and time enabled.

#![warn(missing_docs)]

mod builder;

pub use builder::Builder;
pub use cellkeep_kernel::{
    CellError, Display, InterruptHandle, KernelState, Language, ToolInfo, Usage, Verdict,
};
pub use cellkeep_manager::{
    Cause, Cell, CellHandle, CellState, Error, ErrorKind, Event, EventKind, Info, KernelInfo,
    Manager, Notice, NoticeQuery, OnTimeout, OutputPage, PendingRun, Result, Run, Sandbox, Session,
    SessionInfo, SessionUsage, Settings, Status, StatusItem, Subscription, Tool, ToolCall,
    ToolCallRecord, Truncated,
};
pub use cellkeep_sandbox::Level as SandboxLevel;
