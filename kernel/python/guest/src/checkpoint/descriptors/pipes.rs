//! Pipes come back with what they held. An end that was a child's is closed, as the child is dead.

use std::io;

use rustix::io::{ioctl_fionread, read, write};
use rustix::pipe::{
    PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, tee,
};

use super::Descriptor;
use crate::checkpoint::losses::Losses;

#[derive(Default)]
pub struct Pipes(Vec<Pipe>);

struct Pipe {
    ends: Vec<Descriptor>,
    capacity: usize,
    unread: io::Result<Vec<u8>>,
}

impl Pipes {
    pub fn add(&mut self, end: Descriptor) {
        let known = self.0.iter().position(|pipe| end.is_of(&pipe.ends[0].stat));
        let index = known.unwrap_or_else(|| {
            self.0.push(Pipe {
                ends: Vec::new(),
                capacity: fcntl_getpipe_size(end.fd()).unwrap_or_default(),
                unread: Ok(Vec::new()),
            });
            self.0.len() - 1
        });
        let pipe = &mut self.0[index];
        pipe.ends.push(end);
        if !end.writes() {
            pipe.unread = peek(&end, pipe.capacity);
        }
    }

    /// Whether any may lead to a child.
    pub fn has_loose_end(&self) -> bool {
        let is_loose = |ends: &[Descriptor]| ends.iter().all(|it| it.writes() == ends[0].writes());
        self.0.iter().any(|pipe| is_loose(&pipe.ends))
    }

    pub fn restore(self, losses: &mut Losses) {
        for pipe in self.0 {
            if pipe.restore().is_err() {
                losses.broken_kinds.push("pipe");
            }
        }
    }
}

impl Pipe {
    fn restore(self) -> io::Result<()> {
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK)?;
        let _ = fcntl_setpipe_size(&writer, self.capacity);
        let unread = self.unread?;
        if write(&writer, &unread)? < unread.len() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        (self.ends.iter())
            .try_for_each(|end| end.restore(if end.writes() { &writer } else { &reader }))
    }
}

/// Copies what a pipe holds, and leaves it there.
fn peek(end: &Descriptor, capacity: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; ioctl_fionread(end.fd())? as usize];
    if !bytes.is_empty() {
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&writer, capacity)?;
        tee(end.fd(), &writer, bytes.len(), SpliceFlags::NONBLOCK)?;
        let count = read(&reader, &mut bytes)?;
        bytes.truncate(count);
    }
    Ok(bytes)
}
