//! The keeper's end of its socket to the manager. Each ward has one.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cellkeep_sandbox::Plan;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use crate::wire::{self, FrameReader, FromKeeper, ToKeeper};
use crate::{os, socket};

/// From Linux's `fcntl.h`; the libc crate does not have it for every target.
const F_SETSIG: libc::c_int = 10;

pub struct Manager {
    pub socket: Arc<OwnedFd>,
    frames: FrameReader,
    /// Those that have come, and whose request has not been read yet.
    descriptors: VecDeque<OwnedFd>,
}

impl Manager {
    pub fn new(socket: Arc<OwnedFd>) -> Self {
        Self {
            socket,
            frames: FrameReader::new(),
            descriptors: VecDeque::new(),
        }
    }

    /// The descriptors that came with the last request, which says how many.
    pub fn take_descriptors(&mut self, count: usize) -> Vec<OwnedFd> {
        let count = count.min(self.descriptors.len());
        self.descriptors.drain(..count).collect()
    }

    /// Has Linux send SIGCONT with each request and with the socket's end. So a suspended keeper
    /// goes on, even if the manager was killed. The signal does that although it is blocked.
    pub fn wake_on_news(&self) -> io::Result<()> {
        let flags = rustix::fs::fcntl_getfl(&self.socket)?.bits() as libc::c_int;
        for (command, argument) in [
            (libc::F_SETOWN, os::pid()),
            (F_SETSIG, libc::SIGCONT),
            (libc::F_SETFL, flags | libc::O_ASYNC),
        ] {
            // SAFETY: the socket is open, and each of these commands takes one integer.
            if unsafe { libc::fcntl(self.socket.as_raw_fd(), command, argument) } == -1 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }

    /// Lets the manager end a keeper that does not obey. A host that forbids pidfds goes without.
    pub fn hand_over_pidfd(&self) {
        if let Ok(pidfd) = pidfd_open(getpid(), PidfdFlags::empty()) {
            self.hand_over(&FromKeeper::Handle, pidfd.as_fd());
        }
    }

    /// So few bytes go whole or not at all. False if the socket is full.
    pub fn hand_over(&self, message: &FromKeeper, descriptor: BorrowedFd) -> bool {
        let send = |frame: Vec<u8>| wire::send(self.socket.as_fd(), &frame, &[descriptor]).is_ok();
        wire::encode(message).is_ok_and(send)
    }

    /// The calling thread must be in the kernel's network.
    pub fn listen_for_gateway(&self, plan: &Plan) -> io::Result<()> {
        if let Some(port) = plan
            .gateway_port
            .filter(|_| plan.outline().has_own_network())
        {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            self.hand_over(&FromKeeper::Listener, listener.as_fd());
        }
        Ok(())
    }

    /// A socket stays in the network in which it was made, whoever holds it.
    pub fn hand_over_socket(&self) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let made = socket_with(AddressFamily::INET, SocketType::STREAM, flags, None);
        let message = |is_attached| FromKeeper::Socket { is_attached };
        if !made.is_ok_and(|socket| self.hand_over(&message(true), socket.as_fd())) {
            self.tell(&message(false));
        }
    }

    /// A manager that has gone is noticed at the next read.
    pub fn tell(&self, message: &FromKeeper) {
        if let Ok(frame) = wire::encode(message) {
            let _ = socket::send_all(self.socket.as_fd(), &frame);
        }
    }

    pub fn next_request(&mut self) -> io::Result<Option<ToKeeper>> {
        loop {
            if let Some(request) = self.frames.take().map_err(io::Error::other)? {
                return Ok(Some(request));
            }
            let (mut buffer, mut attached) = ([0; 4096], Vec::new());
            match socket::receive(self.socket.as_fd(), &mut buffer, &mut attached) {
                Ok(count) => {
                    self.frames.feed(&buffer[..count]);
                    self.descriptors.extend(attached);
                }
                Err(error) if socket::is_transient(&error) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    pub fn wait_for_request(&mut self) -> io::Result<ToKeeper> {
        loop {
            match self.next_request()? {
                Some(request) => return Ok(request),
                None => socket::readable(self.socket.as_fd(), None)?,
            };
        }
    }
}
