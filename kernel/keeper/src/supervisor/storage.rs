//! The limits on temporary files and on files in memory, which no resource limit adds up.
//!
//! While either is passed, each process has an `RLIMIT_FSIZE` of 0. Its writes to files fail as on
//! a full disk, but it keeps its variables and can delete.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cellkeep_sandbox::paths::own_path;
use cellkeep_sandbox::{Plan, Tally};

use super::descendants::Process;
use super::limits::Finding;
use crate::os::list_proc;
use crate::wire::DeathCause;

/// Writing takes processor time, so a count is due after this much of it.
const TICKS_BETWEEN_COUNTS: u64 = 5;
/// `fallocate` takes next to none, so a running cell is also counted this often.
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// The longest that the walk keeps the keeper from the manager's next request.
const SLICE: Duration = Duration::from_millis(5);
const MOST_DESCRIPTORS: usize = 8192;
/// A child that was forked during the first pass is found by the second.
const LIFTING_PASSES: u8 = 2;

pub struct Storage {
    scratch: PathBuf,
    /// The folder to count, if the session's files are not those that the keeper sees.
    pub counted: Option<Arc<OwnedFd>>,
    on_disk: Quota,
    in_memory: Quota,
    /// The unfinished walk, and when it began.
    walk: Option<(Tally, Instant)>,
    rest_until: Instant,
    counted_at_ticks: u64,
    passes_left: u8,
}

struct Quota {
    bytes: u64,
    is_passed: bool,
    /// What the first count found once writes had been stopped for it.
    stopped_at: Option<u64>,
}

impl Quota {
    fn new(megabytes: u64) -> Self {
        Self {
            bytes: megabytes.saturating_mul(1 << 20),
            is_passed: false,
            stopped_at: None,
        }
    }

    /// Whether use has grown by the whole quota again, which shows that stopping writes is no help.
    fn is_defied_by(&mut self, used: u64) -> bool {
        let before = self.stopped_at.unwrap_or(used);
        let defied = used.saturating_sub(before) > self.bytes;
        let was_passed = std::mem::replace(&mut self.is_passed, used > self.bytes);
        self.stopped_at = (was_passed && self.is_passed && !defied).then_some(before);
        defied
    }

    /// The count beyond which a walk would learn nothing more.
    fn enough(&self) -> u64 {
        match self.stopped_at {
            Some(used) => used.saturating_add(self.bytes),
            None if self.is_passed => u64::MAX,
            None => self.bytes,
        }
    }
}

impl Storage {
    pub fn new(plan: &Plan) -> Self {
        Self {
            scratch: plan.scratch.clone(),
            counted: None,
            on_disk: Quota::new(plan.temp_mb),
            in_memory: Quota::new(plan.memory_mb),
            walk: None,
            rest_until: Instant::now(),
            counted_at_ticks: 0,
            passes_left: 0,
        }
    }

    /// Whether the next look must come soon, even if the kernel is idle.
    pub fn is_unfinished(&self) -> bool {
        self.walk.is_some() || (self.passes_left > 0 && !self.is_full())
    }

    fn is_full(&self) -> bool {
        self.on_disk.is_passed || self.in_memory.is_passed
    }

    /// `processes` includes the checkpoint, which must not come back with a stale limit.
    pub fn look(&mut self, processes: &[&Process], cell_running: bool) -> Finding {
        let finding = match self.walk_on(processes, cell_running) {
            Some(named) => self.judge(named, processes),
            None => Finding::Within,
        };
        let is_full = self.is_full();
        if is_full || self.passes_left > 0 {
            self.passes_left = if is_full {
                LIFTING_PASSES
            } else {
                self.passes_left - 1
            };
            for process in processes {
                stop_writes(process.pid, is_full);
            }
        }
        finding
    }

    /// The bytes in the temporary folder, whenever a walk of it ends.
    fn walk_on(&mut self, processes: &[&Process], cell_running: bool) -> Option<u64> {
        let now = Instant::now();
        if self.walk.is_none() {
            let ticks: u64 = processes.iter().map(|process| process.cpu_ticks).sum();
            let has_worked = ticks.abs_diff(self.counted_at_ticks) >= TICKS_BETWEEN_COUNTS;
            let is_due = self.is_full()
                || (has_worked && now >= self.rest_until)
                || (cell_running && now >= self.rest_until + LONGEST_GAP);
            if !is_due {
                return None;
            }
            self.counted_at_ticks = ticks;
            let held = self.counted.as_ref().map(|it| own_path(it).join("."));
            let folder = held.as_ref().unwrap_or(&self.scratch);
            self.walk = Some((Tally::new(folder, self.on_disk.enough()), now));
        }
        let (tally, began) = self.walk.as_mut()?;
        while now.elapsed() < SLICE {
            if let Some(bytes) = tally.step() {
                self.rest_until = Instant::now() + began.elapsed();
                self.walk = None;
                return Some(bytes);
            }
        }
        None
    }

    fn judge(&mut self, named: u64, processes: &[&Process]) -> Finding {
        let (deleted, in_memory) = self.held_open(processes);
        let was_full = self.is_full();
        if self.on_disk.is_defied_by(named + deleted) | self.in_memory.is_defied_by(in_memory) {
            Finding::Over(DeathCause::StorageLimit)
        } else if was_full || !self.is_full() {
            Finding::Within
        } else if self.on_disk.is_passed {
            let limit = self.on_disk.bytes >> 20;
            Finding::WritesStopped(format!("the files in $TMPDIR passed tempMb ({limit} MiB)"))
        } else {
            let limit = self.in_memory.bytes >> 20;
            Finding::WritesStopped(format!(
                "the files in memory (memfd, /dev/shm) passed memoryMb ({limit} MiB)"
            ))
        }
    }

    /// The bytes of open temporary files that have no name, and of open files in memory.
    fn held_open(&self, processes: &[&Process]) -> (u64, u64) {
        let links = processes.iter().flat_map(|process| {
            let folder = format!("/proc/{}/fd", process.pid);
            let numbers = list_proc(&folder).unwrap_or_default().into_iter();
            numbers.map(move |number| PathBuf::from(format!("{folder}/{number}")))
        });
        let (mut deleted, mut in_memory, mut seen) = (0, 0, BTreeSet::new());
        for link in links.take(MOST_DESCRIPTORS) {
            let Ok(target) = link.read_link() else {
                continue;
            };
            let is_temporary = target.starts_with(&self.scratch) || target.starts_with("/tmp");
            if !is_temporary && !is_own_memory(&link, &target) {
                continue;
            }
            match link.metadata() {
                Ok(file) if !seen.insert((file.dev(), file.ino())) => {}
                Ok(file) if !is_temporary => in_memory += file.blocks() * 512,
                Ok(file) if file.nlink() == 0 => deleted += file.blocks() * 512,
                _ => {}
            }
        }
        (deleted, in_memory)
    }
}

/// A file of `/dev/shm` that is only read may be another's. The link's mode tells how it is open.
fn is_own_memory(link: &Path, target: &Path) -> bool {
    let is_written = || {
        link.symlink_metadata()
            .is_ok_and(|it| it.mode() & 0o200 != 0)
    };
    target.to_string_lossy().starts_with("/memfd:")
        || (target.starts_with("/dev/shm") && is_written())
}

/// Only the soft limit moves, since the keeper has no right to raise a hard one again.
fn stop_writes(pid: i32, stop: bool) {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the call only fills in the structure, which outlives it.
    let known = unsafe { libc::prlimit(pid, libc::RLIMIT_FSIZE, std::ptr::null(), &raw mut limit) };
    if known == 0 && (limit.rlim_cur == 0) != stop {
        let usual = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        let usual = usual.unwrap_or(u64::MAX).min(limit.rlim_max);
        limit.rlim_cur = if stop { 0 } else { usual };
        // SAFETY: the call only reads the structure, which outlives it.
        unsafe {
            libc::prlimit(
                pid,
                libc::RLIMIT_FSIZE,
                &raw const limit,
                std::ptr::null_mut(),
            )
        };
    }
}
