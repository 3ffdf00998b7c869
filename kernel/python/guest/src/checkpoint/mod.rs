//! Checkpoints: after each cell the kernel forks a copy, which sleeps until it is needed.

mod descriptors;
mod fork;
mod mappings;

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;
use rustix::process::{Signal, getppid, set_parent_process_death_signal, setpgid};
use rustix::thread::{futex, name, set_name};

use self::descriptors::Descriptors;
pub use self::descriptors::holds_descriptors;
use self::fork::Company;
use self::mappings::SharedMemory;
use crate::board::{self, Board, CHECKPOINT_NAME, PROMOTE};
use crate::os::{self, SignalSet, field, list_proc, read_proc};
use crate::socket::timespec;

/// What a promoted checkpoint lacks of the kernel that it was.
pub struct Losses {
    /// What each dead descriptor led to, as `/proc/self/fd` names it.
    pub descriptors: Vec<String>,
    pub idle_threads: bool,
    pub native_threads: bool,
    pub shared_memory: bool,
}

enum State {
    Off,
    /// To be taken when the kernel has a moment.
    Due,
    /// To be taken once the next cell has come.
    Postponed,
    Taken,
    /// Tried while idle. The obstacle may be gone when the next cell comes.
    RefusedEarly,
    Refused(String),
}

pub struct Checkpoints {
    board: &'static Board,
    max_mb: u64,
    state: State,
    /// Whether a cell is waiting to start.
    cell_waits: bool,
}

impl Checkpoints {
    pub fn new(board: &'static Board, max_mb: Option<u64>) -> Self {
        Self {
            board,
            max_mb: max_mb.unwrap_or(0),
            state: max_mb.map_or(State::Off, |_| State::Due),
            cell_waits: false,
        }
    }

    pub fn is_due(&self) -> bool {
        matches!(self.state, State::Due)
    }

    pub fn outdate(&mut self) {
        self.cell_waits = false;
        if !matches!(self.state, State::Off) {
            self.state = State::Due;
        }
    }

    pub fn retake_before_next_cell(&mut self) {
        if matches!(self.state, State::Taken) {
            self.state = State::Postponed;
        }
    }

    /// Asked when a cell is about to start. False once a checkpoint is parked or has been refused.
    pub fn needs_taking(&mut self) -> bool {
        let first_time = !std::mem::replace(&mut self.cell_waits, true);
        match self.state {
            State::Off | State::Refused(_) => false,
            State::Due | State::Postponed | State::RefusedEarly => true,
            State::Taken if self.await_parked() => false,
            State::Taken if first_time => true,
            State::Taken => {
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

    /// Waits until the copy holds nothing of the kernel's. False if there is no copy.
    pub fn await_parked(&self) -> bool {
        let board = self.board;
        loop {
            let (pid, parked) = (board.checkpoint_pid.load(SeqCst), board.parked.load(SeqCst));
            if pid == 0 || parked == board.order.load(SeqCst) {
                return pid != 0;
            }
            let patience = timespec(Duration::from_millis(20));
            let woken = futex::wait(
                &board.parked,
                futex::Flags::empty(),
                parked,
                Some(&patience),
            );
            if woken.is_err() && !Path::new(&format!("/proc/{pid}")).exists() {
                return false;
            }
        }
    }

    /// Tells the checkpoint to leave. Returns the order under which the next one sleeps.
    pub fn retire(&self) -> u32 {
        self.await_parked();
        self.board.checkpoint_pid.store(0, SeqCst);
        let order = (self.board.order.load(SeqCst) | PROMOTE).wrapping_add(1);
        board::announce(&self.board.order, order);
        order
    }

    /// Replaces the checkpoint. If it is ever promoted, this returns a second time, in the copy.
    pub fn take(&mut self, runtime: &Bound<'_, PyAny>) -> Option<Losses> {
        let order = self.retire();
        match self.fork(runtime, order) {
            Ok(None) => self.state = State::Taken,
            Ok(Some(losses)) => {
                self.outdate();
                return Some(losses);
            }
            Err(reason) if self.cell_waits => self.state = State::Refused(reason),
            Err(_) => self.state = State::RefusedEarly,
        }
        None
    }

    fn fork(&self, runtime: &Bound<'_, PyAny>, order: u32) -> Result<Option<Losses>, String> {
        let status = read_proc("/proc/self/status");
        let (Some(kilobytes), Some(threads)) =
            (field(&status, "RssAnon:"), field(&status, "Threads:"))
        else {
            return Err(
                "the kernel cannot read /proc/self, perhaps for lack of descriptors".into(),
            );
        };
        if kilobytes > self.max_mb.saturating_mul(1024) {
            return Err(format!(
                "the kernel holds {} MiB, more than rollbackMaxMb ({})",
                kilobytes.div_ceil(1024),
                self.max_mb
            ));
        }
        let (company, python_threads) = match threads {
            1 => (Company::Alone, Vec::new()),
            _ => survey_threads(runtime)?,
        };
        let descriptors = Descriptors::survey(|| {
            let own = runtime.call_method0("own_descriptors");
            own.and_then(|own| own.extract()).unwrap_or_default()
        })?;
        let memory = SharedMemory::survey()?;

        let board = self.board;
        board
            .checkpoint_after
            .store(board.ended.load(SeqCst), SeqCst);
        let keeper = getppid();
        let mask = SignalSet::all().apply(libc::SIG_SETMASK);
        let forked = fork::sibling(runtime.py(), company, &board.checkpoint_pid);
        if !matches!(forked, Ok(fork::Side::Copy)) {
            mask.apply(libc::SIG_SETMASK);
            forked.map_err(|error| format!("the kernel could not fork: {error}"))?;
            let native = threads > 1 && has_native_threads(&python_threads);
            board.lacks_native_threads.store(native.into(), SeqCst);
            return Ok(None);
        }

        // A cell's signal to its own group must not reach the copy.
        let _ = setpgid(None, None);
        let own_name = name();
        let _ = set_name(CHECKPOINT_NAME);
        let descriptors = descriptors.let_go();
        while getppid() != keeper && board.order.load(SeqCst) == order {
            std::thread::sleep(Duration::from_micros(50));
        }
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        board::announce(&board.parked, order);
        sleep_until_promoted(board, order);

        let _ = own_name.and_then(|name| set_name(&name));
        while SignalSet::all().take_pending() {}
        memory.restore_semaphores();
        fork::wake(runtime.py(), company);
        mask.apply(libc::SIG_SETMASK);
        Ok(Some(Losses {
            descriptors,
            idle_threads: company == Company::IdlePythonThreads,
            native_threads: board.lacks_native_threads.load(SeqCst) > 0,
            shared_memory: memory.holds_data(),
        }))
    }
}

fn sleep_until_promoted(board: &Board, order: u32) {
    loop {
        match board.order.load(SeqCst) {
            now if now == order => {
                _ = futex::wait(&board.order, futex::Flags::empty(), order, None)
            }
            now if now == order | PROMOTE => return,
            _ => os::exit(0),
        }
    }
}

/// Also returns the native ids of Python's threads, those that have just ended included.
fn survey_threads(runtime: &Bound<'_, PyAny>) -> Result<(Company, Vec<i32>), String> {
    let survey = runtime.call_method0("survey_threads");
    match survey.and_then(|found| found.extract::<(Option<String>, bool, Vec<i32>)>()) {
        Ok((Some(obstacle), ..)) => Err(obstacle),
        Ok((None, true, ids)) => Ok((Company::IdlePythonThreads, ids)),
        Ok((None, false, ids)) => Ok((Company::NativeThreads, ids)),
        Err(error) => Err(format!(
            "the kernel's threads could not be examined ({error})"
        )),
    }
}

/// A library that copes with forks has stopped its threads by now, or will start them again.
fn has_native_threads(python_threads: &[i32]) -> bool {
    const PF_EXITING: u64 = 4;
    let is_lost = |id: &i32| {
        let stat = read_proc(&format!("/proc/self/task/{id}/stat"));
        stat.rsplit_once(") ").is_some_and(|(name, fields)| {
            let flags = fields.split(' ').nth(6).and_then(|n| n.parse::<u64>().ok());
            // jemalloc only tidies up with its threads.
            !name.contains("(jemalloc") && flags.is_some_and(|flags| flags & PF_EXITING == 0)
        })
    };
    let threads = list_proc("/proc/self/task").unwrap_or_default();
    let mut others =
        (threads.iter()).filter(|id| **id != os::pid() && !python_threads.contains(id));
    others.any(is_lost)
}

pub fn is_asleep(thread: i32) -> bool {
    let stat = read_proc(&format!("/proc/self/task/{thread}/stat"));
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with('S'))
}
