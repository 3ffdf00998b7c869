//! Connects a kernel's sockets for it, to Unix sockets only where it may write, and to its gateway.
//!
//! The call cannot simply go ahead once judged: another thread could change the address meanwhile.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{OFlags, getxattr};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{Call, Caller, Judge, Ruling, field};
use crate::error::checked;
use crate::kin::mark_of;
use crate::paths::{own_path, within};

fn ports() -> MutexGuard<'static, BTreeMap<u64, u16>> {
    static BY_MARK: Mutex<BTreeMap<u64, u16>> = Mutex::new(BTreeMap::new());
    BY_MARK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A copy's processes still ask for the first kernel's port. From now on they get this one.
pub fn redirect_gateway(mark: u64, port: Option<u16>) {
    match port {
        Some(port) => ports().insert(mark, port),
        None => ports().remove(&mark),
    };
}

/// Gives a new TCP socket that is connected to the gateway already.
///
/// Linux lets a socket that has once been connected neither listen nor connect again, unless
/// `connect` resets it, which is judged. That holds only after a `connect` that waited.
pub(super) fn to_gateway(judge: &Judge, call: &Call) -> io::Result<Ruling> {
    let port = judge.plan.only_port().ok_or(Errno::ACCESS)?;
    let own_port = mark_of(call.pid as i32).and_then(|mark| ports().get(&mark).copied());
    let port = own_port.unwrap_or(port);
    let flags = OFlags::from_bits_retain(call.data.args[1] as u32);
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_nonblocking(flags.contains(OFlags::NONBLOCK))?;
    Ok(Ruling::Opened(stream.into(), flags & OFlags::CLOEXEC))
}

pub(super) fn connect(judge: &Judge, call: &Call) -> io::Result<Ruling> {
    let [descriptor, pointer, length, ..] = call.data.args;
    let mut address = [0; size_of::<libc::sockaddr_storage>()];
    let address = address.get_mut(..length as u32 as usize);
    let address = address.ok_or(Errno::INVAL)?;
    let caller = Caller { thread: call.pid };
    caller.read(pointer, address)?;
    let (family, rest) = address.split_first_chunk().ok_or(Errno::INVAL)?;
    let family = i32::from(u16::from_ne_bytes(*family));
    if let Some(port) = judge.plan.only_port().filter(|_| family != libc::AF_UNIX) {
        let gateway = [&port.to_be_bytes()[..], &Ipv4Addr::LOCALHOST.octets()].concat();
        let is_gateway = family == libc::AF_INET && rest.starts_with(&gateway);
        return is_gateway
            .then_some(Ruling::Done)
            .ok_or(Errno::ACCESS.into());
    }
    let path_target = (family == libc::AF_UNIX)
        .then(|| allowed_socket(judge, caller, rest))
        .transpose()?;

    let socket = callers_socket(judge, call, descriptor as RawFd)?;
    judge.still_waiting(call)?;
    if let Some(target) = path_target {
        rustix::net::connect(&socket, &SocketAddrUnix::new(own_path(&target))?)?;
    } else {
        let (start, length) = (address.as_ptr().cast(), address.len() as libc::socklen_t);
        // SAFETY: the call reads `length` bytes of our own copy of the address.
        checked(unsafe { libc::connect(socket.as_raw_fd(), start, length) })?;
    }
    Ok(Ruling::Done)
}

fn allowed_socket(judge: &Judge, caller: Caller, name: &[u8]) -> io::Result<OwnedFd> {
    let path = name.split(|&byte| byte == 0).next().unwrap_or_default();
    if path.is_empty() {
        // An abstract name could be anyone's.
        return Err(Errno::ACCESS.into());
    }
    let path = Path::new(OsStr::from_bytes(path));
    let target = caller.find(libc::AT_FDCWD, path, OFlags::empty())?;
    if within(&own_path(&target).read_link()?, &judge.plan.writable) {
        Ok(target)
    } else {
        Err(Errno::ACCESS.into())
    }
}

fn callers_socket(judge: &Judge, call: &Call, descriptor: RawFd) -> io::Result<OwnedFd> {
    let process = Caller { thread: call.pid }.process()?;
    let process = Pid::from_raw(process).ok_or(Errno::SRCH)?;
    let shared = pidfd_open(process, PidfdFlags::empty())
        .and_then(|process| pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()));
    match shared {
        Err(Errno::PERM | Errno::NOSYS) => substitute(judge, call, descriptor),
        shared => Ok(shared?),
    }
}

/// Docker forbids `pidfd_getfd`. There the caller gets a new socket of the same kind, without the
/// options or the address that it had set on the old one.
fn substitute(judge: &Judge, call: &Call, descriptor: RawFd) -> io::Result<OwnedFd> {
    let theirs = format!("/proc/{}/fd/{descriptor}", call.pid);
    let mut protocol = [0; 32];
    let length = getxattr(theirs, "system.sockprotoname", &mut protocol[..]);
    let (family, kind) = match &protocol[..length.map_err(|_| Errno::NOTSOCK)?] {
        b"TCP\0" => (AddressFamily::INET, SocketType::STREAM),
        b"TCPv6\0" => (AddressFamily::INET6, SocketType::STREAM),
        b"UDP\0" => (AddressFamily::INET, SocketType::DGRAM),
        b"UDPv6\0" => (AddressFamily::INET6, SocketType::DGRAM),
        b"UNIX\0" | b"UNIX-STREAM\0" => (AddressFamily::UNIX, SocketType::STREAM),
        _ => return Err(Errno::ACCESS.into()),
    };
    let details = std::fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", call.pid))?;
    let flags = u32::from_str_radix(field(&details, "flags:")?, 8).map_err(io::Error::other)?;
    let waiting = SocketFlags::from_bits_retain(flags) & SocketFlags::NONBLOCK;
    let ours = socket_with(family, kind, waiting | SocketFlags::CLOEXEC, None)?;
    let on_exec = flags & libc::O_CLOEXEC as u32;
    judge.replace(call, descriptor, ours.as_fd(), on_exec)?;
    Ok(ours)
}
