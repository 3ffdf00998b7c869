//! Bounds what waits for a caller who does not read.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use tokio::sync::{Mutex, Notify};

/// With this much unwritten, no further line is built.
const UNREAD_BYTES: usize = 32 * 1024 * 1024;
/// With this much, lines are built one at a time, and other connections get a turn between them.
const CROWDED_BYTES: usize = 1024 * 1024;
const SPARE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Budget {
    unread: AtomicUsize,
    /// Only the first in line listens, so that one written line does not wake thousands.
    line: Mutex<()>,
    freed: Notify,
}

/// A line that counts against its connection's budget until it is dropped.
pub struct Unread {
    pub bytes: Vec<u8>,
    budget: Arc<Budget>,
}

impl Budget {
    pub fn charge(self: &Arc<Self>, mut bytes: Vec<u8>) -> Unread {
        // A buffer that grew by doubling could hold twice what is counted.
        if bytes.capacity() - bytes.len() > SPARE_BYTES {
            bytes.shrink_to_fit();
        }
        self.unread.fetch_add(bytes.len(), Ordering::SeqCst);
        Unread {
            bytes,
            budget: self.clone(),
        }
    }

    fn holds(&self, bytes: usize) -> bool {
        self.unread.load(Ordering::SeqCst) >= bytes
    }

    /// Waits until another line may be built.
    pub async fn room(&self) {
        if self.holds(CROWDED_BYTES) {
            let _first = self.line.lock().await;
            tokio::task::yield_now().await;
            while self.holds(UNREAD_BYTES) {
                self.freed.notified().await;
            }
        }
    }

    /// Polls `answer` only while there is room, since any poll may be the one that builds it.
    pub async fn pace<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        loop {
            self.room().await;
            let mut has_turn = true;
            let step = poll_fn(|context| {
                if std::mem::take(&mut has_turn) || !self.holds(CROWDED_BYTES) {
                    answer.as_mut().poll(context).map(Some)
                } else {
                    Poll::Ready(None)
                }
            });
            if let Some(answer) = step.await {
                return answer;
            }
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let budget = &self.budget;
        if budget.unread.fetch_sub(self.bytes.len(), Ordering::SeqCst) >= UNREAD_BYTES {
            budget.freed.notify_one();
        }
    }
}
