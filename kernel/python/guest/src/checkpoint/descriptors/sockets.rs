//! Sockets. One that listens does so again, and two that lead to each other are joined again.
//!
//! A connection to another process comes back as one that has been reset, which is what its peer
//! saw. Libraries that can connect again then do so by themselves.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, c_int};
use rustix::event::PollFlags;
use rustix::fs::{FileType, Mode, chmod, stat, unlink};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, Shutdown, SocketAddrAny, SocketAddrUnix,
    SocketFlags, SocketType, accept, bind, connect, getpeername, getsockname, listen, recv, send,
    shutdown, socket, socketpair, sockopt,
};

use super::Descriptor;
use crate::checkpoint::losses::Losses;

const OPTIONS: [(c_int, c_int); 10] = [
    (SOL_SOCKET, libc::SO_BROADCAST),
    (SOL_SOCKET, libc::SO_KEEPALIVE),
    (SOL_SOCKET, libc::SO_LINGER),
    (SOL_SOCKET, libc::SO_PASSCRED),
    (SOL_SOCKET, libc::SO_RCVTIMEO),
    (SOL_SOCKET, libc::SO_REUSEADDR),
    (SOL_SOCKET, libc::SO_REUSEPORT),
    (SOL_SOCKET, libc::SO_SNDTIMEO),
    (IPPROTO_IPV6, libc::IPV6_V6ONLY),
    (IPPROTO_TCP, libc::TCP_NODELAY),
];

/// Room for the largest of those options. Each is off while it is all zeros.
type Value = [u8; 16];

#[derive(Default)]
pub struct Sockets {
    single: Vec<Socket>,
    pairs: Vec<[Socket; 2]>,
}

struct Socket {
    descriptor: Descriptor,
    kind: SocketType,
    protocol: Option<Protocol>,
    local: SocketAddrAny,
    peer: Option<SocketAddrAny>,
    listens: bool,
    readiness: PollFlags,
    send_buffer: usize,
    options: Vec<(c_int, c_int, Value)>,
    /// That of its file. It has none if its path no longer led there, as after a change of folder.
    mode: Option<Mode>,
    /// What it has not read, where that is all that it would ever get from another process.
    unread: Option<Vec<Vec<u8>>>,
}

impl Sockets {
    pub fn add(&mut self, descriptor: Descriptor) {
        self.single.extend(Socket::read(descriptor).ok());
    }

    /// Two sockets are a pair if each has the other's address for its peer.
    pub fn find_pairs(&mut self) {
        let mut waiting: Vec<Socket> = Vec::new();
        for mut socket in std::mem::take(&mut self.single) {
            let other = waiting.iter().position(|other| socket.leads_to(other));
            if other.is_some() || socket.has_ended() {
                socket.unread = socket.peek().ok();
            }
            match other.map(|index| waiting.swap_remove(index)) {
                Some(mut other) => {
                    other.unread = other.peek().ok();
                    self.pairs.push([socket, other]);
                }
                None => waiting.push(socket),
            }
        }
        self.single = waiting;
    }

    /// Whether any may lead to a child.
    pub fn has_loose_end(&self) -> bool {
        (self.single.iter()).any(|it| it.is_unix() && it.was_connection() && !it.has_ended())
    }

    pub fn connections(&self) -> Vec<String> {
        let connected = self.single.iter().filter(|it| it.was_connection());
        connected.filter_map(|it| it.name(&self.single)).collect()
    }

    pub fn restore(self, losses: &mut Losses) {
        for socket in &self.single {
            if socket.was_connection() || socket.open_again().is_err() {
                let _ = socket.hang_up();
                losses.connections.extend(socket.name(&self.single));
            }
        }
        for pair in &self.pairs {
            if join(pair).is_err() {
                for socket in pair {
                    let _ = socket.hang_up();
                }
                losses.broken_kinds.push("connection to your own server");
            }
        }
    }
}

impl Socket {
    fn read(descriptor: Descriptor) -> io::Result<Self> {
        let fd = descriptor.fd();
        let peer = getpeername(fd).ok().flatten();
        // A socket pair has no addresses, so one end is given an abstract one. An empty name has
        // Linux pick it, and nothing can connect to a socket that is connected already.
        let is_own = |maker: rustix::net::UCred| maker.pid == rustix::process::getpid();
        if peer
            .as_ref()
            .is_some_and(|it| it.address_family() == AddressFamily::UNIX)
            && is_nameless(&getsockname(fd)?)
            && peer
                .as_ref()
                .is_some_and(|it| is_nameless(it) || unix_path(it).is_some())
            && sockopt::socket_peercred(fd).is_ok_and(is_own)
        {
            let _ = bind(fd, &SocketAddrUnix::new_unnamed());
        }
        let is_on = |(level, name)| Some((level, name, option(fd, level, name)?));
        let local = getsockname(fd)?;
        Ok(Self {
            descriptor,
            mode: unix_path(&local).and_then(|path| mode_of_socket(&path)),
            unread: None,
            kind: sockopt::socket_type(fd)?,
            protocol: sockopt::socket_protocol(fd)?,
            local,
            peer,
            listens: sockopt::socket_acceptconn(fd)?,
            readiness: descriptor.readiness(),
            send_buffer: sockopt::socket_send_buffer_size(fd)?,
            options: OPTIONS.into_iter().filter_map(is_on).collect(),
        })
    }

    fn is_unix(&self) -> bool {
        self.local.address_family() == AddressFamily::UNIX
    }

    fn leads_to(&self, other: &Self) -> bool {
        (self.is_unix() || self.kind == SocketType::STREAM)
            && self.kind == other.kind
            && self.local != other.local
            && self.peer.as_ref() == Some(&other.local)
            && other.peer.as_ref() == Some(&self.local)
    }

    fn has_ended(&self) -> bool {
        self.readiness.contains(PollFlags::RDHUP)
    }

    /// A socket that has never been used reports only a hang-up.
    fn was_connection(&self) -> bool {
        let is_unused = self.peer.is_none() && self.readiness == PollFlags::HUP;
        [SocketType::STREAM, SocketType::SEQPACKET].contains(&self.kind)
            && !(self.listens || is_unused)
    }

    /// Copies the messages that it holds, and leaves them there.
    fn peek(&self) -> io::Result<Vec<Vec<u8>>> {
        // Even a look would take an error that the program is to get.
        if self.readiness.contains(PollFlags::ERR) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        const ALL_SENT: c_int = 0;
        let (fd, mut messages, mut unsent) = (self.descriptor.fd(), Vec::new(), ALL_SENT);
        if !self.is_unix() {
            // SAFETY: the request writes one number.
            unsafe { libc::ioctl(fd.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut unsent) };
        }
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let mut total = 0;
        if self.readiness.contains(PollFlags::IN) {
            let most = self.send_buffer.max(ioctl_fionread(fd)? as usize);
            let mut buffer = vec![0; most];
            // With an offset, each look goes on from the last. TCP shows all in one.
            let look_from = |offset: c_int| {
                set_option(fd, SOL_SOCKET, libc::SO_PEEK_OFF, &offset.to_ne_bytes());
            };
            look_from(if self.is_unix() { 0 } else { -1 });
            while let Ok((count @ 1.., _)) = recv(fd, &mut buffer[..], flags) {
                messages.push(buffer[..count].to_vec());
                total += count;
                if !self.is_unix() {
                    break;
                }
            }
            look_from(-1);
        }
        match unsent == ALL_SENT && total >= ioctl_fionread(fd)? as usize {
            true => Ok(messages),
            false => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn create(&self) -> io::Result<OwnedFd> {
        let made = socket(self.local.address_family(), self.kind, self.protocol)?;
        self.set_options(made.as_fd());
        Ok(made)
    }

    fn set_options(&self, made: BorrowedFd) {
        for (level, name, value) in &self.options {
            set_option(made, *level, *name, value);
        }
        if self.is_unix() {
            // Linux doubles what it is given.
            let _ = sockopt::set_socket_send_buffer_size(made, self.send_buffer / 2);
        }
    }

    fn open_again(&self) -> io::Result<()> {
        let made = self.create()?;
        if self.listens {
            // The dead kernel's connections linger on the port.
            sockopt::set_socket_reuseaddr(&made, true)?;
        }
        if let Some(path) = unix_path(&self.local) {
            self.make_way(&path)?;
        }
        let has_no_port = SocketAddr::try_from(self.local.clone()).is_ok_and(|it| it.port() == 0);
        if !(has_no_port || is_nameless(&self.local)) {
            bind(&made, &self.local)?;
        }
        if let Some((path, mode)) = unix_path(&self.local).zip(self.mode) {
            chmod(path, mode)?;
        }
        match &self.peer {
            Some(peer) => connect(&made, peer)?,
            None if self.listens => listen(&made, libc::SOMAXCONN)?,
            None => {}
        }
        self.descriptor.restore(made)
    }

    /// A socket's file outlives it, and would be in the way.
    fn make_way(&self, path: &Path) -> io::Result<()> {
        if self.mode.is_none() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let caller = self.create()?;
        ioctl_fionbio(&caller, true)?;
        if mode_of_socket(path).is_some()
            && connect(&caller, &self.local) == Err(Errno::CONNREFUSED)
        {
            unlink(path)?;
        }
        Ok(())
    }

    /// Gives it the messages that it had, through its new peer.
    fn refill(&self, peer: &OwnedFd) -> io::Result<()> {
        for message in self.unread.as_ref().ok_or(io::ErrorKind::NotFound)? {
            if send(peer, message, SendFlags::DONTWAIT)? < message.len() {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    /// Writes fail with `EPIPE`. Unless it had ended by itself, a read fails with `ECONNRESET`.
    fn hang_up(&self) -> io::Result<()> {
        let has_messages = self.kind == SocketType::SEQPACKET;
        let (made, peer) = unix_pair(if has_messages {
            self.kind
        } else {
            SocketType::STREAM
        })?;
        if !self.has_ended() || self.refill(&peer).is_err() {
            // That is what a peer causes when it goes without reading.
            send(&made, &[0], SendFlags::empty())?;
        }
        self.descriptor.restore(made)
    }

    /// `None` for one that had ended before, or that led to a child, which is named itself.
    fn name(&self, all: &[Self]) -> Option<String> {
        let is_accepted = all.iter().any(|it| it.listens && it.shares_port(self));
        match &self.peer {
            _ if self.has_ended() => None,
            Some(_) if is_accepted => Some(format!("clients of {}", shown(&self.local)?)),
            Some(peer) => shown(peer),
            None if self.was_connection() => None,
            None => Some(format!("the socket at {}", shown(&self.local)?)),
        }
    }

    fn shares_port(&self, other: &Self) -> bool {
        let port = |it: &Self| SocketAddr::try_from(it.local.clone()).map(|it| it.port());
        self.local == other.local || (port(self).is_ok() && port(self) == port(other))
    }
}

fn join(pair: &[Socket; 2]) -> io::Result<()> {
    let first = &pair[0];
    let made: [OwnedFd; 2] = match SocketAddr::try_from(first.local.clone()) {
        Ok(mut address) => {
            // The old ports linger.
            address.set_port(0);
            let (listener, caller) = (first.create()?, first.create()?);
            bind(&listener, &address)?;
            listen(&listener, 1)?;
            connect(&caller, &getsockname(&listener)?)?;
            let called = accept(&listener)?;
            // With the host's network, another process could have come first.
            if getpeername(&called)? != Some(getsockname(&caller)?) {
                return Err(io::ErrorKind::AddrInUse.into());
            }
            [called, caller]
        }
        Err(_) => unix_pair(first.kind)?.into(),
    };
    for (socket, own) in pair.iter().zip(&made) {
        socket.set_options(own.as_fd());
    }
    for (socket, (own, other)) in pair.iter().zip(made.iter().zip(made.iter().rev())) {
        socket.refill(other)?;
        if socket.has_ended() {
            shutdown(other, Shutdown::Write)?;
        }
        socket.descriptor.restore(own)?;
    }
    Ok(())
}

fn unix_pair(kind: SocketType) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::UNIX, kind, SocketFlags::empty(), None)
}

fn mode_of_socket(path: &Path) -> Option<Mode> {
    let mode = stat(path).ok()?.st_mode;
    (FileType::from_raw_mode(mode).is_socket()).then(|| Mode::from_raw_mode(mode))
}

fn is_nameless(address: &SocketAddrAny) -> bool {
    address.addr_len() as usize <= size_of::<libc::sa_family_t>()
}

fn unix_path(address: &SocketAddrAny) -> Option<PathBuf> {
    let address = SocketAddrUnix::try_from(address.clone()).ok()?;
    Some(std::ffi::OsStr::from_bytes(address.path_bytes()?).into())
}

fn shown(address: &SocketAddrAny) -> Option<String> {
    let by_port = SocketAddr::try_from(address.clone()).map(|it| it.to_string());
    by_port
        .ok()
        .or_else(|| Some(format!("{:?}", unix_path(address)?)))
}

/// `None` if it is off.
fn option(socket: BorrowedFd, level: c_int, name: c_int) -> Option<Value> {
    let (mut value, mut length) = (Value::default(), size_of::<Value>() as libc::socklen_t);
    let into = value.as_mut_ptr().cast();
    // SAFETY: it writes no more than the length.
    unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, into, &mut length) };
    (value != Value::default()).then_some(value)
}

fn set_option(socket: BorrowedFd, level: c_int, name: c_int, value: &[u8]) {
    let (start, length) = (value.as_ptr().cast(), value.len() as libc::socklen_t);
    // SAFETY: it reads no more than the length.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, start, length) };
}
