//! Writes a file from a blocking task, so that a slow disk holds up no other cell.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Less than this waits for a flush, so that small writes share a task.
const BATCH_BYTES: usize = 64 * 1024;
/// With this much waiting, the writer should pause.
const BEHIND_BYTES: usize = 1024 * 1024;

pub(super) struct WriteBehind {
    runtime: Handle,
    /// One permit for each byte that may still wait for the disk.
    backlog: Arc<Semaphore>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// The task has the file while it writes.
    file: Option<File>,
    is_writing: bool,
    is_closed: bool,
    error: Option<io::Error>,
    /// The bytes in flight follow those in the file, and the waiting ones follow them.
    in_flight: Arc<Vec<u8>>,
    waiting: Vec<u8>,
    waiting_room: Option<OwnedSemaphorePermit>,
}

impl WriteBehind {
    pub fn new(file: File, runtime: Handle, backlog: Arc<Semaphore>) -> Self {
        let state = watch::Sender::new(State {
            file: Some(file),
            ..State::default()
        });
        Self {
            runtime,
            backlog,
            state,
        }
    }

    /// Takes nothing and gives false if the backlog is full.
    pub fn append(&self, bytes: &[u8]) -> bool {
        let size = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let Ok(room) = self.backlog.clone().try_acquire_many_owned(size) else {
            return false;
        };
        self.state.send_modify(|state| {
            state.waiting.extend(bytes);
            match &mut state.waiting_room {
                Some(held) => held.merge(room),
                none => *none = Some(room),
            }
        });
        if self.state.borrow().waiting.len() >= BATCH_BYTES {
            self.flush();
        }
        true
    }

    /// Starts writing all that waits.
    pub fn flush(&self) {
        let mut file = None;
        self.state.send_modify(|state| {
            file = state.file.take_if(|_| !state.waiting.is_empty());
            state.is_writing |= file.is_some();
        });
        if let Some(file) = file {
            let state = self.state.clone();
            self.runtime.spawn_blocking(move || write_out(file, &state));
        }
    }

    /// Flushes, and gives the descriptor back once that is done.
    pub fn close(&self) {
        self.flush();
        self.state
            .send_modify(|state| (state.is_closed, state.file) = (true, None));
    }

    /// Resolves once all that was flushed is written, or has failed.
    pub fn written(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.subscribe();
        async move {
            let _ = state.wait_for(|state| !state.is_writing).await;
        }
    }

    pub fn is_behind(&self) -> bool {
        let state = self.state.borrow();
        state.is_writing && state.waiting.len() >= BEHIND_BYTES
    }

    pub fn failure(&self) -> Option<String> {
        self.state.borrow().error.as_ref().map(ToString::to_string)
    }

    /// Of all `total` bytes: how many the file surely has, and those in `start..end` that it lacks.
    pub fn unwritten(&self, total: u64, start: u64, end: u64) -> (u64, Vec<u8>) {
        let state = self.state.borrow();
        let in_file = total - (state.in_flight.len() + state.waiting.len()) as u64;
        let [start, end] = [start, end].map(|at| at.saturating_sub(in_file) as usize);
        let bytes = state.in_flight.iter().chain(&state.waiting);
        (
            in_file,
            bytes.skip(start).take(end - start).copied().collect(),
        )
    }
}

fn write_out(file: File, shared: &watch::Sender<State>) {
    let (mut file, mut result) = (Some(file), Ok(()));
    loop {
        let mut batch = None;
        shared.send_modify(|state| {
            state.error = std::mem::replace(&mut result, Ok(())).err();
            if state.error.is_none() {
                state.in_flight = Arc::new(std::mem::take(&mut state.waiting));
                batch = (state.waiting_room.take()).map(|room| (state.in_flight.clone(), room));
            }
            if batch.is_none() {
                state.is_writing = false;
                state.file = (file.take()).filter(|_| !state.is_closed && state.error.is_none());
            }
        });
        let (Some((bytes, _room)), Some(file)) = (batch, &mut file) else {
            return;
        };
        result = file.write_all(&bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;

    use super::*;

    #[tokio::test]
    async fn a_stalled_disk_blocks_nobody_and_gets_every_byte_later() {
        const MIB: usize = 1 << 20;
        let (mut disk, end) = io::pipe().unwrap();
        let backlog = Arc::new(Semaphore::new(4 * MIB));
        let file = OwnedFd::from(end).into();
        let writer = WriteBehind::new(file, Handle::current(), backlog.clone());

        assert!(writer.append(&vec![b'a'; 2 * MIB]));
        let mut arrived = vec![0];
        disk.read_exact(&mut arrived).unwrap();
        let taken = [b'b', b'c'].map(|letter| writer.append(&vec![letter; 2 * MIB]));
        assert_eq!(taken, [true, false]);
        assert!(writer.is_behind());
        let middle = 2 * MIB as u64;
        let around = writer.unwritten(2 * middle, middle - 2, middle + 1);
        assert_eq!(around, (0, b"aab".to_vec()));

        writer.close();
        disk.read_to_end(&mut arrived).unwrap();
        writer.written().await;
        assert!(arrived == [vec![b'a'; 2 * MIB], vec![b'b'; 2 * MIB]].concat());
        assert_eq!(backlog.available_permits(), 4 * MIB);
        assert_eq!((writer.failure(), writer.is_behind()), (None, false));
    }
}
