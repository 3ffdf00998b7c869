//! The standard input of a cell that was run with `stdin`.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::Context;

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::Interest;

use super::watched::Watched;

const UNREAD_MIB: usize = 16;

pub struct Input {
    /// `None` once the cell has been given all that it will get.
    pipe: Option<Watched>,
    /// Writing to a pipe that has no reader would raise SIGPIPE in the manager.
    _reader: OwnedFd,
    unread: VecDeque<u8>,
    ended: bool,
}

impl Input {
    /// Also returns the end that the cell reads.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let input = Self {
            pipe: Some(Watched::new(writer, Interest::WRITABLE)?),
            _reader: reader.try_clone()?,
            unread: VecDeque::new(),
            ended: false,
        };
        Ok((input, reader))
    }

    pub fn add(&mut self, text: &str, eof: bool) -> Result<(), String> {
        if self.ended {
            return Err("the cell's input has been closed with eof".into());
        }
        if self.unread.len() + text.len() > UNREAD_MIB << 20 {
            return Err(format!(
                "the cell would have over {UNREAD_MIB} MiB of unread input; let it read, then send again"
            ));
        }
        self.unread.extend(text.as_bytes());
        self.ended = eof;
        Ok(())
    }

    pub fn poll(&mut self, context: &mut Context<'_>) {
        let Some(pipe) = &self.pipe else { return };
        while !self.unread.is_empty() {
            let write = |pipe: BorrowedFd| {
                let written = rustix::io::write(pipe, self.unread.as_slices().0);
                written
                    .map(|count| drop(self.unread.drain(..count)))
                    .is_err()
            };
            if pipe
                .poll_ready(context, Interest::WRITABLE, write)
                .is_pending()
            {
                return;
            }
        }
        if self.ended {
            self.pipe = None;
        }
    }
}
