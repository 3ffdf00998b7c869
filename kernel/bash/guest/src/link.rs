//! The kernel's end of the control socket.

use std::io;
use std::os::fd::OwnedFd;

use cellkeep_keeper::numbers::{CONTROL, borrow};
use cellkeep_keeper::socket;
use cellkeep_keeper::wire::{self, FrameReader, FromKernel, ToKernel};

#[derive(Default)]
pub struct Link {
    frames: FrameReader,
    descriptors: Vec<OwnedFd>,
}

impl Link {
    pub fn send(&self, message: &FromKernel) -> io::Result<()> {
        let frame = wire::encode(message).map_err(io::Error::other)?;
        socket::send_all(borrow(CONTROL), &frame)
    }

    pub fn next_command(&mut self) -> io::Result<ToKernel> {
        loop {
            if let Some(command) = self.frames.take().map_err(io::Error::other)? {
                return Ok(command);
            }
            match socket::readable(borrow(CONTROL), None).and_then(|_| self.receive()) {
                Err(error) if !socket::is_transient(&error) => return Err(error),
                _ => {}
            }
        }
    }

    /// The one that came with the last command.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptors.pop()
    }

    /// Forgets what was meant for the kernel that this process replaces.
    pub fn take_over(&mut self) {
        while self.receive().is_ok() {}
        *self = Self::default();
    }

    fn receive(&mut self) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        let count = socket::receive(borrow(CONTROL), &mut buffer, &mut self.descriptors)?;
        self.frames.feed(&buffer[..count]);
        Ok(())
    }
}
