//! What a model is told about a stop or a death.

use cellkeep_kernel::{CellError, Ending, KernelState, Verdict};

use crate::wire::{CUT_OFF_STATUS, DeathCause, EXHAUSTED_STATUS};

const NAMED_PROCESSES: usize = 5;
const NAME_CHARS: usize = 40;
/// Of all that a kernel adds to a note.
const SENTENCES_CHARS: usize = 1500;
/// Helpers of `multiprocessing` and joblib that start again by themselves.
const UNSEEN_HELPERS: &[&str] = &["resource_tracker", "multiprocessing.forkserver", "loky"];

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

/// `sentences` come from the promoted kernel, and `processes` are the older ones that were killed.
pub fn rolled_back(sentences: &[String], processes: &[String]) -> Verdict {
    let mut note = String::from(
        "Variables are as they were before this cell; its changes to files and other outside \
         effects stand.",
    );
    let added = sentences
        .iter()
        .flat_map(|sentence| [" ", sentence])
        .flat_map(str::chars);
    note.extend(added.filter(|c| !c.is_control()).take(SENTENCES_CHARS));

    let mut names: Vec<String> = Vec::new();
    for line in processes {
        let name = format!("`{}`", process_name(line));
        if !names.contains(&name) && !UNSEEN_HELPERS.iter().any(|helper| line.contains(helper)) {
            names.push(name);
        }
    }
    if !names.is_empty() {
        let more = if names.len() > NAMED_PROCESSES {
            " and more"
        } else {
            ""
        };
        names.truncate(NAMED_PROCESSES);
        note += &format!(
            " Restart the child processes that you need: {}{more}.",
            names.join(", ")
        );
    }
    Verdict::new(KernelState::RolledBack, note)
}

fn process_name(command_line: &str) -> String {
    if command_line.contains(" cellkeep-zygote") || command_line.ends_with(" cellkeep-kernel") {
        return "forked Python workers".into();
    }
    let program = command_line.split(' ').next().unwrap_or_default();
    let without_folder = &command_line[program.rfind('/').map_or(0, |slash| slash + 1)..];
    let printable = without_folder
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    printable.take(NAME_CHARS).collect()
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
