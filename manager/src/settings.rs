//! Settings as they are given, and as they stand once a session has them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cellkeep_sandbox::Level;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

mod resolved;

pub(crate) use resolved::Resolved;

/// What a passing `timeout` or `foregroundLimit` does to a running cell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnTimeout {
    /// The cell goes on in the background and yields a notice.
    #[default]
    Detach,
    /// The cell is stopped and fails.
    Error,
}

/// The confinement to ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sandbox {
    /// `Strict` if the host can, else `Basic`, else a refusal.
    Auto,
    /// Landlock, seccomp, resource limits and namespaces.
    Strict,
    /// Landlock, seccomp and resource limits.
    Basic,
    /// No confinement.
    Off,
}

/// One setting, for front ends that offer them all.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    /// In snake_case.
    pub name: &'static str,
    pub kind: FieldKind,
    pub help: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldKind {
    Seconds,
    Count,
    Switch,
    Choice(&'static [&'static str]),
    Path,
    Paths,
    Names,
}

macro_rules! settings {
    ($(#[doc = $help:literal] $name:ident: $type:ty = $kind:expr,)*) => {
        /// Settings for a manager or a session. What is left `None` comes from the layer below: the
        /// manager's settings, then the defaults.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Settings {
            $(
                #[doc = $help]
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $name: Option<$type>,
            )*
        }

        pub const FIELDS: &[Field] = {
            use FieldKind::*;
            &[$(Field { name: stringify!($name), kind: $kind, help: $help.trim_ascii() }),*]
        };

        impl Settings {
            /// These settings, with `lower` filling what they leave unset.
            #[must_use]
            pub fn or(self, lower: Self) -> Self {
                Self { $($name: self.$name.or(lower.$name)),* }
            }

            /// These settings, where `given` sets any value.
            pub(crate) fn only_those_in(self, given: &Self) -> Self {
                Self { $($name: self.$name.filter(|_| given.$name.is_some())),* }
            }
        }
    };
}

settings! {
    /// Seconds that a cell may hold its caller; 0 detaches at once (default 30)
    timeout: f64 = Seconds,
    /// What a passing timeout does (default detach; error in `cellkeep run`)
    on_timeout: OnTimeout = Choice(&["detach", "error"]),
    /// Like timeout, but counts from acceptance and never pauses (default none; 50 under MCP)
    foreground_limit: f64 = Seconds,
    /// Seconds after which any cell is cancelled (default 1800)
    hard_limit: f64 = Seconds,
    /// The operator's cap on every hard limit (default 86400)
    hard_limit_max: f64 = Seconds,
    /// Seconds from interrupt to kill (default Python 1, or 5 with no checkpoint; JavaScript 0.1)
    interrupt_grace: f64 = Seconds,
    /// Keep a checkpoint, so that variables survive a kill (default true)
    rollback: bool = Switch,
    /// Take no checkpoint of a kernel larger than this many MiB (default: as memoryMb)
    rollback_max_mb: u64 = Count,
    /// How strongly cells are confined (default auto)
    sandbox: Sandbox = Choice(&["auto", "strict", "basic", "off"]),
    /// The weakest sandbox that the operator lets a session have (default off)
    sandbox_min: Level = Choice(&["strict", "basic", "off"]),
    /// The folder that cells work in, or :private for a temporary one (default the current folder)
    workspace: PathBuf = Path,
    /// Extra paths that cells may read
    read: Vec<PathBuf> = Paths,
    /// Extra paths that cells may write
    write: Vec<PathBuf> = Paths,
    /// Names of environment variables to pass on to cells
    env: Vec<String> = Names,
    /// Let cells use the network (default false)
    network: bool = Switch,
    /// The interpreter (default $VIRTUAL_ENV, else the workspace's .venv, else python3)
    python: PathBuf = Path,
    /// A kernel's memory in MiB (default Python 4096, JavaScript 512)
    memory_mb: u64 = Count,
    /// A Python kernel's processes (default 256)
    max_processes: u32 = Count,
    /// A session's temporary files in MiB (default 16384)
    temp_mb: u64 = Count,
    /// Bytes shown from the start of long output (default 20480; 4096 under MCP)
    head_bytes: usize = Count,
    /// Bytes shown from the end of long output (default 51200; 12288 under MCP)
    tail_bytes: usize = Count,
    /// Characters shown of one output line; 0 for all (default 768)
    max_columns: usize = Count,
    /// MiB of one cell's output to keep on disk (default 256)
    spill_mb: u64 = Count,
    /// The operator's cap on all spilled output, in MiB; the oldest goes first (default 4096)
    spill_total_mb: u64 = Count,
    /// Tasks that parallel() runs at once (default 4)
    parallel_width: u32 = Count,
    /// Seconds after which a session with no live cell closes (default 86400)
    idle_timeout: f64 = Seconds,
    /// The operator's folder for the socket, the database and spilled output
    state_dir: PathBuf = Path,
}

/// Ten years: as good as for ever, and safe to add to any instant.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

impl Settings {
    /// As `workspace`, asks for a temporary folder that ends with the session.
    pub const PRIVATE_WORKSPACE: &'static str = ":private";

    /// Reads settings with camelCase names. The error names the one that is unknown or wrong.
    pub fn from_json(given: Map<String, Value>) -> Result<Self> {
        given
            .into_iter()
            .try_fold(Self::default(), |settings, entry| {
                let name = entry.0.clone();
                let one: Self = serde_json::from_value(Value::Object(Map::from_iter([entry])))
                    .map_err(|error| Error::bad_value(&format!("setting {name:?}"), &error))?;
                Ok(one.or(settings))
            })
    }

    /// The default workspace of a program that runs in `folder`.
    pub fn workspace_for(folder: &Path) -> PathBuf {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if folder.parent().is_none() || home.is_some_and(|home| home == folder) {
            Self::PRIVATE_WORKSPACE.into()
        } else {
            folder.to_owned()
        }
    }

    /// Reads a time that a caller gave in seconds. A huge one is capped.
    #[doc(hidden)]
    pub fn seconds(name: &str, seconds: f64) -> Result<Duration> {
        if seconds >= 0.0 {
            Ok(Duration::from_secs_f64(
                seconds.abs().min(LONGEST.as_secs_f64()),
            ))
        } else {
            Err(Error::invalid(format!(
                "{name} is {seconds}; give seconds, 0 or more."
            )))
        }
    }

    pub(crate) fn refuse_operator_settings(&self) -> Result<()> {
        let given = [
            ("stateDir", self.state_dir.is_some()),
            ("hardLimitMax", self.hard_limit_max.is_some()),
            ("sandboxMin", self.sandbox_min.is_some()),
            ("spillTotalMb", self.spill_total_mb.is_some()),
        ];
        match given.iter().find(|(_, given)| *given) {
            Some((name, _)) => Err(Error::invalid(format!(
                "{name} is the operator's setting, and a session cannot set it. \
                 Give it when the manager starts."
            ))),
            None => Ok(()),
        }
    }
}
