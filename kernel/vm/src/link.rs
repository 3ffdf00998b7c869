//! The keeper's frames on the one stream between the manager and an agent. Both sides use this.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use cellkeep_keeper::wire::{self, FRAME_BYTES, FrameError, FrameReader};
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};

/// Past this, whatever can wait does, so that no flood comes before a stop.
const BEHIND_BYTES: usize = 128 * 1024;
/// Past this, the other side is not reading.
const MOST_BYTES: usize = 3 * FRAME_BYTES;
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Outbox {
    frames: mpsc::UnboundedSender<Vec<u8>>,
    backlog: watch::Sender<usize>,
}

pub struct Inbox {
    stream: Arc<AsyncFd<OwnedFd>>,
    frames: FrameReader,
    chunk: Vec<u8>,
}

/// The future writes what is put in the outbox, and ends only if that fails or falls too far behind.
pub fn open(stream: OwnedFd) -> io::Result<(Outbox, Inbox, impl Future<Output = ()> + Send)> {
    fcntl_setfl(&stream, OFlags::NONBLOCK)?;
    // SAFETY: the registration owns the descriptor, so that stays open.
    let stream = Arc::new(unsafe { AsyncFd::register(stream) }?);
    let (frames, queue) = mpsc::unbounded_channel();
    let (backlog, mut watched) = watch::channel(0);
    let writing = write_all(stream.clone(), queue, backlog.clone());
    let writing = async move {
        tokio::select! {
            _ = writing => {}
            _ = watched.wait_for(|bytes| *bytes > MOST_BYTES) => {}
        }
    };
    let inbox = Inbox {
        stream,
        frames: FrameReader::new(),
        chunk: vec![0; CHUNK_BYTES],
    };
    Ok((Outbox { frames, backlog }, inbox, writing))
}

async fn write_all(
    stream: Arc<AsyncFd<OwnedFd>>,
    mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    backlog: watch::Sender<usize>,
) -> io::Result<()> {
    while let Some(frame) = queue.recv().await {
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let write = |stream: &OwnedFd| Ok(rustix::io::write(stream, rest)?);
            let count = stream.async_io(Interest::WRITABLE, write).await?;
            rest = &rest[count..];
        }
        backlog.send_modify(|bytes| *bytes -= frame.capacity());
    }
    Ok(())
}

impl Outbox {
    /// Fails only for a message that fits no frame.
    pub fn try_send(&self, message: &impl Serialize) -> Result<(), FrameError> {
        let mut frame = wire::encode(message)?;
        frame.shrink_to(frame.len().max(128));
        self.backlog.send_modify(|bytes| *bytes += frame.capacity());
        let _ = self.frames.send(frame);
        Ok(())
    }

    pub fn send(&self, message: &impl Serialize) {
        let _ = self.try_send(message);
    }

    pub fn backlog(&self) -> usize {
        *self.backlog.borrow()
    }

    pub fn is_behind(&self) -> bool {
        self.backlog() > BEHIND_BYTES
    }

    pub async fn room(&self) {
        let mut backlog = self.backlog.subscribe();
        // Many may have waited for the same room.
        while self.is_behind() {
            let _ = backlog.changed().await;
        }
    }
}

impl Inbox {
    /// `None` at the stream's end. Dropping the future loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        loop {
            if let Some(message) = self.frames.take()? {
                return Ok(Some(message));
            }
            let read = |stream: &OwnedFd| Ok(rustix::io::read(stream, &mut self.chunk[..])?);
            match self.stream.async_io(Interest::READABLE, read).await {
                Ok(count @ 1..) => self.frames.feed(&self.chunk[..count]),
                _ => return Ok(None),
            }
        }
    }
}
