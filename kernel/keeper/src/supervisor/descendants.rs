//! The keeper's descendants, as `/proc` shows them.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{WaitOptions, wait};

use super::freezer;
use super::tracee::Tracee;
use crate::os::{self, SignalSet, list_proc, read_proc};
use crate::progress::CHECKPOINT_NAME;
use crate::socket::timespec;
use crate::wire::DeathCause;

/// Some builds of Linux lack these lists; then all of `/proc` has to be searched.
static LISTS_CHILDREN: LazyLock<bool> =
    LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

/// The manager shortens a command further, by whole words.
const COMMAND_CHARS: usize = 4096;

/// Waits for nothing. With `__WALL`, since a cell may give its children any exit signal.
pub const ANY_CHILD: WaitOptions =
    WaitOptions::NOHANG.union(WaitOptions::from_bits_retain(libc::__WALL as u32));

pub struct Process {
    pub pid: i32,
    pub parent: i32,
    group: i32,
    pub threads: u64,
    /// False for a zombie, unless only its first thread has ended.
    pub alive: bool,
    /// Any process can take that name, so nothing may be enforced by it.
    pub is_named_checkpoint: bool,
    pub start_tick: u64,
    /// Its own and that of the children that it has waited for.
    pub cpu_ticks: u64,
    pub resident_pages: u64,
    /// Where it last ran.
    pub processor: usize,
}

impl Process {
    /// A thread can be read by its id too.
    pub fn read(pid: i32) -> Option<Self> {
        let stat = read_proc(&format!("/proc/{pid}/stat"));
        // The name may hold anything, so fields count from its end. proc_pid_stat(5) numbers them.
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = fields.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<i64>().ok();
        let threads = field(20)? as u64;
        Some(Self {
            pid,
            parent: field(4)? as i32,
            group: field(5)? as i32,
            threads,
            alive: !matches!(fields[0], "Z" | "X") || threads > 1,
            is_named_checkpoint: name.as_bytes() == CHECKPOINT_NAME.to_bytes(),
            start_tick: field(22)? as u64,
            cpu_ticks: (14..=17).filter_map(field).sum::<i64>() as u64,
            resident_pages: field(24)? as u64,
            processor: field(39)? as usize,
        })
    }

    pub fn is_ours(&self) -> bool {
        self.parent == os::pid()
    }

    pub fn command_line(&self) -> String {
        let words = read_proc(&format!("/proc/{}/cmdline", self.pid));
        words
            .replace('\0', " ")
            .trim()
            .chars()
            .take(COMMAND_CHARS)
            .collect()
    }
}

/// Each child of a process, with the thread that started it.
pub fn children(pid: i32) -> Vec<(i32, Process)> {
    if !*LISTS_CHILDREN {
        let everyone = list_proc("/proc").unwrap_or_default().into_iter();
        let found = everyone
            .filter_map(Process::read)
            .filter(|p| p.parent == pid);
        return found.map(|child| (pid, child)).collect();
    }
    let mut found = Vec::new();
    for thread in list_proc(&format!("/proc/{pid}/task")).unwrap_or_default() {
        let listed = read_proc(&format!("/proc/{pid}/task/{thread}/children"));
        let pids = listed.split(' ').filter_map(|word| word.parse().ok());
        found.extend(pids.filter_map(Process::read).map(|child| (thread, child)));
    }
    found
}

pub fn own_children() -> Vec<Process> {
    let found = children(os::pid()).into_iter();
    found.map(|(_, child)| child).collect()
}

pub fn child_commands() -> Vec<String> {
    let lines = own_children().into_iter().map(|child| child.command_line());
    lines.filter(|line| !line.is_empty()).collect()
}

/// `roots` and their descendants, parents first. It ends even if they fork faster than it reads.
pub fn families(mut roots: Vec<Process>, at_most: usize) -> Vec<Process> {
    let mut next = 0;
    while next < roots.len() && roots.len() < at_most {
        let found = children(roots[next].pid);
        roots.extend(found.into_iter().map(|(_, child)| child));
        next += 1;
    }
    roots
}

/// Collects the children that have ended.
pub fn reap(mut ended: impl FnMut(i32, DeathCause)) {
    while let Ok(Some((pid, status))) = wait(ANY_CHILD) {
        let pid = pid.as_raw_nonzero().get();
        if let Some(thread) = Tracee::new(pid, status) {
            freezer::release_latecomer(thread);
            continue;
        }
        let cause = match status.terminating_signal() {
            Some(signal) => DeathCause::Signal(signal),
            None => DeathCause::Exit(status.exit_status().unwrap_or_default()),
        };
        ended(pid, cause);
    }
}

/// Waits until a child has ended, or `patience` has passed.
pub fn pause(patience: Duration) {
    let patience = timespec(patience);
    let patience = libc::timespec {
        tv_sec: patience.tv_sec,
        tv_nsec: patience.tv_nsec,
    };
    let child_ended = SignalSet::of(&[libc::SIGCHLD]);
    // SAFETY: the set and the time are valid, and the details may be null.
    unsafe { libc::sigtimedwait(&child_ended.0, std::ptr::null_mut(), &patience) };
}

/// Returns once `spared` is the only descendant left.
///
/// Orphans come to the keeper, so killing its own children over and over reaches them all.
pub fn kill_all_but(spared: Option<i32>, mut ended: impl FnMut(i32, DeathCause)) {
    let own_group = rustix::process::getpgrp().as_raw_nonzero().get();
    loop {
        reap(&mut ended);
        let mut victims = own_children();
        victims.retain(|child| Some(child.pid) != spared);
        if victims.is_empty() {
            return;
        }
        for victim in victims {
            // No fork escapes a signal to its group, so this overtakes a fork bomb.
            if victim.group != own_group && Some(victim.group) != spared {
                os::kill(-victim.group, libc::SIGKILL);
            }
            os::kill(victim.pid, libc::SIGKILL);
        }
        pause(Duration::from_millis(20));
    }
}
