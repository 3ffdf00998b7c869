//! The manager's end of a socket that carries frames.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;

use super::watched::Watched;
use crate::wire::{self, FrameError, FrameReader};

const READ_BYTES: usize = 64 * 1024;

pub enum Received<T> {
    Message(T),
    Nonsense(FrameError),
    Closed,
}

pub struct Link {
    socket: Watched,
    incoming: Incoming,
    outgoing: Outgoing,
}

#[derive(Default)]
struct Incoming {
    frames: FrameReader,
    state: Stream,
    takes_descriptors: bool,
    descriptors: VecDeque<OwnedFd>,
}

#[derive(Default, PartialEq)]
enum Stream {
    #[default]
    Open,
    Ended,
    /// Its end or its nonsense has been reported, and nothing more is read.
    Done,
}

#[derive(Default)]
struct Outgoing {
    frames: VecDeque<(Vec<u8>, Vec<OwnedFd>)>,
    /// Of the first frame.
    sent: usize,
    held_bytes: usize,
}

impl Link {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            socket: Watched::new(socket, Interest::READABLE)?,
            incoming: Incoming::default(),
            outgoing: Outgoing::default(),
        })
    }

    /// For a trusted peer, whose messages may each bring a descriptor.
    pub fn taking_descriptors(mut self) -> Self {
        self.incoming.takes_descriptors = true;
        self
    }

    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.incoming.descriptors.pop_front()
    }

    /// For a message that always fits in a frame.
    pub fn send(&mut self, message: &impl Serialize) {
        let _ = self.send_with(message, None);
    }

    /// Sends what it can at once, and the rest as it is polled. A peer that has gone is no error.
    pub fn send_with(
        &mut self,
        message: &impl Serialize,
        descriptors: impl IntoIterator<Item = OwnedFd>,
    ) -> Result<(), FrameError> {
        let frame = wire::encode(message)?;
        self.outgoing.held_bytes += frame.capacity();
        (self.outgoing.frames).push_back((frame, descriptors.into_iter().collect()));
        self.outgoing.flush(self.socket.as_fd());
        Ok(())
    }

    pub fn backlog(&self) -> usize {
        self.outgoing.held_bytes
    }

    pub fn poll<T: DeserializeOwned>(&mut self, context: &mut Context<'_>) -> Poll<Received<T>> {
        self.poll_outgoing(context);
        loop {
            if let Some(received) = self.incoming.take() {
                return Poll::Ready(received);
            }
            if self.incoming.state == Stream::Done {
                return Poll::Pending;
            }
            let read = |socket: BorrowedFd| match self.incoming.takes_descriptors {
                // A descriptor cuts a read short, so more may be waiting.
                true => self.incoming.read_with_descriptor(socket) == 0,
                false => self.incoming.read(socket) < READ_BYTES,
            };
            ready!(self.socket.poll_ready(context, Interest::READABLE, read));
        }
    }

    fn poll_outgoing(&mut self, context: &mut Context<'_>) {
        // Watching for room all the time would wake the manager whenever the peer reads.
        while !self.outgoing.frames.is_empty() {
            let _ = self.socket.watch(Interest::READABLE | Interest::WRITABLE);
            let write = |socket: BorrowedFd| self.outgoing.flush(socket);
            if self
                .socket
                .poll_ready(context, Interest::WRITABLE, write)
                .is_pending()
            {
                return;
            }
        }
        let _ = self.socket.watch(Interest::READABLE);
    }

    /// What a peer that has died left unread. Afterwards the link is fit for its successor.
    pub fn take_last_message<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Some(Received::Message(message)) = self.incoming.take() {
                return Some(message);
            }
            if self.incoming.read(self.socket.as_fd()) == 0 {
                self.incoming = Incoming::default();
                self.outgoing = Outgoing::default();
                return None;
            }
        }
    }

    /// The peer reads the end of the stream.
    pub fn hang_up(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }
}

impl Incoming {
    fn take<T: DeserializeOwned>(&mut self) -> Option<Received<T>> {
        let last = match (&self.state, self.frames.take()) {
            (Stream::Done, _) | (Stream::Open, Ok(None)) => return None,
            (_, Ok(Some(message))) => return Some(Received::Message(message)),
            (Stream::Ended, Ok(None)) => Received::Closed,
            (_, Err(error)) => Received::Nonsense(error),
        };
        *self = Self {
            state: Stream::Done,
            ..Self::default()
        };
        Some(last)
    }

    fn read(&mut self, socket: BorrowedFd) -> usize {
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let read = rustix::io::read(socket, &mut buffer);
        self.take_in(read.map(|(bytes, _)| &*bytes))
    }

    fn read_with_descriptor(&mut self, socket: BorrowedFd) -> usize {
        let mut buffer = [0; 4096];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(&mut buffer)];
        let read = recvmsg(socket, slices, &mut attached, RecvFlags::CMSG_CLOEXEC);
        if let Some(RecvAncillaryMessage::ScmRights(rights)) = attached.drain().next() {
            self.descriptors.extend(rights);
        }
        self.take_in(read.map(|read| &buffer[..read.bytes]))
    }

    fn take_in(&mut self, read: Result<&[u8], Errno>) -> usize {
        match read {
            Ok(bytes) if !bytes.is_empty() => {
                if self.state == Stream::Open {
                    self.frames.feed(bytes);
                }
                return bytes.len();
            }
            Err(Errno::AGAIN) => {}
            _ if self.state == Stream::Open => self.state = Stream::Ended,
            _ => {}
        }
        0
    }
}

impl Outgoing {
    /// True if the socket is full.
    fn flush(&mut self, socket: BorrowedFd) -> bool {
        while let Some((frame, descriptors)) = self.frames.front_mut() {
            let attached: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            match wire::send(socket, &frame[self.sent..], &attached) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return true,
                Err(_) => self.sent = frame.len(),
            }
            descriptors.clear();
            if self.sent == frame.len() {
                self.held_bytes -= frame.capacity();
                self.sent = 0;
                self.frames.pop_front();
            }
        }
        false
    }
}
