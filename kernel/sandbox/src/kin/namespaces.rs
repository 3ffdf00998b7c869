//! Makes the namespaces that a copy of a `strict` kernel joins.
//!
//! A process can join only a user namespace beneath its own, and has every capability there until
//! it drops them. So the keeper watches each of its steps: see its `escort.rs`.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Pid, geteuid};
use rustix::thread::{CapabilitySets, capabilities, move_into_link_name_space, set_capabilities};

use crate::error::checked;
use crate::layout::{ROOT_OF_COPIES, layout_for_copy};
use crate::mounts::{enter_private_tree, own_the_mounts, set_read_only};
use crate::namespaces::{IdentityMap, fork_into, leave_network, outcome_of};
use crate::paths::hold;
use crate::{Explain, Plan, SandboxError};

const MOST: usize = 3;

/// In the order in which they are to be joined: user, IPC, and where the copy has its own, network
/// and mounts.
pub struct Namespaces(pub Vec<OwnedFd>);

type Made = Result<Option<Vec<OwnedFd>>, SandboxError>;

impl Namespaces {
    /// `within` is the user namespace that the copy is in, unless that is the keeper's.
    pub fn new(plan: &Plan, within: Option<&OwnedFd>) -> Result<Self, SandboxError> {
        with_capabilities(|| in_helper(|| make(plan, within))).map(Self)
    }

    /// Called on the keeper's thread for the copy, which moves into the new network. With
    /// `stand_ins` for the plan's writable roots, the copy gets a file tree of its own.
    pub fn furnish(&mut self, plan: &Plan, stand_ins: &[OwnedFd]) -> Result<(), SandboxError> {
        with_capabilities(|| {
            if !stand_ins.is_empty() {
                let tree = in_helper(|| make_tree(plan, &self.0[0], stand_ins))?;
                self.0.extend(tree);
            }
            if plan.outline().has_own_network() {
                move_into_link_name_space(self.0[2].as_fd(), None).explain("join a network")?;
            }
            Ok(())
        })
    }
}

fn with_capabilities<T>(work: impl FnOnce() -> Result<T, SandboxError>) -> Result<T, SandboxError> {
    let held = capabilities(None).explain("read capabilities")?;
    let raised = CapabilitySets {
        effective: held.permitted,
        ..held
    };
    set_capabilities(None, raised).explain("regain capabilities")?;
    let done = work();
    set_capabilities(None, held).explain("drop capabilities")?;
    done
}

/// Does the work in a child, since a process with threads cannot change its user namespace.
fn in_helper(work: impl FnOnce() -> Made) -> Result<Vec<OwnedFd>, SandboxError> {
    let (ours, theirs) = UnixStream::pair().explain("make a socket pair")?;
    // SAFETY: the C library's fork leaves its allocator usable, and the child takes no other lock.
    let helper = checked(unsafe { libc::fork() }).explain("start a helper")?;
    let Some(helper) = Pid::from_raw(helper) else {
        match work() {
            Ok(None) => {}
            Ok(Some(namespaces)) => send(&theirs, "made", &namespaces),
            Err(why) => send(&theirs, &why.0, &[]),
        }
        // SAFETY: this ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    };
    drop(theirs);
    let _ = outcome_of(helper);
    let (words, namespaces) = receive(&ours).explain("make the copy's namespaces")?;
    match namespaces.is_empty() {
        true => Err(SandboxError(words)),
        false => Ok(namespaces),
    }
}

/// Returns twice: with the namespaces in a second child, and with `None` once that has ended.
fn make(plan: &Plan, within: Option<&OwnedFd>) -> Made {
    unseal("/proc")?;
    if let Some(user) = within {
        move_into_link_name_space(user.as_fd(), None).explain("join the original's users")?;
    }
    let is_root = geteuid().is_root();
    // SAFETY: a forked process has one thread.
    if let Some(child) = unsafe { fork_into(libc::CLONE_NEWUSER | libc::CLONE_NEWIPC) }? {
        return outcome_of(child).map(|()| None).explain("make namespaces");
    }
    if !is_root {
        let identity = IdentityMap::new(plan.user_and_group);
        identity.apply().explain("map the user")?;
    }
    if plan.outline().has_own_network() {
        leave_network().explain("leave the network")?;
        return open_own(&["user", "ipc", "net"]);
    }
    open_own(&["user", "ipc"])
}

fn make_tree(plan: &Plan, user: &OwnedFd, stand_ins: &[OwnedFd]) -> Made {
    unseal(ROOT_OF_COPIES)?;
    move_into_link_name_space(user.as_fd(), None).explain("join the copy's users")?;
    enter_private_tree(plan, &layout_for_copy(plan), stand_ins)?;
    open_own(&["mnt"])
}

/// Makes a mount writable for this process alone.
fn unseal(path: &str) -> Result<(), SandboxError> {
    own_the_mounts().explain("make the mounts private")?;
    let sealed = hold(path).map_err(Into::into);
    (sealed.and_then(|mount| set_read_only(&mount, 0, false))).explain("unseal a mount")
}

fn open_own(kinds: &[&str]) -> Made {
    let open = |kind| File::open(format!("/proc/self/ns/{kind}")).map(OwnedFd::from);
    let opened: io::Result<_> = kinds.iter().map(open).collect();
    opened.map(Some).explain("open a namespace")
}

fn send(socket: &UnixStream, words: &str, namespaces: &[OwnedFd]) {
    let namespaces: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&namespaces));
    let words = [IoSlice::new(words.as_bytes())];
    let _ = sendmsg(socket, &words, &mut attached, SendFlags::NOSIGNAL);
}

fn receive(socket: &UnixStream) -> io::Result<(String, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST))];
    let (mut attached, mut words) = (RecvAncillaryBuffer::new(&mut space), [0; 4096]);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let count = recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut words)],
        &mut attached,
        flags,
    )?
    .bytes;
    let namespaces = match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(namespaces)) => namespaces.collect(),
        _ => Vec::new(),
    };
    Ok((String::from_utf8_lossy(&words[..count]).into(), namespaces))
}
