//! Everything that a keeper needs to confine one kernel, worked out in the manager.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::environment::process_environment;
use crate::grants::{check_grant, check_policy};
use crate::layout::{LENT, Mount, layout};
use crate::paths::{Link, within};
use crate::platform::{PLATFORM, Platform};
use crate::system::{DEVICES, MACHINE_FACTS, SYSTEM};
use crate::{Level, Needs, Policy, SandboxError, host};

/// The Landlock version that first keeps signals and abstract sockets inside a domain.
pub(crate) const SCOPED_ABI: i32 = 6;

/// The threads allowed beyond `maxProcesses`. Numerical libraries start them by the hundred.
pub const THREAD_ALLOWANCE: u64 = 2048;

/// How to confine one kernel. It holds the session's secrets, so only its keeper may see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub level: Level,
    /// The kernel's whole environment.
    pub environment: Vec<(String, String)>,
    pub memory_mb: u64,
    pub max_processes: u32,
    pub scratch: PathBuf,
    pub temp_mb: u64,
    /// The loopback port of the session's gateway, if the kernel has any use for it.
    pub gateway_port: Option<u16>,
    pub(crate) workspace: PathBuf,
    pub(crate) network: bool,
    pub(crate) landlock_abi: i32,
    /// Whether the kernel could otherwise connect to a Unix socket outside its writable paths.
    pub(crate) judge_sockets: bool,
    /// Whether `/proc` shows the host's processes, so that only the keeper may open its files.
    pub(crate) judge_proc: bool,
    /// Whether the keeper rules on calls that name a process. Copies of a kernel see each other's.
    pub(crate) judge_processes: bool,
    /// A keeper's new user namespace no longer tells who it is.
    pub(crate) user_and_group: (u32, u32),
    /// Root keeps its power over file modes if it was granted another user's files, as a container
    /// often is. Landlock binds it all the same.
    pub(crate) overrides_modes: bool,
    pub(crate) platform: Platform,
    /// The paths that the settings name, which the kernel checks that it can really open.
    pub(crate) named: Vec<PathBuf>,
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) devices: Vec<PathBuf>,
    pub(crate) mounts: Vec<(PathBuf, Mount)>,
    /// The writable paths that a session's own files stand in for.
    pub(crate) roots: Vec<PathBuf>,
    /// The links that need no mount, since they lie in a folder that is shown whole.
    pub(crate) shown_links: Vec<Link>,
}

impl Plan {
    pub fn new(policy: &Policy, needs: &Needs) -> Result<Self, SandboxError> {
        let mut plan = Self {
            level: policy.level,
            environment: process_environment(policy, needs),
            memory_mb: policy.memory_mb,
            max_processes: policy.max_processes,
            scratch: policy.scratch.clone(),
            temp_mb: policy.temp_mb,
            gateway_port: None,
            workspace: policy.workspace.clone(),
            network: policy.network,
            landlock_abi: 0,
            judge_sockets: false,
            judge_proc: false,
            judge_processes: false,
            user_and_group: host::user_and_group(),
            overrides_modes: false,
            platform: *PLATFORM,
            named: policy.writable().chain(&policy.read).cloned().collect(),
            readable: Vec::new(),
            writable: Vec::new(),
            devices: Vec::new(),
            mounts: Vec::new(),
            roots: writable_roots(policy),
            shown_links: Vec::new(),
        };
        if !policy.level.confines() {
            return Ok(plan);
        }
        check_policy(policy)?;
        for path in &needs.reach.readable {
            check_grant(policy, "the interpreter's folder", path)?;
        }
        plan.landlock_abi = host::landlock_abi()?;
        let mut named = plan.named.iter().chain(&needs.programs);
        plan.overrides_modes = plan.user_and_group.0 == 0 && named.any(|path| is_anothers(path));
        plan.writable.clone_from(&plan.roots);
        let readable = (SYSTEM.readable.iter().chain(&needs.reach.readable)).chain(&policy.read);
        plan.readable = outermost(readable.filter(|path| !within(path, &plan.writable)));
        plan.devices = DEVICES.iter().map(PathBuf::from).collect();
        plan.judge_processes = policy.level.needs_judge() || host::missing_for_judge().is_none();

        if policy.level.has_namespaces() {
            plan.mounts = layout(policy, needs, &plan)?;
            let moved = (plan.mounts.iter()).filter(|(_, mount)| matches!(mount, Mount::Moved(_)));
            plan.writable.extend(moved.map(|(at, _)| at.clone()));
            let links = SYSTEM.links.iter().chain(&needs.reach.links);
            let granted = plan.readable.iter().chain(&plan.roots);
            let links = links.filter(|link| !within(&link.at, granted.clone()));
            plan.shown_links = links.cloned().collect();
            plan.devices.push("/dev/pts".into());
            plan.readable.extend(["/proc", "/sys"].map(Into::into));
            // A read-only mount does not stop `connect`, and abstract names come with the network.
            let shares_names = policy.network && plan.landlock_abi < SCOPED_ABI;
            plan.judge_sockets = shares_names || !policy.read.is_empty();
            if plan.judge_sockets
                && let Some(layer) = host::missing_for_judge()
            {
                let setting = if shares_names { "network" } else { "read" };
                let needed_by = format!("with `{setting}`, the strict sandbox");
                return Err(layer.refusal(&needed_by, "do without that setting"));
            }
        } else {
            plan.readable.extend(MACHINE_FACTS.iter().map(Into::into));
            plan.judge_sockets = true;
            plan.judge_proc = !within(Path::new("/proc"), &plan.readable);
        }
        Ok(plan)
    }

    /// Lets the kernel read one of cellkeep's own folders, for as long as that exists. Returns where
    /// the kernel finds it.
    pub fn lend<'a>(&mut self, folder: &'a Path) -> &'a Path {
        let mut seen_at = folder;
        if self.level.has_namespaces() {
            seen_at = Path::new(LENT);
            let mount = Mount::Of(folder.into(), Box::new(Mount::ReadOnly));
            self.mounts.push((LENT.into(), mount));
        }
        self.readable.push(seen_at.into());
        seen_at
    }

    /// The port, if it is all that the kernel may reach of the network that it shares with the host.
    pub fn only_port(&self) -> Option<u16> {
        (self.gateway_port).filter(|_| self.level.needs_judge() && !self.network)
    }

    /// The `RLIMIT_NPROC` of a kernel. Only in a user namespace, and since Linux 5.14, is the count
    /// its own.
    pub fn most_tasks(&self) -> Option<u64> {
        (self.level.has_namespaces() && self.is_after_linux_5_13())
            .then(|| u64::from(self.max_processes) + THREAD_ALLOWANCE)
    }

    /// Landlock's second version came with Linux 5.19, so a few releases before it count as 5.13.
    pub(crate) fn is_after_linux_5_13(&self) -> bool {
        self.landlock_abi > 1
    }
}

/// A grant inside a writable one adds nothing, and a cell could have put a link in its place.
pub(crate) fn writable_roots(policy: &Policy) -> Vec<PathBuf> {
    let mut roots = outermost(policy.writable());
    if !roots.contains(&policy.scratch) {
        roots.push(policy.scratch.clone());
    }
    roots
}

/// Whether the path, or a folder on the way to it, belongs to a user other than root.
fn is_anothers(path: &Path) -> bool {
    let mut way = path.ancestors().filter_map(|step| step.metadata().ok());
    way.any(|step| step.uid() != 0)
}

/// The paths that lie in no other of them.
pub(crate) fn outermost<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let mut paths: Vec<&Path> = paths.map(PathBuf::as_path).collect();
    paths.sort();
    paths.dedup_by(|later, kept| later.starts_with(kept));
    paths.into_iter().map(Into::into).collect()
}
