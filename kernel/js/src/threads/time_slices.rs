//! Shares the processors among cells that compute for long.
//!
//! Left to the system, twenty spinning cells would each be the equal of the manager's own thread,
//! and a request would wait behind them all. So only as many run at once as there are processors,
//! a slice at a time. A cell's first slice is free, and a stop or a peek skips the queue.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::task::Wake;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::bursts;
use super::cell_control::CellControl;

const SLICE: Duration = Duration::from_millis(20);
/// A cell inside a built-in function cannot give its processor back, so its claim runs out.
const LEASE: Duration = Duration::from_millis(100);

static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, usize::from));
static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    running: Vec::new(),
    waiting: VecDeque::new(),
});

struct Queue {
    running: Vec<(Arc<CellControl>, Instant)>,
    waiting: VecDeque<Arc<CellControl>>,
}

impl Queue {
    fn leave(&mut self, cell: &Arc<CellControl>) {
        self.running.retain(|(other, _)| !Arc::ptr_eq(other, cell));
        self.waiting.retain(|other| !Arc::ptr_eq(other, cell));
    }

    fn hand_out(&mut self) {
        self.running.retain(|(_, since)| since.elapsed() < LEASE);
        while self.running.len() < *CORES
            && let Some(next) = self.waiting.pop_front()
        {
            next.wake_by_ref();
            self.running.push((next, Instant::now()));
        }
    }
}

/// One cell's share.
pub(crate) struct Share {
    cell: Arc<CellControl>,
    slice_start: Instant,
    last_look: Instant,
    has_claim: bool,
}

impl Share {
    pub fn new(cell: Arc<CellControl>) -> Self {
        Self {
            cell,
            slice_start: Instant::now(),
            last_look: Instant::now(),
            has_claim: false,
        }
    }

    /// Once the slice is spent, blocks until the cell's next turn.
    pub fn take_turns(&mut self) {
        let now = Instant::now();
        bursts::end_turn_if_spent(&mut self.last_look, now);
        if now - self.slice_start < SLICE {
            return;
        }
        self.has_claim = true;
        let mut queue = QUEUE.lock();
        queue.leave(&self.cell);
        queue.waiting.push_back(self.cell.clone());
        loop {
            queue.hand_out();
            let is_waiting = (queue.waiting.iter()).any(|other| Arc::ptr_eq(other, &self.cell));
            drop(queue);
            if !is_waiting || self.cell.stop().is_some() || self.cell.wants_stack() {
                break;
            }
            self.cell.wait(Some(Instant::now() + LEASE));
            queue = QUEUE.lock();
        }
        self.slice_start = Instant::now();
    }

    /// Blocks as [`CellControl::wait`] does, with the processor given back meanwhile.
    pub fn rest(&mut self, deadline: Option<Instant>) {
        self.give_back();
        self.cell.wait(deadline);
        self.slice_start = Instant::now();
    }

    fn give_back(&mut self) {
        if std::mem::take(&mut self.has_claim) {
            let mut queue = QUEUE.lock();
            queue.leave(&self.cell);
            queue.hand_out();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.give_back();
    }
}
