//! The guest's end of the control socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cellkeep_keeper::numbers::{CONTROL, borrow};
use cellkeep_keeper::socket;
use cellkeep_keeper::wire::{self, FrameReader, FromKernel, ToKernel};
use rustix::fs::{OFlags, fcntl_setfl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn send(message: &FromKernel) -> io::Result<()> {
    let frame = wire::encode(message).map_err(io::Error::other)?;
    socket::send_all(borrow(CONTROL), &frame)
}

/// Lets the runtime wait until there is something to read.
pub fn watched(descriptor: impl Into<OwnedFd>) -> io::Result<AsyncFd<OwnedFd>> {
    let descriptor = descriptor.into();
    fcntl_setfl(&descriptor, OFlags::NONBLOCK)?;
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is watched.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

pub struct Commands {
    socket: AsyncFd<OwnedFd>,
    frames: FrameReader,
    descriptors: Vec<OwnedFd>,
}

impl Commands {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            socket: watched(borrow(CONTROL).try_clone_to_owned()?)?,
            frames: FrameReader::new(),
            descriptors: Vec::new(),
        })
    }

    /// The next one, and any descriptor that came with it. Cancelling this loses nothing.
    pub async fn next(&mut self) -> io::Result<(ToKernel, Option<OwnedFd>)> {
        let mut buffer = [0; 16 * 1024];
        loop {
            if let Some(command) = self.frames.take().map_err(io::Error::other)? {
                let takes_one = matches!(command, ToKernel::Setup(_) | ToKernel::Run { .. });
                return Ok((command, self.descriptors.pop_if(|_| takes_one)));
            }
            let receive =
                |it: &OwnedFd| socket::receive(it.as_fd(), &mut buffer, &mut self.descriptors);
            let count = self.socket.async_io(Interest::READABLE, receive).await?;
            self.frames.feed(&buffer[..count]);
        }
    }
}
