//! The calls between the manager and a kernel.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Bindings, Display, Gateway, InterruptHandle, JsonText, Language, Outcome, Policy, Variable,
};

/// Starts kernels of one language.
pub trait Launcher: Send + Sync {
    /// Dropping the future abandons the start and leaves nothing behind.
    fn launch(&self, spec: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>>;

    /// Says what `launch` would start, or why it could not, without running anything a cell wrote.
    fn check(&self, spec: &KernelSpec) -> Result<String, LaunchError>;

    /// Ends the launcher's own work, within seconds. A manager that shuts down awaits this last.
    fn finish(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

impl std::fmt::Debug for dyn Launcher {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Launcher")
    }
}

/// Why a kernel could not start: the cause, then the remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct LaunchError(pub String);

/// A session's settings, as far as a kernel needs them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KernelSpec {
    #[doc(hidden)]
    pub policy: Policy,
    /// The `python` setting; without it the interpreter is looked for.
    pub python: Option<PathBuf>,
    pub rollback: bool,
    pub rollback_max_mb: u64,
    /// `None` leaves the grace to the kernel.
    pub interrupt_grace: Option<Duration>,
    pub parallel_width: u32,
    /// Whether standard error goes to [`CellSink::error_output`], at the cost of its order.
    pub splits_streams: bool,
    #[doc(hidden)]
    pub gateway: Option<Arc<dyn Gateway>>,
    #[doc(hidden)]
    pub installs: Installs,
    /// Tells sessions apart. A copy that wakes in another home is shut off from its relatives.
    #[doc(hidden)]
    pub home: u64,
    #[doc(hidden)]
    pub machine: MachineSpec,
}

/// The settings of a virtual machine, for a level that has one.
#[derive(Debug, Clone, Default)]
pub struct MachineSpec {
    /// The Linux image; without it one is looked for.
    pub linux: Option<PathBuf>,
    pub is_emulated: bool,
}

/// What becomes of `pip install` and its like in a kernel.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Installs {
    /// Installers work as they would outside.
    Unmanaged,
    /// Packages go into the session's layer.
    Layered,
    /// The text gives the cause, then the remedy.
    Refused(String),
}

impl KernelSpec {
    /// One with no checkpoints and no interpreter named, for the caller to fill in.
    #[doc(hidden)]
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            python: None,
            rollback: false,
            rollback_max_mb: 0,
            interrupt_grace: None,
            parallel_width: 1,
            splits_streams: false,
            gateway: None,
            installs: Installs::Unmanaged,
            home: 0,
            machine: MachineSpec::default(),
        }
    }

    /// The folder in which cells start.
    pub fn workspace(&self) -> &Path {
        &self.policy.workspace
    }
}

/// One interpreter with its variables. No method blocks. Dropping it ends all that it started.
pub trait Kernel: Send {
    /// Starts a cell at once, polled or not. The manager calls this only after the cell before has
    /// an [`Outcome`] or, if it was interrupted, a verdict; and never after `Lost` or `Unknown`.
    /// The sink has all of the cell's output before the future resolves.
    fn run(&mut self, cell: CellRequest) -> BoxFuture<'static, Outcome>;

    /// Stops the cell of `turn`, by force if need be; the manager then ignores its [`Outcome`].
    ///
    /// The handle resolves once none of that cell's code can run (its tasks, timers, threads and
    /// children included) and the sink has all of its output. If the cell has just ended by
    /// itself, what it left running is still ended, and the verdict covers that ending too.
    /// Called at most once a turn. It never touches another turn.
    fn interrupt(&mut self, turn: Turn) -> InterruptHandle;

    /// Where the cell is now, without disturbing it. Resolves within a second or two.
    fn stack(&mut self, _turn: Turn) -> BoxFuture<'static, Option<String>> {
        Box::pin(async { None })
    }

    /// Feeds a cell that was run with `stdin`. The error says why the text was not taken.
    fn send(
        &mut self,
        _turn: Turn,
        _text: String,
        _eof: bool,
    ) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async { Err("this kernel has no standard input".into()) })
    }

    fn usage(&mut self) -> BoxFuture<'static, Usage> {
        Box::pin(async { Usage::default() })
    }

    /// [`usage`](Self::usage), and the kernel's processes. The default suits a kernel that has none.
    #[doc(hidden)]
    fn census(&mut self) -> BoxFuture<'static, Census> {
        let usage = self.usage();
        Box::pin(async {
            Census {
                usage: usage.await,
                ..Census::default()
            }
        })
    }

    /// The names that cells have defined. It is asked between cells, and runs none of their code.
    fn variables(&mut self) -> BoxFuture<'static, Result<Vec<Variable>, String>> {
        Box::pin(async { Err("this kernel cannot list its variables".into()) })
    }

    /// Kills the processes that ended cells left behind, and counts them. The kernel itself, and
    /// what a later cell starts, are spared. The error says why some may still run.
    fn sweep(&mut self) -> BoxFuture<'static, Result<usize, String>> {
        Box::pin(async { Ok(0) })
    }

    /// A sleeping copy of the kernel as it was after its last settled cell, even while another runs.
    /// The error says why none can be made.
    #[doc(hidden)]
    fn copy(&mut self) -> BoxFuture<'static, Result<Copied, String>> {
        Box::pin(async { Err("this kind of kernel cannot be copied".into()) })
    }

    /// Makes a sleeping copy fit to run cells, and says what it lacks. It starts at once, polled or
    /// not, and a second call gives the first one's answer.
    #[doc(hidden)]
    fn wake(&mut self, _spec: KernelSpec) -> BoxFuture<'static, Result<Option<String>, String>> {
        Box::pin(async { Ok(None) })
    }

    /// Resolves once every process and thread of this kernel is gone.
    fn shutdown(self: Box<Self>) -> BoxFuture<'static, ()>;
}

/// A copy of a kernel. Until it is woken it runs nothing, and can only be copied or shut down.
pub struct Copied {
    pub kernel: Box<dyn Kernel>,
    /// What it is already known to lack.
    pub note: Option<String>,
    /// The [`KernelSpec::home`] in which its original ran.
    pub home: u64,
    /// How often it and its ancestors have changed homes, where each change uses something up.
    pub depth: u32,
}

/// Tells a kernel's cells apart; it rises with each one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Turn(pub u64);

/// One cell, as its kernel is given it.
#[non_exhaustive]
pub struct CellRequest {
    pub turn: Turn,
    /// Letters and digits, unique: tracebacks call the cell `<cell RUN_ID>`.
    pub run_id: String,
    /// What it is written in, for a kernel that runs more than one language.
    pub language: Language,
    pub code: String,
    /// Whether [`Kernel::send`] may feed it. Otherwise its standard input is empty.
    pub stdin: bool,
    pub sink: Arc<dyn CellSink>,
    #[doc(hidden)]
    pub bindings: Bindings,
}

impl CellRequest {
    #[doc(hidden)]
    pub fn new(
        turn: Turn,
        run_id: String,
        language: Language,
        code: String,
        stdin: bool,
        sink: Arc<dyn CellSink>,
    ) -> Self {
        Self {
            turn,
            run_id,
            language,
            code,
            stdin,
            sink,
            bindings: Bindings::default(),
        }
    }
}

/// Takes what a running cell produces. It bounds what it keeps, and any thread may call it.
///
/// Only the manager implements this, and a later release may add methods.
pub trait CellSink: Send + Sync {
    /// Standard output and error in write order: any bytes, split anywhere.
    fn output(&self, bytes: &[u8]);

    /// Standard error. Unless the session splits its streams, that is the same as `output`.
    fn error_output(&self, bytes: &[u8]) {
        self.output(bytes);
    }

    /// Whether output comes faster than the disk takes it, so that the cell should wait a moment.
    /// It is false once the cell is being stopped.
    fn is_behind(&self) -> bool {
        false
    }

    /// What the kernel's threads and children wrote between the previous cell and this one.
    fn late_output(&self, bytes: &[u8]);

    fn display(&self, display: Display);

    fn phase(&self, title: &str);

    /// With rollback on, why this cell runs without a checkpoint.
    fn no_checkpoint(&self, reason: &str);

    /// The host tools that this cell may call.
    fn tools(&self) -> Vec<ToolInfo>;

    /// Calls a host tool; calls may overlap. The manager checks the name and the arguments, pauses
    /// the timeout and keeps `toolCalls`. The error is the message of the cell's `ToolError`.
    /// The call starts at once, any executor may poll it, and dropping the future cancels it.
    #[doc(hidden)]
    fn call_tool(
        &self,
        name: &str,
        arguments: JsonText,
    ) -> BoxFuture<'static, Result<JsonText, String>>;

    /// For a kernel whose calls do not block: open calls pause the timeout only while this is false.
    fn set_computing(&self, computing: bool);
}

/// A host tool as a cell sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolInfo {
    /// What follows `tool.` in a cell. Dots make groups: `files.read` is `tool.files.read(...)`.
    pub name: String,
    /// What the tool does, for the model that writes the cell.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema that arguments must meet.
    #[serde(default = "any_object")]
    pub input_schema: Value,
    /// Whether cells can also call it as a plain function, with no `tool.` before its name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bare: bool,
}

impl ToolInfo {
    /// Describes a tool whose arguments must meet `input_schema`.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            input_schema,
            bare: false,
        }
    }

    /// Makes it a plain function in cells too.
    #[must_use]
    pub fn bare(self) -> Self {
        Self { bare: true, ..self }
    }
}

fn any_object() -> Value {
    serde_json::json!({ "type": "object" })
}

/// What a kernel costs, its child processes included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Processor time since the kernel started.
    pub cpu_ms: u64,
    /// Memory in use now.
    pub memory_bytes: u64,
}

impl Usage {
    #[doc(hidden)]
    pub fn new(cpu: Duration, memory_bytes: u64) -> Self {
        Self {
            cpu_ms: cpu.as_millis() as u64,
            memory_bytes,
        }
    }
}

/// What a kernel costs, and the processes that it consists of.
#[derive(Debug, Clone, Copy, Default)]
pub struct Census {
    pub usage: Usage,
    /// The kernel and all that it started, without its checkpoint.
    pub processes: usize,
    /// The kernel's own process, as the manager's `/proc` numbers it.
    pub pid: Option<u32>,
}
