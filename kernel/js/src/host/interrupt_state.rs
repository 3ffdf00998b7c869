//! How far a running cell is with the requests that other threads made of it.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Sample;
use crate::threads::cell_control::{CellControl, Stop};
use crate::threads::cpu_clock::thread_cpu;
use crate::threads::time_slices::Share;

/// On a loaded machine the grace can pass before the cell gets a processor. It is owed this much
/// processor time too.
const GRACE_CPU: Duration = Duration::from_millis(10);

/// The trap of a cell that outlasted its grace.
#[derive(Debug, thiserror::Error)]
#[error("the cell was killed")]
pub(crate) struct Killed;

pub(crate) struct InterruptState {
    pub control: Arc<CellControl>,
    pub share: Share,
    /// False while the host's own bookkeeping runs, which must finish.
    pub interruptible: bool,
    /// A module of the prelude is loading. Were it interrupted, the engine would keep it as failed,
    /// so only a kill ends it.
    pub is_loading_prelude: bool,
    /// An earlier cell's work would not yield to this cell's stop, and was ended too.
    pub ended_earlier_work: bool,
    /// The thread's processor time when the stop was first seen.
    cpu_at_stop: Option<Duration>,
    pub samples: Vec<Sample>,
}

impl InterruptState {
    pub fn new(control: Arc<CellControl>) -> Self {
        Self {
            share: Share::new(control.clone()),
            control,
            interruptible: false,
            is_loading_prelude: false,
            ended_earlier_work: false,
            cpu_at_stop: None,
            samples: Vec::new(),
        }
    }

    /// Time spent on the host's bookkeeping is not the cell's.
    pub fn restart_cpu_grace(&mut self) {
        self.cpu_at_stop = None;
    }

    /// Whether one in `parts` of the grace is spent.
    pub fn has_spent(&mut self, stop: Stop, parts: u32) -> bool {
        let cpu = thread_cpu();
        let used = cpu.saturating_sub(*self.cpu_at_stop.get_or_insert(cpu));
        stop.asked.elapsed() >= stop.grace / parts && used >= stop.grace.min(GRACE_CPU) / parts
    }
}
