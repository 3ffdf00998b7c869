//! What a model is told about a stop or a death.

use cellkeep_kernel::{CellError, Ending, KernelState, Verdict};

use super::Dialect;
use crate::wire::{CUT_OFF_STATUS, DeathCause, EXHAUSTED_STATUS};

const NAMED_PROCESSES: usize = 8;
const LISTED_CHILDREN: usize = 64;
const LISTED_WORDS: usize = 1024;
const NAME_CHARS: usize = 120;
/// Of all that a kernel adds to a note.
const SENTENCES_BYTES: usize = 8 * 1024;

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_mb: u64,
    pub max_processes: u32,
}

/// How a kernel came to its end.
#[derive(Clone)]
pub enum Fate {
    Died(DeathCause),
    /// It was killed for sending this on its control socket.
    Misbehaved(String),
    KeeperDied,
}

impl Fate {
    /// Completes "the kernel ...".
    pub fn describe(&self, limits: Limits) -> String {
        match self {
            Self::Died(DeathCause::Exit(CUT_OFF_STATUS)) => {
                "ended because its control descriptor was closed or read".into()
            }
            Self::Died(DeathCause::Exit(EXHAUSTED_STATUS)) => {
                format!("used up memoryMb ({} MiB)", limits.memory_mb)
            }
            Self::Died(DeathCause::Exit(status)) => format!("exited with status {status}"),
            Self::Died(DeathCause::Signal(signal)) => format!("died of {}", signal_name(*signal)),
            Self::Died(DeathCause::Killed) => "was killed".into(),
            Self::Died(limit) => format!("was killed {}", excess(*limit, limits)),
            Self::Misbehaved(what) => {
                format!("was killed for writing {what} to its control descriptor")
            }
            Self::KeeperDied => "ended because the process that watches over it was killed".into(),
        }
    }

    /// The status, if it is the cell's own and not one of ours.
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Died(DeathCause::Exit(CUT_OFF_STATUS | EXHAUSTED_STATUS)) => None,
            Self::Died(DeathCause::Exit(status)) => Some(*status),
            _ => None,
        }
    }

    pub fn ending(&self, limits: Limits) -> Ending {
        let message = format!("the kernel {}", self.describe(limits));
        match self {
            Self::Died(DeathCause::MemoryLimit | DeathCause::Exit(EXHAUSTED_STATUS)) => {
                Ending::OutOfMemory(CellError::frameless("MemoryError", message))
            }
            _ => Ending::Crashed(CellError::frameless("KernelCrash", message)),
        }
    }
}

pub fn excess(limit: DeathCause, limits: Limits) -> String {
    match limit {
        DeathCause::MemoryLimit => {
            format!("for using more than memoryMb ({} MiB)", limits.memory_mb)
        }
        DeathCause::StorageLimit => {
            "for filling temporary files far past tempMb, or files in memory past memoryMb".into()
        }
        _ => format!(
            "for having more processes or threads than maxProcesses ({}) allows",
            limits.max_processes
        ),
    }
}

fn signal_name(signal: i32) -> String {
    match signal {
        libc::SIGABRT => "SIGABRT (abort)",
        libc::SIGALRM => "SIGALRM (an alarm without a handler)",
        libc::SIGBUS => "SIGBUS (bad memory access)",
        libc::SIGFPE => "SIGFPE (arithmetic fault)",
        libc::SIGHUP => "SIGHUP",
        libc::SIGILL => "SIGILL (illegal instruction)",
        libc::SIGINT => "SIGINT",
        libc::SIGKILL => "SIGKILL (perhaps for lack of memory on the host)",
        libc::SIGPIPE => "SIGPIPE",
        libc::SIGSEGV => "SIGSEGV (segmentation fault)",
        libc::SIGSYS => "SIGSYS (forbidden system call)",
        libc::SIGTERM => "SIGTERM",
        other => return format!("signal {other}"),
    }
    .into()
}

pub fn kept() -> Verdict {
    Verdict::new(
        KernelState::Kept,
        "Variables are kept, with whatever the cell changed before it was interrupted.",
    )
}

pub fn not_started() -> Verdict {
    Verdict::new(
        KernelState::Kept,
        "The cell had not started, and never will: the kernel is held up, most likely by a thread \
         of an earlier cell that is inside C. Wait, or run with reset for a fresh kernel.",
    )
}

/// `killed` are the older processes that the keeper found. The rest comes from the promoted kernel.
pub fn rolled_back(
    sentences: &[String],
    killed: Vec<String>,
    children: Vec<String>,
    dialect: &dyn Dialect,
) -> Verdict {
    let mut processes: Vec<_> = children.into_iter().take(LISTED_CHILDREN).collect();
    for line in &killed {
        if let Some(same) = processes.iter().position(|child| child == line) {
            processes.remove(same);
        }
    }
    processes.splice(..0, killed);

    let note = "Variables are as they were before this cell; its changes to files and other \
        outside effects stand.";
    let note = match lacks(sentences, &processes, dialect) {
        Some(lacks) => format!("{note} {lacks}"),
        None => note.into(),
    };
    Verdict::new(KernelState::RolledBack, note)
}

/// What a promoted checkpoint or a copy does not have. The sentences are the kernel's.
pub fn lacks(sentences: &[String], processes: &[String], dialect: &dyn Dialect) -> Option<String> {
    let (mut note, mut room) = (Vec::new(), SENTENCES_BYTES);
    for sentence in sentences {
        if let Some(left) = room.checked_sub(sentence.len() + 1) {
            room = left;
            note.push(sentence.replace(char::is_control, ""));
        }
    }
    if let Some(names) = list_processes(processes, dialect) {
        note.push(format!(
            "Restart the child processes that you need: {names}."
        ));
    }
    (!note.is_empty()).then(|| note.join(" "))
}

/// A short reason that a kernel gave.
pub fn printable(reason: &str) -> String {
    let printable = reason.chars().filter(|c| !c.is_control());
    printable.take(300).collect()
}

fn list_processes(command_lines: &[String], dialect: &dyn Dialect) -> Option<String> {
    let mut counts: Vec<(&String, usize)> = Vec::new();
    for line in command_lines
        .iter()
        .filter(|line| !dialect.restarts_itself(line))
    {
        match counts.iter_mut().find(|(known, _)| *known == line) {
            Some((_, count)) => *count += 1,
            None => counts.push((line, 1)),
        }
    }
    let (named, rest) = counts.split_at(counts.len().min(NAMED_PROCESSES));
    let name = |line| (dialect.name_of(line)).map_or_else(|| process_name(line), Into::into);
    let names = named.iter().map(|(line, count)| match count {
        1 => name(line),
        _ => format!("{} ({count} of them)", name(line)),
    });
    let mut names = names.collect::<Vec<_>>().join(", ");
    if let more @ 1.. = rest.iter().map(|(_, count)| count).sum::<usize>() {
        names += &format!(" and {more} more");
    }
    Some(names).filter(|names| !names.is_empty())
}

/// A long command loses words from its middle, since its end is what most often tells it apart.
fn process_name(command_line: &str) -> String {
    let is_gap = |c: char| c == ' ' || c.is_control();
    let mut words = command_line.split(is_gap).filter(|word| !word.is_empty());
    let program = words.next().and_then(|path| path.rsplit('/').next());
    let mut words: Vec<_> = program
        .into_iter()
        .chain(words)
        .take(LISTED_WORDS)
        .collect();
    let length = |words: &[&str]| words.iter().map(|it| it.chars().count() + 1).sum::<usize>();
    if length(&words) > NAME_CHARS {
        while length(&words) > NAME_CHARS {
            words.remove(words.len() / 2);
        }
        words.insert(words.len().div_ceil(2), "…");
    }
    format!("`{}`", words.join(" "))
}

/// `why` completes "All variables are lost, since ...".
pub fn lost(why: &str) -> Verdict {
    Verdict::new(
        KernelState::Lost,
        format!(
            "All variables are lost, since {why}. The next cell gets a fresh kernel: define them \
             again. Files and other outside effects stand."
        ),
    )
}

pub fn unknown() -> Verdict {
    Verdict::new(
        KernelState::Unknown,
        "The kernel did not end when it was killed, so the cell's code may still be running. The \
         next cell gets a fresh kernel: define your variables again.",
    )
}
