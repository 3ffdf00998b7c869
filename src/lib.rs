//! Sandboxed Python, JavaScript and bash kernels whose cells keep their variables, detach when they are
//! slow, and can always be stopped.
//!
//! A [`Manager`] holds [`Session`]s, each with at most one kernel of each language. Running code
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
    CellError, Display, InterruptHandle, JsonText, KernelState, Language, ToolInfo, Usage,
    Variable, Verdict,
};
pub use cellkeep_manager::{
    Activity, Cause, Cell, CellHandle, CellState, Change, ChangeKind, Closed, CopyFiles, Error,
    ErrorKind, Event, EventKind, FileEntry, FileKind, FilePiece, Forked, Info, KernelInfo, Manager,
    NetworkMax, Notice, NoticeQuery, Nudge, OnClose, OnTimeout, OutputPage, Packages, PendingRun,
    Recovery, Restored, Result, Run, Sandbox, SaveReport, SavedVariable, Session, SessionFiles,
    SessionInfo, SessionUsage, Settings, SkippedVariable, Staged, Status, StatusItem, Streams,
    Subscription, Synced, Tool, ToolCall, ToolCallRecord, Truncated, Unapplied, Undone,
    WorkspaceMode,
};
pub use cellkeep_sandbox::Level as SandboxLevel;

/// What a language of your own implements, for [`Builder::launcher`].
///
/// Its cells then queue, detach, stop and yield notices as all others do. Confining them is the
/// launcher's job.
///
/// ```no_run
#[doc = include_str!("../examples/own_language.rs")]
/// ```
pub mod kernel {
    pub use cellkeep_kernel::{
        BoxFuture, CellRequest, CellSink, Ending, InterruptResolver, Kernel, KernelSpec,
        LaunchError, Launcher, Outcome, Turn,
    };
}
