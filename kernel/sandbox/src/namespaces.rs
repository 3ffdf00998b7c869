//! Forking into new namespaces, and making them fit to live in.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{
    Pid, Signal, WaitOptions, geteuid, set_parent_process_death_signal, waitpid,
};
use serde::{Deserialize, Serialize};

use crate::error::checked;
use crate::{Explain, Level, SandboxError};

/// The mount namespace comes with the plan, so a keeper that was forked early sees today's mounts.
pub(crate) const AT_FORK: libc::c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;

/// The part of a plan that names nothing of a session, which a keeper can act on ahead of need.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub level: Level,
    pub network: bool,
}

/// Proof that a keeper has acted on its outline.
pub struct Outlined(pub(crate) Outline);

impl Outline {
    pub fn has_own_network(self) -> bool {
        self.level.has_namespaces() && !self.network
    }

    /// Called in the keeper, straight after [`fork_keeper`].
    pub fn enter(self) -> Result<Outlined, SandboxError> {
        if self.has_own_network() {
            leave_network().explain("leave the network")?;
        }
        Ok(Outlined(self))
    }
}

/// Forks the keeper, which under `strict` is the first process of its own namespaces.
/// The parent gets its id, and the keeper `None`.
///
/// # Safety
///
/// The process must have one thread. No fork handler runs.
pub unsafe fn fork_keeper(level: Level) -> Result<Option<Pid>, SandboxError> {
    // SAFETY: up to the caller.
    unsafe { fork_into(if level.has_namespaces() { AT_FORK } else { 0 }) }
}

/// As [`fork_keeper`], with any namespaces. Root's child finds its users mapped.
pub(crate) unsafe fn fork_into(namespaces: libc::c_int) -> Result<Option<Pid>, SandboxError> {
    let maps_everyone = namespaces != 0 && geteuid().is_root();
    let mapped = maps_everyone.then(io::pipe).transpose();
    let mapped = mapped.explain("make a pipe")?;
    // SAFETY: with one thread, no lock is held in the copy.
    let keeper = unsafe { clone(namespaces | libc::SIGCHLD) }.explain("start the keeper")?;
    // If this fails, the keeper maps root alone, as any other user's does.
    let _ = match (keeper, mapped) {
        (_, None) => Ok(()),
        (Some(keeper), Some(_held_until_done)) => map_everyone(keeper),
        (None, Some((mut done, own_end))) => {
            drop(own_end);
            done.read_to_end(&mut Vec::new()).map(drop)
        }
    };
    Ok(keeper)
}

/// Root can use another user's workspace only where that user is mapped. Only a parent may do it.
fn map_everyone(keeper: Pid) -> io::Result<()> {
    for map in ["gid_map", "uid_map"] {
        let mut identity = String::new();
        for range in std::fs::read_to_string(format!("/proc/self/{map}"))?.lines() {
            if let [first, _, count] = range.split_whitespace().collect::<Vec<_>>()[..] {
                identity += &format!("{first} {first} {count}\n");
            }
        }
        std::fs::write(format!("/proc/{}/{map}", keeper.as_raw_pid()), identity)?;
    }
    Ok(())
}

/// # Safety
///
/// If the process has other threads, the child must neither allocate nor take a lock.
unsafe fn clone(flags: libc::c_int) -> io::Result<Option<Pid>> {
    // SAFETY: with no stack given and no memory shared, this is a fork.
    let child = unsafe { libc::syscall(libc::SYS_clone, flags as libc::c_ulong, 0, 0, 0, 0) };
    Ok(Pid::from_raw(checked(child)? as i32))
}

/// Does some work in a child with these `clone` flags. The child sends no signal when it ends, so a
/// program that embeds us and reaps its own children does not take this one.
///
/// # Safety
///
/// `work` must neither allocate nor take a lock.
pub(crate) unsafe fn in_child(
    flags: libc::c_int,
    work: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    // SAFETY: up to the caller.
    match unsafe { clone(flags) }? {
        Some(child) => outcome_of(child),
        None => leave_after(work),
    }
}

/// As [`in_child`], in new user and mount namespaces where the user is mapped. The child shares
/// our descriptors.
///
/// # Safety
///
/// `work` must neither allocate nor take a lock.
pub(crate) unsafe fn in_mapped_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let identity = IdentityMap::new(crate::host::user_and_group());
    let (is_root, mapped) = (geteuid().is_root(), eventfd(0, EventfdFlags::CLOEXEC)?);
    let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_FILES;
    // SAFETY: up to the caller.
    let Some(child) = unsafe { clone(flags) }? else {
        leave_after(|| {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            match is_root {
                true => _ = retry_on_intr(|| rustix::io::read(&mapped, &mut [0; 8]))?,
                false => identity.apply()?,
            }
            work()
        })
    };
    let has_mapped = if is_root { map_everyone(child) } else { Ok(()) };
    rustix::io::write(&mapped, &1u64.to_ne_bytes())?;
    has_mapped.and(outcome_of(child))
}

fn leave_after(work: impl FnOnce() -> io::Result<()>) -> ! {
    let errno = work().map_or_else(|error| error.raw_os_error().unwrap_or(1), |()| 0);
    // SAFETY: this ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(errno) }
}

pub(crate) fn outcome_of(child: Pid) -> io::Result<()> {
    let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let ended = retry_on_intr(|| waitpid(Some(child), any_kind))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(Errno::PERM.into()),
    }
}

/// Maps the user and group to themselves, and no others.
pub(crate) struct IdentityMap {
    user: String,
    group: String,
}

impl IdentityMap {
    pub fn new((user, group): (u32, u32)) -> Self {
        Self {
            user: format!("{user} {user} 1"),
            group: format!("{group} {group} 1"),
        }
    }

    /// Allocates nothing.
    pub fn apply(&self) -> rustix::io::Result<()> {
        for (file, text) in [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.user),
            (c"/proc/self/gid_map", &self.group),
        ] {
            let file = open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        Ok(())
    }
}

/// Leaves the host's network for one that has only a loopback of its own. Allocates nothing.
pub(crate) fn leave_network() -> io::Result<()> {
    // SAFETY: a new network namespace changes nothing that Rust relies on.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
    let any_socket = socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    checked(unsafe { libc::ioctl(any_socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}
