//! Standard output, written by a thread of its own so that no reader can block the runtime.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tokio::sync::watch;
use tokio::time::timeout;

/// Writers wait for [`StdoutWriter::wait_for_space`], which bounds the queue to this and one more message.
const QUEUED_BYTES: usize = 64 * 1024;
/// Small, so that a slow reader is seen to move.
const PIECE_BYTES: usize = 4096;
const STALL: Duration = Duration::from_secs(10);
/// How soon a reader that has gone is noticed when there is nothing to write.
const GLANCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct StdoutWriter {
    queue: mpsc::Sender<String>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    unwritten: usize,
    broken: Option<String>,
}

impl StdoutWriter {
    pub fn open() -> io::Result<Self> {
        let (queue, messages) = mpsc::channel();
        let writer = Self {
            queue,
            state: watch::Sender::default(),
        };
        let state = writer.state.clone();
        std::thread::Builder::new()
            .name("stdout".into())
            .spawn(move || match copy(&messages, &state) {
                Ok(()) => {}
                Err(Errno::PIPE) => fail(&state, "Standard output was closed.".into()),
                Err(error) => fail(&state, format!("Cannot write to standard output: {error}.")),
            })?;
        tokio::spawn(watch_for_stall(writer.state.clone()));
        Ok(writer)
    }

    /// Never waits. Once the writer is broken, the text is dropped.
    pub fn write(&self, text: String) {
        // Only the first of the waiting messages starts the stall's clock.
        self.state.send_if_modified(|state| {
            state.unwritten += text.len();
            !text.is_empty() && state.unwritten == text.len()
        });
        if !text.is_empty() && self.fault().is_none() {
            let _ = self.queue.send(text);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.state.borrow().unwritten == 0
    }

    pub async fn wait_for_space(&self) {
        self.until(|state| state.unwritten < QUEUED_BYTES).await;
    }

    /// Waits until all is written, or says why it never will be.
    pub async fn flush(&self) -> Result<(), String> {
        self.until(|state| state.unwritten == 0).await;
        let state = self.state.borrow();
        state
            .broken
            .clone()
            .filter(|_| state.unwritten > 0)
            .map_or(Ok(()), Err)
    }

    /// Resolves to the reason once the reader has gone or stalled.
    pub async fn broken(&self) -> String {
        self.until(|_| false).await;
        self.fault().unwrap_or_default()
    }

    fn fault(&self) -> Option<String> {
        self.state.borrow().broken.clone()
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| holds(state) || state.broken.is_some())
            .await;
    }
}

fn fail(state: &watch::Sender<State>, why: String) {
    state.send_modify(|state| _ = state.broken.get_or_insert(why));
}

fn copy(messages: &mpsc::Receiver<String>, state: &watch::Sender<State>) -> Result<(), Errno> {
    let stdout = rustix::stdio::stdout();
    loop {
        let message = match messages.recv_timeout(GLANCE) {
            Ok(message) => message,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                let hung_up = poll(
                    &mut [PollFd::new(&stdout, PollFlags::empty())],
                    Some(&Timespec::default()),
                );
                if hung_up == Ok(1) {
                    return Err(Errno::PIPE);
                }
                continue;
            }
        };
        let mut rest = message.as_bytes();
        while !rest.is_empty() {
            match rustix::io::write(stdout, &rest[..rest.len().min(PIECE_BYTES)]) {
                Ok(written) => {
                    rest = &rest[written..];
                    state.send_modify(|state| state.unwritten -= written);
                }
                // Whoever shares the descriptor may have made it non-blocking.
                Err(Errno::AGAIN | Errno::INTR) => {
                    _ = poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None)
                }
                Err(error) => return Err(error),
            }
        }
    }
}

async fn watch_for_stall(state: watch::Sender<State>) {
    let mut changes = state.subscribe();
    // Counted in ticks, so that time spent suspended by Ctrl-Z is not held against the reader.
    let mut still = Duration::ZERO;
    while still < STALL {
        let _ = changes.wait_for(|state| state.unwritten > 0).await;
        still = timeout(GLANCE, changes.changed())
            .await
            .map_or(still + GLANCE, |_| Duration::ZERO);
    }
    fail(
        &state,
        format!("Nothing read standard output for {} s.", STALL.as_secs()),
    );
}
