//! Which layers of confinement this host can give. Each is tried once a process.

use std::io;
use std::sync::LazyLock;

use rustix::process::{getegid, geteuid};
use serde::Serialize;

use crate::error::checked;
use crate::namespaces::{AT_FORK, IdentityMap, in_child, leave_network};
use crate::plan::SCOPED_ABI;
use crate::platform::PLATFORM;
use crate::{Level, SandboxError, filter, mounts};

/// One means of confinement, as found on this host.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Layer {
    pub name: &'static str,
    /// The levels that cannot be had without it.
    pub needed_by: Vec<Level>,
    pub present: bool,
    /// What was found, or what failed.
    pub detail: String,
    /// What to do, if it is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
}

/// Tries every layer.
pub fn layers() -> Vec<Layer> {
    let all = [
        &LANDLOCK,
        &SECCOMP,
        &NOTIFICATIONS,
        &INSPECTION,
        &NAMESPACES,
    ];
    all.map(|layer| Layer::clone(layer)).into()
}

/// The level in force for `asked`, where `None` is `auto`. The host is probed once a process.
pub fn choose_level(asked: Option<Level>) -> Result<Level, SandboxError> {
    let level = asked.unwrap_or_else(|| match missing(Level::Strict) {
        None => Level::Strict,
        Some(_) => Level::Basic,
    });
    let Some(layer) = missing(level) else {
        return Ok(level);
    };
    let otherwise = match missing(Level::Basic) {
        None => "set `sandbox` to basic",
        Some(_) if missing(Level::Strict).is_none() => "set `sandbox` to strict",
        Some(_) => "set `sandbox` to off to run cells unconfined",
    };
    Err(layer.refusal(&format!("the {} sandbox", level.as_str()), otherwise))
}

/// The first layer that `level` needs and this host lacks.
fn missing(level: Level) -> Option<&'static Layer> {
    let needs: [(bool, &[_]); 3] = [
        (level.confines(), &[&LANDLOCK, &SECCOMP]),
        (level.needs_judge(), &JUDGE),
        (level.has_namespaces(), &[&NAMESPACES]),
    ];
    let mut needed = needs.into_iter().filter(|(is_needed, _)| *is_needed);
    needed.find_map(|(_, layers)| first_absent(layers))
}

pub(crate) fn missing_for_judge() -> Option<&'static Layer> {
    first_absent(&JUDGE)
}

fn first_absent(layers: &[&'static LazyLock<Layer>]) -> Option<&'static Layer> {
    let mut tried = layers.iter().copied().map(LazyLock::force);
    tried.find(|layer| !layer.present)
}

pub(crate) fn landlock_abi() -> Result<i32, SandboxError> {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: asked for its version, the call reads no memory.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            ASK_VERSION,
        )
    };
    checked(abi).map(|abi| abi as i32).map_err(|error| {
        SandboxError(match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => "it was not enabled at boot".into(),
            _ => format!("this Linux lacks it, or a container forbids it: {error}"),
        })
    })
}

pub(crate) fn user_and_group() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

impl Layer {
    fn new(
        name: &'static str,
        is_needed: fn(Level) -> bool,
        remedy: &'static str,
        found: Result<String, String>,
    ) -> Self {
        Self {
            name,
            needed_by: Level::ALL
                .into_iter()
                .filter(|level| is_needed(*level))
                .collect(),
            present: found.is_ok(),
            remedy: found.is_err().then_some(remedy),
            detail: found.unwrap_or_else(|failure| failure),
        }
    }

    pub(crate) fn refusal(&self, needed_by: &str, otherwise: &str) -> SandboxError {
        SandboxError(format!(
            "{needed_by} needs {}, which this host does not give ({}); {}, or {otherwise}",
            self.name,
            self.detail,
            self.remedy.unwrap_or_default(),
        ))
    }
}

static JUDGE: [&LazyLock<Layer>; 2] = [&NOTIFICATIONS, &INSPECTION];

static LANDLOCK: LazyLock<Layer> = LazyLock::new(|| {
    let found = landlock_abi().map(|abi| match abi {
        1 => "ABI 1; cells cannot move files between folders before Linux 5.19".into(),
        ..SCOPED_ABI => format!("ABI {abi}; seccomp makes up for what later ones add"),
        _ => format!("ABI {abi}"),
    });
    let remedy = PLATFORM.remedy_for_landlock();
    Layer::new(
        "Landlock",
        Level::confines,
        remedy,
        found.map_err(|error| error.0),
    )
});

static SECCOMP: LazyLock<Layer> = LazyLock::new(|| {
    let remedy = "use a Linux built with CONFIG_SECCOMP_FILTER";
    Layer::new("seccomp", Level::confines, remedy, try_filter(0))
});

static NOTIFICATIONS: LazyLock<Layer> = LazyLock::new(|| {
    let remedy = PLATFORM.remedy_for_listener();
    let found = try_filter(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    Layer::new("seccomp notifications", Level::needs_judge, remedy, found)
});

/// The keeper reads the paths that it judges from the caller's memory, and has no capabilities.
static INSPECTION: LazyLock<Layer> = LazyLock::new(|| {
    let remedy = "set the sysctl kernel.yama.ptrace_scope to 1 or 0";
    // A Linux without Yama has no such file.
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let found = match scope.trim() {
        "" | "0" | "1" => Ok("available".into()),
        stricter => Err(format!("Yama's ptrace_scope is {stricter}")),
    };
    Layer::new(
        "access to child processes",
        Level::needs_judge,
        remedy,
        found,
    )
});

static NAMESPACES: LazyLock<Layer> = LazyLock::new(|| {
    let remedy = "allow unprivileged user namespaces (the sysctl user.max_user_namespaces; on \
                  Ubuntu, an AppArmor profile that gives cellkeep `userns`; in a container, its \
                  seccomp profile and an unmasked /proc)";
    let found = try_namespaces()
        .map(|()| "user, PID, mount, IPC and network".into())
        .map_err(|error| error.to_string());
    Layer::new("user namespaces", Level::has_namespaces, remedy, found)
});

/// A filter binds only the thread that installs it.
fn try_filter(flags: libc::c_ulong) -> Result<String, String> {
    let trial = std::thread::Builder::new().spawn(move || filter::try_empty(flags));
    match trial.map(|thread| thread.join()) {
        Ok(Ok(Ok(()))) => Ok("available".into()),
        Ok(Ok(Err(error))) | Err(error) => Err(error.to_string()),
        Ok(Err(_)) => Err("the trial panicked".into()),
    }
}

/// Goes as far as mounting `/proc`: some hosts give a namespace but no rights inside it.
fn try_namespaces() -> io::Result<()> {
    let identity = IdentityMap::new(user_and_group());
    let trial = || {
        identity.apply()?;
        mounts::own_the_mounts()?;
        mounts::new_file_system(c"proc", &[])?;
        leave_network()
    };
    // SAFETY: the child makes system calls only.
    unsafe { in_child(AT_FORK, trial) }
}
