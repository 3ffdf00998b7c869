//! How other threads reach a running cell.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::pool;
use crate::engine::Ticker;

const TICK: Duration = Duration::from_millis(4);
/// A cell that is still being parsed, or waits for its checkpoint, has no stack to show.
const PEEK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Stop {
    pub asked: Instant,
    pub grace: Duration,
}

#[derive(Default)]
pub(crate) struct CellControl {
    pub ticker: Ticker,
    stop: OnceLock<Stop>,
    abandoned: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    woken: bool,
    ticking: bool,
    finished: bool,
    peeks: Vec<(Instant, oneshot::Sender<String>)>,
}

impl CellControl {
    pub fn ask_to_stop(self: &Arc<Self>, grace: Duration) {
        let asked = Instant::now();
        self.stop.get_or_init(|| Stop { asked, grace });
        self.alert();
    }

    /// Ends the cell at once, because nobody wants its kernel any more.
    pub fn abandon(self: &Arc<Self>) {
        self.abandoned.store(true, Ordering::Release);
        self.ask_to_stop(Duration::ZERO);
    }

    pub fn ask_for_stack(self: &Arc<Self>) -> oneshot::Receiver<String> {
        let (reply, stack) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.finished {
            state.peeks.push((Instant::now(), reply));
        }
        drop(state);
        self.alert();
        stack
    }

    /// Wakes a cell that waits, and ticks for one that runs until it has heeded every request.
    fn alert(self: &Arc<Self>) {
        self.wake_by_ref();
        let mut state = self.state.lock();
        if state.finished {
            return;
        }
        self.ticker.tick();
        if !state.ticking {
            let control = self.clone();
            state.ticking = pool::submit(move || control.keep_ticking()).is_ok();
        }
    }

    fn keep_ticking(&self) {
        let mut state = self.state.lock();
        while !state.finished && (self.stop.get().is_some() || !state.peeks.is_empty()) {
            if self.changed.wait_for(&mut state, TICK).timed_out() {
                self.ticker.tick();
            }
            (state.peeks).retain(|(asked, _)| asked.elapsed() < PEEK_PATIENCE);
        }
        state.ticking = false;
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop.get().copied()
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Acquire)
    }

    pub fn wants_stack(&self) -> bool {
        !self.state.lock().peeks.is_empty()
    }

    pub fn answer_stack(&self, stack: &str) {
        for (_, reply) in std::mem::take(&mut self.state.lock().peeks) {
            // The asker may have left.
            let _ = reply.send(stack.to_owned());
        }
    }

    /// Blocks the cell's thread until a request, a tool's answer or the deadline.
    pub fn wait(&self, deadline: Option<Instant>) {
        let mut state = self.state.lock();
        let asleep = |state: &mut State| !state.woken;
        match deadline {
            Some(deadline) => {
                self.changed.wait_while_until(&mut state, asleep, deadline);
            }
            None => self.changed.wait_while(&mut state, asleep),
        }
        state.woken = false;
    }

    /// The cell will run no more code.
    pub fn finish(&self) {
        let mut state = self.state.lock();
        state.finished = true;
        state.peeks.clear();
        self.changed.notify_all();
    }
}

impl Wake for CellControl {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.state.lock().woken = true;
        self.changed.notify_all();
    }
}
