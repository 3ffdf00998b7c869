//! A pipe that is a kernel's standard output, its standard error, or both.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cellkeep_kernel::CellSink;
use cellkeep_kernel::limits::LATE_OUTPUT_BYTES;
use rustix::pipe::fcntl_setpipe_size;
use tokio::io::Interest;
use tokio::time::{Instant, Sleep, sleep};

use super::watched::Watched;

const CHUNK_BYTES: usize = 64 * 1024;
/// Linux limits the total of a user's pipes, so only a flooded one is enlarged.
const FLOODED_PIPE_BYTES: usize = 1024 * 1024;
/// This many reads in a row, each this soon after the last, make a flood.
const FLOOD_READS: u32 = 16;
const FLOOD_GAP: Duration = Duration::from_millis(1);
/// Between cells only the tail is kept, so a flood gets little of the manager's time.
const IDLE_PAUSE: Duration = Duration::from_millis(10);
/// Leaves room for the line that says how much is missing.
const LATE_TAIL_BYTES: usize = LATE_OUTPUT_BYTES - 64;

/// How git ends its complaint when it cannot replace a config file that is a mount point.
const GIT_COMPLAINT: &[u8] = b".git/config: Device or resource busy";
const GIT_HINT: &str = "[Hint: the sandbox keeps .git/config read-only, whatever the settings. Use \
    `git config --global`, which lasts for this session, or give a URL in place of a remote's name. \
    Ask the user for a change that must last.]\n";

pub struct Output {
    pipe: Watched,
    destination: Destination,
    last_read: Instant,
    quick_reads: u32,
    /// In a flood the pipe is read by the clock: a wake-up for each line would slow the writer.
    flood: Option<Flood>,
}

enum Flood {
    Reading { found_any: bool },
    Pausing(Pin<Box<Sleep>>),
}

#[derive(Default)]
struct Late {
    tail: Vec<u8>,
    dropped: u64,
}

/// Where what is read goes.
struct Destination {
    /// The sink's method for this stream.
    write: Write,
    late: Late,
}

type Write = fn(&dyn CellSink, &[u8]);

impl Output {
    pub fn new(pipe: OwnedFd, write: Write) -> io::Result<Self> {
        Ok(Self {
            pipe: Watched::new(pipe, Interest::READABLE)?,
            destination: Destination {
                write,
                late: Late::default(),
            },
            last_read: Instant::now(),
            quick_reads: 0,
            flood: None,
        })
    }

    /// Moves one chunk to the running cell, or else to the late output.
    pub fn poll(&mut self, context: &mut Context<'_>, sink: Option<&dyn CellSink>) -> Poll<()> {
        if self.flood.is_some() {
            return self.poll_flood(context, sink);
        }
        let mut moved = Some(0);
        ready!(self.pipe.poll_ready(context, Interest::READABLE, |pipe| {
            moved = move_chunk(pipe, sink, &mut self.destination);
            moved != Some(CHUNK_BYTES)
        }));
        let now = Instant::now();
        let is_quick = now - std::mem::replace(&mut self.last_read, now) < FLOOD_GAP;
        self.quick_reads = if is_quick { self.quick_reads + 1 } else { 0 };
        if moved.is_none() {
            self.pipe.unwatch();
        } else if self.quick_reads >= FLOOD_READS || sink.is_some_and(CellSink::is_behind) {
            self.pipe.unwatch();
            if sink.is_some() {
                let _ = fcntl_setpipe_size(&self.pipe, FLOODED_PIPE_BYTES);
            }
            self.flood = Some(Flood::Reading { found_any: true });
        }
        Poll::Ready(())
    }

    fn poll_flood(&mut self, context: &mut Context<'_>, sink: Option<&dyn CellSink>) -> Poll<()> {
        if let Some(Flood::Pausing(pause)) = &mut self.flood {
            ready!(pause.as_mut().poll(context));
        }
        if sink.is_some_and(CellSink::is_behind) {
            self.flood = Some(Flood::Pausing(Box::pin(sleep(FLOOD_GAP))));
            return Poll::Ready(());
        }
        let found_any = matches!(self.flood, Some(Flood::Reading { found_any: true }));
        self.flood = match move_chunk(self.pipe.as_fd(), sink, &mut self.destination) {
            None | Some(0) if !found_any && self.pipe.watch(Interest::READABLE).is_ok() => {
                let _ = fcntl_setpipe_size(&self.pipe, CHUNK_BYTES);
                self.quick_reads = 0;
                None
            }
            _ if sink.is_none() => Some(Flood::Pausing(Box::pin(sleep(IDLE_PAUSE)))),
            Some(CHUNK_BYTES) => Some(Flood::Reading { found_any: true }),
            _ => Some(Flood::Pausing(Box::pin(sleep(FLOOD_GAP)))),
        };
        Poll::Ready(())
    }

    /// Moves all that the pipe holds now, however fast a thread or a child refills it.
    pub fn drain(&mut self, sink: Option<&dyn CellSink>) {
        let mut left = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize;
        while left > 0 {
            match move_chunk(self.pipe.as_fd(), sink, &mut self.destination) {
                Some(moved @ 1..) => left = left.saturating_sub(moved),
                _ => break,
            }
        }
        // Many cells in a row that print a line each are no flood.
        self.quick_reads = 0;
    }

    /// What was written while no cell ran.
    pub fn take_late(&mut self) -> Vec<u8> {
        self.drain(None);
        let Late { tail, dropped } = std::mem::take(&mut self.destination.late);
        match dropped {
            0 => tail,
            _ => [
                format!("[{dropped} earlier bytes dropped]\n").as_bytes(),
                &tail,
            ]
            .concat(),
        }
    }

    /// Adds a line of ours to what the cell, or else the next cell, will show.
    pub fn remark(&mut self, sink: Option<&dyn CellSink>, line: &str) {
        self.drain(sink);
        deliver(line.as_bytes(), sink, &mut self.destination);
    }
}

/// `None` once every writer has gone.
fn move_chunk(
    pipe: BorrowedFd,
    sink: Option<&dyn CellSink>,
    to: &mut Destination,
) -> Option<usize> {
    let mut buffer = [MaybeUninit::uninit(); CHUNK_BYTES];
    match rustix::io::read(pipe, &mut buffer) {
        Ok(([], _)) => None,
        Ok((bytes, _)) => {
            deliver(bytes, sink, to);
            Some(bytes.len())
        }
        Err(_) => Some(0),
    }
}

fn deliver(bytes: &[u8], sink: Option<&dyn CellSink>, to: &mut Destination) {
    let Destination { write, late } = to;
    if let Some(sink) = sink {
        write(sink, bytes);
        // It comes from a child, so there is no exception to carry the hint.
        if memchr::memmem::find(bytes, GIT_COMPLAINT).is_some() {
            write(sink, if bytes.ends_with(b"\n") { b"" } else { b"\n" });
            write(sink, GIT_HINT.as_bytes());
        }
        return;
    }
    late.tail.extend_from_slice(bytes);
    let excess = late.tail.len().saturating_sub(LATE_TAIL_BYTES);
    late.tail.drain(..excess);
    late.dropped += excess as u64;
}
