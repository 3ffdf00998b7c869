//! The keeper's descendants, as `/proc` shows them.

use std::path::Path;
use std::sync::LazyLock;

use rustix::process::WaitOptions;

use crate::os::{self, list_proc, read_proc};
use crate::progress::CHECKPOINT_NAME;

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
    pub group: i32,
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

/// Orphans and checkpoints become children of that thread.
pub fn first_threads_children() -> Vec<i32> {
    let own = os::pid();
    if !*LISTS_CHILDREN {
        return children(own).into_iter().map(|it| it.1.pid).collect();
    }
    let listed = read_proc(&format!("/proc/{own}/task/{own}/children"));
    listed.split(' ').flat_map(str::parse).collect()
}

pub fn child_commands() -> Vec<String> {
    let lines = children(os::pid())
        .into_iter()
        .map(|it| it.1.command_line());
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
