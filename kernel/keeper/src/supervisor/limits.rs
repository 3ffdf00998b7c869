//! The limits on memory and processes, where resource limits cannot hold them.
//!
//! `RLIMIT_DATA` binds one process and misses shared memory; `RLIMIT_NPROC` does not bind root.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cellkeep_sandbox::{Plan, THREAD_ALLOWANCE};

use super::descendants::Process;
use super::storage::Storage;
use super::ward::Ward;
use crate::os::{field, read_proc};
use crate::wire::DeathCause;

/// The time between looks while processes come and go, and while only the kernel works.
const CLOSE: Duration = Duration::from_millis(15);
const STEADY: Duration = Duration::from_millis(50);
/// The longest between looks while a cell, a thread or a child sleeps.
const CELL_ASLEEP: Duration = Duration::from_millis(200);
const BACKGROUND_ASLEEP: Duration = Duration::from_secs(1);
/// An idle kernel can be woken only by its own signal handlers.
const IDLE: Duration = Duration::from_secs(60);
/// How long the manager's word that cells are running holds. It repeats itself sooner.
const ALERT: Duration = Duration::from_millis(200);
/// An old checkpoint on its way out, and the process that forks the next.
const PASSING_PROCESSES: usize = 2;

/// `RLIMIT_DATA` leaves the stack out, and CPython 3.14 fills it to free deeply nested data.
const STACK_BYTES: u64 = 8 << 20;
/// This near to `RLIMIT_DATA`, CPython cannot get another arena.
const BRIM_BYTES: u64 = 1280 * 1024;
/// The processor time that a cell may spend there before it gets the reserve, and is killed.
const STALLED_TICKS: u64 = 2;
const STUCK_TICKS: u64 = 100;

pub enum Finding {
    Within,
    /// The running cell is stalled with its heap full.
    HeapFull,
    /// The cell fits, but not beside the pages that only its checkpoint still holds.
    CheckpointTooCostly,
    /// Writes to files fail from now on, for this reason.
    WritesStopped(String),
    Over(DeathCause),
}

pub struct Watch {
    ward: Arc<Ward>,
    memory_bytes: u64,
    max_processes: usize,
    pub storage: Storage,
    next_look: Instant,
    interval: Duration,
    alert_until: Instant,
    /// Processor ticks and processes at the last look.
    seen: (u64, usize),
    /// The resident pages of a kernel whose heap is full, and its ticks when it came to have them.
    full_since: Option<(u64, u64)>,
}

impl Watch {
    pub fn new(plan: &Plan, ward: Arc<Ward>) -> Self {
        let now = Instant::now();
        Self {
            ward,
            memory_bytes: plan.memory_mb.saturating_mul(1 << 20),
            max_processes: plan.max_processes as usize,
            storage: Storage::new(plan),
            next_look: now + CLOSE,
            interval: CLOSE,
            alert_until: now + ALERT,
            seen: (0, 1),
            full_since: None,
        }
    }

    pub fn alert(&mut self) {
        self.alert_until = Instant::now() + ALERT;
        self.look_again_soon();
    }

    pub fn look_again_soon(&mut self) {
        self.next_look = self.next_look.min(Instant::now() + CLOSE);
    }

    pub fn until_next_look(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }

    /// `running` is the kernel, while it runs a cell. Also says how many more processes would fit.
    pub fn look(&mut self, checkpoint: Option<i32>, running: Option<i32>) -> (Finding, i32) {
        let began = Instant::now();
        let (live, parked) = self.survey(checkpoint);
        let finding = match self.count_and_weigh(&live, parked.as_ref()) {
            Finding::Within => self.sound(live.iter().find(|p| Some(p.pid) == running)),
            urgent => urgent,
        };
        let finding = match finding {
            Finding::Within => {
                let all: Vec<_> = live.iter().chain(&parked).collect();
                self.storage.look(&all, running.is_some())
            }
            urgent => urgent,
        };
        self.interval = self.pace(&live, running.is_some());
        // Weighing a large heap is slow, and must not take the processor from the cell.
        self.next_look = Instant::now() + self.interval.max(began.elapsed() * 10);
        let working = live.iter().filter(|p| !p.is_named_checkpoint).count();
        let room = self.max_processes.saturating_sub(working);
        (finding, room.try_into().unwrap_or(i32::MAX))
    }

    /// All the ward's processes, or enough to be too many, and apart from them the checkpoint.
    fn survey(&self, checkpoint: Option<i32>) -> (Vec<Process>, Option<Process>) {
        let allowed = self.max_processes + PASSING_PROCESSES;
        let mut live = self.ward.processes(allowed + 2);
        let parked = live.iter().position(|p| Some(p.pid) == checkpoint);
        let parked = parked.map(|index| live.swap_remove(index));
        (live, parked)
    }

    pub fn all_fit(&self, checkpoint: Option<i32>) -> bool {
        let (live, parked) = self.survey(checkpoint);
        let finding = self.count_and_weigh(&live, parked.as_ref());
        !matches!(finding, Finding::Over(_))
    }

    /// The limit that a kernel passes all by itself, if any.
    pub fn excess_of(&self, kernel: i32) -> Option<DeathCause> {
        match self.count_and_weigh(&[Process::read(kernel)?], None) {
            Finding::Over(cause) => Some(cause),
            _ => None,
        }
    }

    fn count_and_weigh(&self, live: &[Process], checkpoint: Option<&Process>) -> Finding {
        let threads: u64 = live.iter().chain(checkpoint).map(|p| p.threads).sum();
        if live.len() > self.max_processes + PASSING_PROCESSES
            || threads > self.max_processes as u64 + THREAD_ALLOWANCE
        {
            return Finding::Over(DeathCause::ProcessLimit);
        }
        let resident: u64 = live.iter().chain(checkpoint).map(resident_bytes).sum();
        if resident <= self.memory_bytes {
            return Finding::Within;
        }
        let parked = checkpoint.map(Memory::of).unwrap_or_default();
        let total = parked.share + live.iter().map(|p| Memory::of(p).share).sum::<u64>();
        if total.saturating_sub(parked.private + STACK_BYTES) > self.memory_bytes {
            Finding::Over(DeathCause::MemoryLimit)
        } else if total > self.memory_bytes && parked.private > self.memory_bytes / 8 {
            // A cheap checkpoint stays: a cell this near the limit is likely to need it.
            Finding::CheckpointTooCostly
        } else {
            Finding::Within
        }
    }

    fn sound(&mut self, kernel: Option<&Process>) -> Finding {
        let full = kernel.filter(|kernel| data_bytes(kernel) + BRIM_BYTES > self.memory_bytes);
        let before = self.full_since.take();
        let Some(kernel) = full else {
            return Finding::Within;
        };
        // While its memory still grows, it is using up its last arena.
        let unchanged = before.filter(|(pages, _)| *pages == kernel.resident_pages);
        let since = unchanged.map_or(kernel.cpu_ticks, |(_, ticks)| ticks);
        self.full_since = Some((kernel.resident_pages, since));
        match kernel.cpu_ticks.saturating_sub(since) {
            ..STALLED_TICKS => Finding::Within,
            STALLED_TICKS..STUCK_TICKS => Finding::HeapFull,
            STUCK_TICKS.. => Finding::Over(DeathCause::MemoryLimit),
        }
    }

    fn pace(&mut self, live: &[Process], cell_running: bool) -> Duration {
        let now = (live.iter().map(|p| p.cpu_ticks).sum(), live.len());
        let working = std::mem::replace(&mut self.seen, now) != now;
        let alone = live.iter().map(|p| p.threads).sum::<u64>() <= 1;
        if working && live.len() > 1 {
            CLOSE
        } else if working || self.storage.is_unfinished() || Instant::now() < self.alert_until {
            STEADY
        } else if cell_running {
            CELL_ASLEEP.min(self.interval * 2)
        } else if alone {
            IDLE
        } else {
            BACKGROUND_ASLEEP.min(self.interval * 2)
        }
    }
}

/// What `RLIMIT_DATA` counts, and the stack.
fn data_bytes(process: &Process) -> u64 {
    let sizes = read_proc(&format!("/proc/{}/statm", process.pid));
    let pages = sizes.split(' ').nth(5).and_then(|n| n.parse().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

fn resident_bytes(process: &Process) -> u64 {
    process.resident_pages * rustix::param::page_size() as u64
}

/// A process's memory, without the files that it has mapped.
#[derive(Default)]
pub struct Memory {
    /// Each page divided among the processes that share it.
    pub share: u64,
    /// What ending the process would free.
    private: u64,
}

impl Memory {
    pub fn of(process: &Process) -> Self {
        let rollup = read_proc(&format!("/proc/{}/smaps_rollup", process.pid));
        let bytes = |name| field(&rollup, name).map(|kilobytes| kilobytes * 1024);
        match (bytes("Pss_Anon:"), bytes("Pss_Shmem:")) {
            (Some(anonymous), Some(shared)) => Self {
                share: anonymous + shared,
                private: bytes("Private_Dirty:").unwrap_or(0),
            },
            // It has gone, or it hides its details and so answers for all that it maps.
            _ => Self {
                share: Process::read(process.pid).map_or(0, |now| resident_bytes(&now)),
                private: 0,
            },
        }
    }
}
