//! A cell's standard input, as the lines that a Jupyter kernel asks for.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::link::watched;

/// A longer line is handed over in pieces.
const LINE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Input {
    /// `None` at the end.
    pipe: Option<AsyncFd<OwnedFd>>,
    unread: Vec<u8>,
    /// So many bytes of `unread` hold no line's end.
    searched: usize,
}

impl Input {
    pub fn new(pipe: Option<OwnedFd>) -> io::Result<Self> {
        Ok(Self {
            pipe: pipe.map(watched).transpose()?,
            ..Self::default()
        })
    }

    /// `None` at the end. Cancelling this loses nothing.
    pub async fn line(&mut self) -> Option<String> {
        let length = loop {
            let fresh = &self.unread[self.searched..];
            if let Some(end) = fresh.iter().position(|byte| *byte == b'\n') {
                break self.searched + end + 1;
            }
            self.searched = self.unread.len();
            let Some(pipe) = self.pipe.as_ref().filter(|_| self.searched < LINE_BYTES) else {
                break self.searched;
            };
            let mut buffer = [0; 16 * 1024];
            let read = |pipe: &OwnedFd| Ok(rustix::io::read(pipe, &mut buffer)?);
            match pipe.async_io(Interest::READABLE, read).await {
                Ok(count @ 1..) => self.unread.extend(&buffer[..count]),
                _ => self.pipe = None,
            }
        };
        self.searched = 0;
        let line: Vec<u8> = self.unread.drain(..length).collect();
        String::from_utf8_lossy(&line)
            .lines()
            .next()
            .map(Into::into)
    }
}
