//! Every setting. An entry here is all that a new one needs.
//!
//! From it come the field of [`Settings`], the protocol's name, the flag, the variable, the config
//! key, the check, the field of `Values` that the manager reads, and the row in docs/settings.md,
//! which `CELLKEEP_TEST_UPDATE=1 cargo test -p cellkeep-manager --test settings` writes.
//!
//! After its `rule`, from `rules.rs`, an entry may have these, in this order:
//! - `default`: without one, the value in force is an `Option`.
//! - `note`: more about the default, or what stands in for one.
//! - `see`: a page of the docs.
//! - `operator_only`: a session cannot set it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cellkeep_kernel::Level;

use super::choices::{NetworkMax, OnTimeout, Packages, Sandbox, Streams, WorkspaceMode};
use super::declare::settings;
use super::rules::*;

const MOST_MB: u64 = 1 << 30;
const MOST_SHOWN_BYTES: u64 = 64 << 20;

settings! {
    /// Seconds that a cell may hold its caller; 0 detaches at once
    timeout: f64 { rule: Seconds, default: 30.0 }

    /// What a passing `timeout` or `foregroundLimit` does
    on_timeout: OnTimeout {
        rule: Choice(&["detach", "error"]),
        default: OnTimeout::Detach,
        note: "`error` in `cellkeep run`",
    }

    /// Like `timeout`, but it counts from acceptance and never pauses
    foreground_limit: f64 { rule: PositiveSeconds, note: "none; 50 under MCP" }

    /// Seconds after which any cell is cancelled
    hard_limit: f64 { rule: PositiveSeconds, default: 1800.0 }

    /// Seconds without output after which a detached cell causes a nudge
    quiet_after: f64 { rule: PositiveSeconds, note: "none; 300 under MCP", see: "sessions.md#quiet-cells" }

    /// The cap on every timeout and hard limit
    hard_limit_max: f64 { rule: PositiveSeconds, default: 86_400.0, operator_only: true }

    /// Seconds from the interrupt to the kill
    interrupt_grace: f64 {
        rule: Seconds,
        note: "Python and bash 1, or 5 with no checkpoint; JavaScript 0.1",
    }

    /// Keep a checkpoint, so that variables survive a kill
    rollback: bool { rule: Switch, default: true, see: "stopping.md" }

    /// Take no checkpoint of a kernel larger than this many MiB
    rollback_max_mb: u64 {
        rule: Count(0, MOST_MB),
        default: 4096,
        note: "`memoryMb` if that is set",
    }

    /// How many of a kernel's last cells `undo` can take back
    undo_depth: usize {
        rule: Count(0, 64),
        default: 0,
        note: "1 under MCP",
        see: "copies.md#undo",
    }

    /// How strongly cells are confined
    sandbox: Sandbox {
        rule: Choice(&["auto", "vm", "strict", "basic", "off"]),
        default: Sandbox::Auto,
        see: "security.md",
    }

    /// The weakest sandbox that a session may have
    sandbox_min: Level {
        rule: Choice(&["vm", "strict", "basic", "off"]),
        default: Level::Off,
        operator_only: true,
    }

    /// Under `vm`, emulate the processor in software instead of using KVM
    vm_emulation: bool { rule: Switch, note: "false", see: "vm.md" }

    /// Under `vm`, the Linux image that the machine boots
    vm_kernel: PathBuf { rule: ExistingPath, note: "the newest in `/boot` that serves" }

    /// The folder that cells work in, or `:private` for a temporary one
    workspace: PathBuf {
        rule: Workspace,
        note: "the current folder; `:private` in `/` and the home folder",
    }

    /// Whether cells' changes reach the workspace at once, or only at a sync
    workspace_mode: WorkspaceMode {
        rule: Choice(&["direct", "staged"]),
        default: WorkspaceMode::Direct,
        note: "`staged` under `vm`",
        see: "staging.md",
    }

    /// Extra paths that cells may read
    read: Vec<PathBuf> { rule: ExistingPaths, default: Vec::new() }

    /// Extra paths that cells may write
    write: Vec<PathBuf> { rule: ExistingPaths, default: Vec::new() }

    /// Names of environment variables to pass on to cells
    env: Vec<String> { rule: VariableNames, default: Vec::new() }

    /// Environment variables to set for cells, with their values
    set_env: BTreeMap<String, String> { rule: TextByVariable }

    /// Let cells use the host's whole network
    network: bool { rule: Switch, default: false }

    /// Hosts that cells may reach: `host`, `*.host` or `host:port`
    allow_hosts: Vec<String> { rule: Hosts, default: Vec::new(), see: "network.md" }

    /// Variables whose values go to the given hosts alone, while cells hold stand-ins
    secrets: BTreeMap<String, Vec<String>> {
        rule: HostsByVariable,
        default: BTreeMap::new(),
        see: "network.md#secrets",
    }

    /// Whether cells may install from the user's package indexes
    packages: Packages {
        rule: Choice(&["allow", "ask", "deny"]),
        default: Packages::Ask,
        note: "`allow` with `network`",
    }

    /// The most of the network that a session may have
    network_max: NetworkMax {
        rule: Choice(&["none", "hosts", "all"]),
        default: NetworkMax::All,
        operator_only: true,
    }

    /// The interpreter: CPython 3.10 or newer
    python: PathBuf {
        rule: Program,
        note: "`$VIRTUAL_ENV`, else the workspace's `.venv`, else `python3` on PATH",
    }

    /// Code that every fresh kernel of a language runs first
    setup: BTreeMap<String, String> { rule: CodeByLanguage, see: "data.md#set-up" }

    /// Whether standard error goes into `output`, or apart into `stderr`
    streams: Streams { rule: Choice(&["merged", "split"]), default: Streams::Merged }

    /// A kernel's memory in MiB
    memory_mb: u64 { rule: Count(1, MOST_MB), note: "Python and bash 4096; JavaScript 512" }

    /// A Python or bash kernel's processes
    max_processes: u32 { rule: Count(1, 1 << 22), default: 256 }

    /// MiB of a session's temporary files, a private workspace included
    temp_mb: u64 {
        rule: Count(1, MOST_MB),
        default: 16_384,
        see: "security.md#temporary-files-and-files-in-memory",
    }

    /// Bytes shown from the start of long output
    head_bytes: usize {
        rule: Count(0, MOST_SHOWN_BYTES),
        default: 20_480,
        note: "4096 under MCP",
    }

    /// Bytes shown from the end of long output
    tail_bytes: usize {
        rule: Count(0, MOST_SHOWN_BYTES),
        default: 51_200,
        note: "12288 under MCP",
    }

    /// Characters shown of one output line; 0 shows all
    max_columns: usize { rule: Count(0, u64::MAX), default: 768 }

    /// MiB of one cell's output to keep on disk
    spill_mb: u64 { rule: Count(0, MOST_MB), default: 256 }

    /// MiB of one manager's output to keep on disk; the oldest goes first
    spill_total_mb: u64 { rule: Count(0, MOST_MB), default: 4096, operator_only: true }

    /// Tasks that `parallel()` runs at once
    parallel_width: u32 { rule: Count(1, 256), default: 4 }

    /// Seconds after which a session with no live cell closes
    idle_timeout: f64 { rule: PositiveSeconds, default: 86_400.0 }

    /// Save the variables in the background, and load them after an idle close or a restart
    persist: bool { rule: Switch, default: false, see: "saving.md#saving-by-itself" }

    /// The folder for the daemon's socket and database, spilled output and temporary folders
    state_dir: PathBuf { rule: AnyPath, note: "`~/.local/state/cellkeep`", operator_only: true }
}
