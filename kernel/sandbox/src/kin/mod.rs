//! Keeps apart the copies of one kernel, which share a keeper and began in one sandbox.
//!
//! Every process bears the *mark* of the kernel that it belongs to. A copy that goes to another
//! session gets a Landlock domain of its own, and under `strict` [`Namespaces`] too.

mod namespaces;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use serde::{Deserialize, Serialize};

pub use self::namespaces::Namespaces;
use crate::capabilities::drop_capabilities;
use crate::error::checked;
use crate::{Explain, Plan, SandboxError, rules};

/// The soft limit that holds the mark. Linux has no use for it, children inherit it through any
/// fork or `exec`, and the filter keeps cells from changing it.
pub(crate) const MARK: libc::__rlimit_resource_t = libc::RLIMIT_LOCKS;
/// A third argument to `setns`, which Linux ignores. With it the filter asks the caller's tracer.
pub(crate) const ESCORTED: libc::c_int = 0x636f_7079;
/// All that a copy may call from its first `setns` until it has dropped its capabilities.
pub const ESCORTED_CALLS: [libc::c_long; 3] = [libc::SYS_setns, libc::SYS_capget, libc::SYS_capset];

/// A thread's id serves too, and 0 stands for the caller.
pub fn mark_of(process: i32) -> Option<u64> {
    Some(limit_of(process, MARK).ok()?.rlim_cur)
}

pub fn set_mark(process: i32, mark: u64) -> io::Result<()> {
    set_soft_limit(process, MARK, mark)?;
    match mark_of(process) == Some(mark) {
        true => Ok(()),
        false => Err(io::Error::other("`ulimit -x` is too low")),
    }
}

/// It goes no higher than the hard limit.
pub fn set_soft_limit(
    process: i32,
    resource: libc::__rlimit_resource_t,
    soft: u64,
) -> io::Result<()> {
    let mut limit = limit_of(process, resource)?;
    limit.rlim_cur = soft.min(limit.rlim_max);
    // SAFETY: the call only reads the structure, which outlives it.
    checked(unsafe { libc::prlimit(process, resource, &raw const limit, null_mut()) }).map(drop)
}

fn limit_of(process: i32, resource: libc::__rlimit_resource_t) -> io::Result<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the call only fills in the structure, which outlives it.
    checked(unsafe { libc::prlimit(process, resource, null(), &raw mut limit) })?;
    Ok(limit)
}

/// What a copy must know of the plan to shut itself off from its relatives.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Parting {
    /// 0 without a sandbox.
    landlock_abi: i32,
    overrides_modes: bool,
}

impl Parting {
    pub fn new(plan: &Plan) -> Self {
        Self {
            landlock_abi: plan.landlock_abi,
            overrides_modes: plan.overrides_modes,
        }
    }

    /// Called in the copy, while it has one thread. On an error it must exit.
    pub fn part(self, namespaces: &[OwnedFd]) -> Result<(), SandboxError> {
        if self.landlock_abi > 0 {
            rules::nest(self.landlock_abi)?;
        }
        let join = |namespace: &OwnedFd| {
            // SAFETY: other namespaces change nothing that Rust relies on.
            checked(unsafe { libc::syscall(libc::SYS_setns, namespace.as_raw_fd(), 0, ESCORTED) })
        };
        if !namespaces.is_empty() {
            let joined = namespaces.iter().try_for_each(|it| join(it).map(drop));
            let dropped = drop_capabilities(self.overrides_modes, false);
            joined.explain("join the copy's namespaces")?;
            dropped.explain("drop capabilities")?;
        }
        Ok(())
    }

    /// Whether a copy with these permitted capabilities has dropped all that it must.
    pub fn allows(self, capabilities: u64) -> bool {
        let overrides = rustix::thread::CapabilitySet::DAC_OVERRIDE.bits();
        capabilities == 0 || (self.overrides_modes && capabilities == overrides)
    }
}
