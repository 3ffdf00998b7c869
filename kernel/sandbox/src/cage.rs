//! The steps that a keeper and its kernel take between the fork and the first cell.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::fs::OFlags;
use rustix::process::{
    Resource, Rlimit, chdir, geteuid, getpid, getrlimit, set_child_subreaper, setrlimit, setsid,
};
use rustix::thread::set_no_new_privs;

use crate::capabilities::drop_capabilities;
use crate::namespaces::{IdentityMap, Outline, Outlined};
use crate::paths::open_real;
use crate::{Explain, Plan, SandboxError, judge, kin, mounts, rules, syscall_rules};

/// A keeper's surroundings, ready for a kernel. Fork, then use it once on each side.
#[must_use]
pub struct Cage<'a> {
    plan: &'a Plan,
    /// Carries the kernel's seccomp listener to the keeper.
    handover: Option<(UnixStream, UnixStream)>,
    /// Linux gives a file of `/proc` a new inode if nobody holds the old, which would undo its grant.
    pinned: Vec<OwnedFd>,
}

impl Plan {
    pub fn outline(&self) -> Outline {
        Outline {
            level: self.level,
            network: self.network,
        }
    }

    /// Called in the keeper. `own_files` are the mounts of a session that has its own.
    pub fn enter(
        &self,
        Outlined(entered): Outlined,
        own_files: &[OwnedFd],
    ) -> Result<Cage<'_>, SandboxError> {
        if entered != self.outline() {
            return Err(SandboxError(
                "the keeper was made for another sandbox".into(),
            ));
        }
        // Fails only for one who leads a group already.
        let _ = setsid();
        set_child_subreaper(Some(getpid())).explain("adopt orphans")?;
        if self.level.has_namespaces() {
            // Until it is mapped, every user seems to be nobody.
            if !geteuid().is_root() {
                let identity = IdentityMap::new(self.user_and_group);
                identity.apply().explain("map the user")?;
            }
            mounts::enter_private_tree(self, &self.mounts, own_files)?;
        }
        if self.level.confines() {
            // The keeper takes its capabilities up again to make namespaces for a copy.
            drop_capabilities(self.overrides_modes, self.level.has_namespaces())
                .explain("drop capabilities")?;
        }
        chdir(&self.workspace).explain(format_args!("enter {}", self.workspace.display()))?;
        let judged = self.judge_processes || self.judge_sockets;
        let handover = judged.then(UnixStream::pair).transpose();
        let in_proc = self
            .readable
            .iter()
            .filter(|path| path.starts_with("/proc"));
        Ok(Cage {
            pinned: in_proc
                .flat_map(|path| open_real(path, OFlags::PATH))
                .collect(),
            plan: self,
            handover: handover.explain("make a socket pair")?,
        })
    }
}

impl Cage<'_> {
    /// Called in the kernel while it has one thread. On an error it must exit.
    pub fn confine(self) -> Result<(), SandboxError> {
        let plan = self.plan;
        // In a session of its own it has no terminal, and cannot join another's process group.
        setsid().explain("start a session")?;
        lower(Resource::Core, 0)?;
        lower(Resource::Data, plan.memory_mb.saturating_mul(1 << 20))?;
        if !plan.level.confines() {
            return Ok(());
        }
        if let Some(tasks) = plan.most_tasks() {
            kin::set_soft_limit(0, libc::RLIMIT_NPROC, tasks).explain("limit the threads")?;
        }
        drop_capabilities(plan.overrides_modes, false).explain("drop capabilities")?;
        // This also keeps root from regaining its capabilities by running a program.
        set_no_new_privs(true).explain("give up new privileges")?;
        rules::restrict(plan)?;
        let filter = syscall_rules::for_plan(plan);
        match self.handover {
            Some((_, to_keeper)) => filter
                .install_with_listener()
                .and_then(|listener| judge::hand_over(&to_keeper, &listener)),
            None => filter.install(),
        }
        .explain("install the seccomp filter")
    }

    /// Called in the keeper. It may start a thread, which ends with the kernel's last process.
    pub fn supervise(self) -> Result<(), SandboxError> {
        // They are for as long as the keeper lives.
        std::mem::forget(self.pinned);
        match self.handover {
            Some((from_kernel, _)) => {
                judge::start(from_kernel, self.plan.clone()).explain("start the seccomp judge")
            }
            None => Ok(()),
        }
    }
}

fn lower(resource: Resource, limit: u64) -> Result<(), SandboxError> {
    let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    let both = Rlimit {
        current: limit,
        maximum: limit,
    };
    setrlimit(resource, both).explain(format_args!("set the limit on {resource:?}"))
}
