//! What joins a keeper to one kernel, beside the manager's sockets.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::pipe::{PipeFlags, pipe_with};

use super::freezer::Freezer;
use crate::progress::Progress;

pub struct Fittings {
    pub dumps: OwnedFd,
    pub freezer: Freezer,
    pub orders: OwnedFd,
}

/// The kernel's ends. That of the freezer stays with it.
pub struct KernelsEnds {
    pub dumps: OwnedFd,
    pub orders: OwnedFd,
    pub progress: OwnedFd,
}

impl Fittings {
    pub fn new() -> io::Result<(Self, KernelsEnds)> {
        let (dumps, dump_writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (orders, order_reader) = socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        let ours = Self {
            dumps,
            freezer: Freezer::new()?,
            orders,
        };
        let theirs = KernelsEnds {
            dumps: dump_writer,
            orders: order_reader,
            progress: Progress::create()?,
        };
        Ok((ours, theirs))
    }
}
