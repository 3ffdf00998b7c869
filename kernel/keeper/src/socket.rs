//! Blocking use of a socket, whichever mode a cell has put it in.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::wire::{self, MAX_DESCRIPTORS};

pub fn timespec(duration: Duration) -> Timespec {
    Timespec {
        tv_sec: duration.as_secs() as _,
        tv_nsec: duration.subsec_nanos() as _,
    }
}

/// False if `timeout` passed first. A signal ends the wait with `Interrupted`.
pub fn readable(socket: BorrowedFd, timeout: Option<Duration>) -> io::Result<bool> {
    let mut watched = [PollFd::new(&socket, PollFlags::IN)];
    Ok(poll(&mut watched, timeout.map(timespec).as_ref())? > 0)
}

/// Reads without waiting; the end of the stream is an error.
pub fn receive(
    socket: BorrowedFd,
    buffer: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let received = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut attached, flags)?;
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    match received.bytes {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}

pub fn send_all(socket: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match wire::send(socket, bytes, &[]) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if is_transient(&error) => {
                let _ = poll(&mut [PollFd::new(&socket, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

/// The next packet on standard input, which is the socket of the starter and of a zygote.
pub fn next_request() -> io::Result<(wire::ToStarter, Vec<OwnedFd>)> {
    let socket = rustix::stdio::stdin();
    let (mut packet, mut descriptors) = (vec![0; 16 * 1024], Vec::new());
    loop {
        match readable(socket, None).and_then(|_| receive(socket, &mut packet, &mut descriptors)) {
            Ok(count) => return Ok((serde_json::from_slice(&packet[..count])?, descriptors)),
            Err(error) if is_transient(&error) => {}
            Err(error) => return Err(error),
        }
    }
}
