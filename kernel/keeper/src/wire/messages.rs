//! The messages. Cells are numbered from 1, in the order in which a kernel is given them.

use std::path::PathBuf;

use cellkeep_sandbox::kin::Parting;
use cellkeep_sandbox::{Level, Outline, Plan};
use serde::{Deserialize, Serialize};

/// One packet to the starter or to a zygote.
///
/// It names nothing of a session, since what a zygote reads stays in the memory of later kernels.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToStarter {
    /// Become a zygote. The program's three files come with it.
    Zygote {
        program: PathBuf,
        cache: PathBuf,
        /// Whether to run it from a read-only mount, as `strict` kernels need.
        read_only: bool,
    },
    /// Fork a keeper. The keeper's socket, the kernel's socket and the output pipe come with it,
    /// and for a cold start the program's files too.
    Keeper(Outline),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToKeeper {
    Start {
        plan: Box<Plan>,
        executable: PathBuf,
        /// How many descriptors come with it: those of `own_files::for_keeper`, or none.
        files: usize,
    },
    /// Cells are running: look at memory and processes often.
    Watch,
    /// Signal the cell and the processes that it started. Answered by `Interrupted`.
    Interrupt {
        cell: u64,
    },
    /// Wake the cell in case it fell asleep just as the signal came.
    Nudge {
        cell: u64,
        kill_children: bool,
    },
    /// Kill the processes that the cell started. Answered by `Swept`.
    Sweep {
        cell: u64,
    },
    /// Kill all but the checkpoint. Answered by `Died`.
    Kill,
    /// `Kill`, unless this interrupted cell has not started, which `NotStarted` then says.
    KillCell {
        cell: u64,
    },
    /// After `Died`, make the checkpoint the kernel.
    Promote,
    /// Have the kernel's interpreter send `Stack`.
    AskStack,
    /// Have a signal handler write the stack, which needs no help from the interpreter.
    DumpStack,
    Usage,
    /// Make a TCP socket in the kernel's network. Answered by `Socket`.
    Socket,
    /// Kill the processes that cells up to this one left behind. Answered by `Cleared`.
    Clear {
        cell: u64,
    },
    /// Copy a checkpoint that is from this cell or later. The copy's sockets, to the keeper and to
    /// the kernel, and its two pipes come with it. The answer, `Copied`, comes on the first.
    Copy {
        after: u64,
    },
    /// Make a sleeping copy a kernel.
    Wake {
        /// As in `Start`, if it is to have other files than its original.
        files: usize,
        /// Whether it goes to another session than its original's.
        is_apart: bool,
        has_rollback: bool,
        gateway_port: Option<u16>,
    },
}

/// One packet from the keeper to a checkpoint.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The descriptors that `parked::COPYS_OWN` lists come with it, and then the copy's shared page.
    Copy { after: u64 },
    /// The namespaces to join come with it.
    Wake(Waking),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Waking {
    /// `None` for a copy that stays in its original's session.
    pub parting: Option<Parting>,
    /// Whether its paths now lead to other files.
    pub has_moved: bool,
    pub has_rollback: bool,
}

/// A new copy's one packet to the keeper: what it will lack, or why it could not be made.
pub type Birth = Result<Vec<String>, String>;

#[derive(Debug, Serialize, Deserialize)]
pub enum FromKeeper {
    Refused(String),
    /// The keeper's own pidfd comes with it, before any kernel exists.
    Handle,
    /// The gateway's port in the kernel's own network comes with it.
    Listener,
    Socket {
        is_attached: bool,
    },
    Interrupted {
        /// The cell had ended by itself, so its kernel may have given up its checkpoint.
        was_late: bool,
    },
    NotStarted,
    Swept {
        clean: bool,
    },
    CheckpointDropped,
    /// The kernel's children went over this limit, and the kernel itself was spared.
    ChildrenKilled(DeathCause),
    /// Writes to files fail until there is room again, for this reason.
    WritesStopped(String),
    /// The kernel is gone, and so is every other process but the checkpoint.
    Died(Death),
    Dump(String),
    Usage {
        cpu_ms: u64,
        memory_bytes: u64,
        processes: usize,
        /// The kernel's id in the keeper's namespace.
        kernel: Option<i32>,
    },
    /// How many processes were killed, or why some still run.
    Cleared(Result<usize, String>),
    /// The copy sleeps as its original was after this cell.
    Copied {
        after: u64,
        /// Untrusted.
        sentences: Vec<String>,
        /// The command lines of the original's child processes.
        processes: Vec<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Death {
    pub cause: DeathCause,
    /// The last cell whose code started.
    pub started: u64,
    /// If a checkpoint lives, the cell after which it was taken.
    pub checkpoint_after: Option<u64>,
    /// The command lines of the processes that were older than that cell.
    pub older_processes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeathCause {
    Exit(i32),
    Signal(i32),
    /// The manager asked for it.
    Killed,
    MemoryLimit,
    ProcessLimit,
    /// Its files went on growing after its writes had been stopped.
    StorageLimit,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToKernel {
    /// Where streams are split, the pipe for standard error comes with it.
    Setup(Box<Setup>),
    /// With `stdin`, the end of a pipe comes with it.
    Run {
        cell: u64,
        run_id: String,
        code: String,
        stdin: bool,
        /// The contract's `Bindings`, as JSON.
        bindings: Option<String>,
    },
    /// Answered by `Variables`.
    Variables,
    Answer {
        id: u64,
        answer: Answer,
    },
    /// End the tasks, timers and threads of a stopped cell. Answered by `Unwound`.
    Unwind,
    /// The stop is over, so the checkpoint may be replaced.
    Resume,
    /// Run exit handlers, flush files and leave.
    Exit,
    /// Only flush files and leave, since exit handlers could remove what its copies still use.
    Leave,
    /// Bring the checkpoint up to date, even with rollback off. Answered by `Checkpointed`.
    Checkpoint,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub executable: PathBuf,
    pub venv: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    pub workspace: PathBuf,
    pub scratch: PathBuf,
    pub level: Level,
    pub network: bool,
    pub memory_mb: u64,
    pub max_processes: u32,
    pub parallel_width: u32,
    /// `None` turns checkpoints off.
    pub rollback_max_mb: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Json(String),
    Error(String),
    Stopped,
}

/// Untrusted: a cell can write any of these.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromKernel {
    Ready,
    NoCheckpoint(String),
    /// The error says why there is none.
    Checkpointed(Result<(), String>),
    Display {
        mime_type: String,
        data: String,
        text: Option<String>,
    },
    Phase(String),
    /// The path of a source file that it had to compile.
    Compiled(String),
    ListTools {
        id: u64,
    },
    CallTool {
        id: u64,
        name: String,
        arguments: String,
    },
    /// The caller no longer waits for this answer.
    Abandon {
        id: u64,
    },
    Stack(String),
    /// A list of the contract's `Variable`, or a text that says why there is none, as JSON.
    Variables(String),
    /// The running cell's result as JSON, or why it is none.
    Data {
        json: Result<String, String>,
        is_finished: bool,
    },
    Done {
        cell: u64,
        value: Option<String>,
        /// Name, message and traceback.
        error: Option<(String, String, String)>,
        exit_code: Option<i32>,
    },
    Unwound {
        cell: u64,
        clean: bool,
    },
    /// From a promoted checkpoint.
    Restored {
        /// On what did not come back.
        sentences: Vec<String>,
        /// The command lines of children that may have ended before the keeper could list them.
        children: Vec<String>,
    },
}

/// Why a copy is refused that was killed before it had its own ward. Another try may succeed.
pub const COPY_DIED: &str = "its copy died";

/// The exit status of a kernel that can no longer use its socket.
pub const CUT_OFF_STATUS: i32 = 213;
/// That of one which makes way for its checkpoint, because a cell has filled its heap.
pub const EXHAUSTED_STATUS: i32 = 214;
