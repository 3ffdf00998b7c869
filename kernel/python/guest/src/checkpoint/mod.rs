//! Checkpoints: after each cell the kernel forks a copy, which sleeps until it is needed.

mod copy;
mod descriptors;
mod fork;
mod heap;
mod identity;
mod imports;
mod losses;
mod mappings;
mod parked;
mod revival;
mod running_loops;
mod stdio;
mod threads;
mod timers;

use cellkeep_keeper::os::SignalSet;
use cellkeep_keeper::progress::Progress;
use pyo3::prelude::*;
use rustix::process::{DumpableBehavior, dumpable_behavior};

pub use self::copy::Waking;
use self::copy::{Baseline, Copier, Side};
use self::descriptors::Descriptor;
pub use self::descriptors::help_with_renames;
use self::threads::Frozen;
pub use self::threads::is_asleep;
pub use self::timers::alarm;

enum State {
    Off,
    /// To be taken when the kernel has a moment.
    Due,
    /// To be taken once the next cell has come.
    Postponed,
    Taken(Baseline),
    /// Tried while idle. The obstacle may be gone when the next cell comes.
    RefusedEarly,
    Refused(String),
}

pub struct Checkpoints {
    progress: &'static Progress,
    copier: Copier,
    state: State,
    has_rollback: bool,
    /// Whether a cell is waiting to start.
    cell_waits: bool,
    /// Whether the keeper has shown that it can freeze this kernel's threads.
    can_freeze: bool,
}

impl Checkpoints {
    pub fn new(progress: &'static Progress, max_mb: Option<u64>) -> Self {
        Self {
            progress,
            copier: Copier {
                progress,
                max_mb: max_mb.unwrap_or(u64::MAX),
                unmarked: Default::default(),
            },
            state: max_mb.map_or(State::Off, |_| State::Due),
            has_rollback: max_mb.is_some(),
            cell_waits: false,
            can_freeze: false,
        }
    }

    pub fn is_due(&self) -> bool {
        matches!(self.state, State::Due)
    }

    pub fn outdate(&mut self) {
        self.cell_waits = false;
        self.state = match self.has_rollback {
            true => State::Due,
            false => State::Off,
        };
    }

    /// Copies are made from a checkpoint, so one is taken for them even with rollback off.
    pub fn demand(&mut self) {
        if matches!(self.state, State::Off) {
            self.state = State::Due;
        }
    }

    /// Says why there is none. The next cell then decides afresh.
    pub fn end_demand(&mut self) -> Result<(), String> {
        let refusal = self.refusal().map(String::from);
        self.cell_waits = false;
        if refusal.is_some() {
            self.state = State::RefusedEarly;
        }
        refusal.map_or(Ok(()), Err)
    }

    pub fn drop_if_off(&mut self) {
        if !self.has_rollback && !matches!(self.state, State::Off) {
            self.progress.retire_checkpoint();
            self.state = State::Off;
        }
    }

    pub fn retake_before_next_cell(&mut self) {
        if matches!(self.state, State::Taken(_)) {
            self.state = State::Postponed;
        }
    }

    /// Asked when a cell is about to start. False once a checkpoint is parked or has been refused.
    pub fn needs_taking(&mut self, runtime: &Bound<'_, PyAny>) -> bool {
        let first_time = !std::mem::replace(&mut self.cell_waits, true);
        match &self.state {
            State::Off | State::Refused(_) => false,
            State::Due | State::Postponed | State::RefusedEarly => true,
            State::Taken(baseline) if first_time && has_moved_on(baseline, runtime) => true,
            State::Taken(_) if self.progress.await_parked() => false,
            State::Taken(_) if first_time => true,
            State::Taken(_) => {
                self.state = State::Refused("its copy of the kernel died".into());
                false
            }
        }
    }

    pub fn refusal(&self) -> Option<&str> {
        match &self.state {
            State::Refused(reason) => Some(reason),
            _ => None,
        }
    }

    /// Why the cell that has just ended leaves a kernel of which no copy would be whole.
    /// Every reply waits for this, and all such causes come with threads.
    pub fn new_obstacle(&mut self) -> Option<String> {
        if !matches!(self.state, State::Taken(_)) || !threads::has_others() {
            return None;
        }
        if !self.can_freeze || dumpable_behavior() != Ok(DumpableBehavior::Dumpable) {
            let mask = SignalSet::all().apply(libc::SIG_SETMASK);
            let refusal = Frozen::new().err();
            mask.apply(libc::SIG_SETMASK);
            self.can_freeze = refusal.is_none();
            if refusal.is_some() {
                return refusal;
            }
        }
        let open = Descriptor::list().ok()?;
        open.iter().find_map(Descriptor::obstacle)
    }

    /// Replaces the checkpoint. If it is ever promoted, this returns a second time, in the copy.
    pub fn take(&mut self, runtime: &Bound<'_, PyAny>) -> Option<Box<Waking>> {
        let order = self.progress.retire_checkpoint();
        match self.copier.copy(runtime, order) {
            Ok(Side::Kernel(baseline)) => {
                self.can_freeze |= baseline.threads.is_some();
                self.state = State::Taken(baseline);
            }
            Ok(Side::Promoted(waking)) => {
                self.has_rollback = waking.has_rollback;
                self.outdate();
                return Some(waking);
            }
            Err(reason) if self.cell_waits => self.state = State::Refused(reason),
            Err(_) => self.state = State::RefusedEarly,
        }
        None
    }
}

/// A rollback goes back to just before its cell. So the checkpoint is replaced if, between the
/// cells, a thread may have changed a variable or another process has written a database.
fn has_moved_on(baseline: &Baseline, runtime: &Bound<'_, PyAny>) -> bool {
    let runs_python = || {
        let answer = runtime.call_method0("has_had_threads");
        answer.and_then(|it| it.is_truthy()).unwrap_or(true)
    };
    baseline.files.iter().any(|file| file.has_changed())
        || (baseline.threads).is_some_and(|at_rest| at_rest.is_exceeded() && runs_python())
}

pub fn holds_descriptors() -> bool {
    Descriptor::list().is_ok_and(|open| !open.is_empty())
}

pub fn flush_files(runtime: &Bound<'_, PyAny>) {
    let _ = Descriptor::list().and_then(|open| copy::flush(runtime, &open));
}
