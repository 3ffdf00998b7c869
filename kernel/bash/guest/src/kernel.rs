//! The kernel's loop: it gives each cell to the shell, and keeps the state that the shell reports.
//!
//! A shell that says that it is ending is replaced from that state. One that dies takes the kernel
//! with it, so that the keeper rolls back to a copy that holds the state from before the cell.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;

use cellkeep_keeper::numbers::{self, CROWDED_SIGNAL, EMPTY, STACK_SIGNAL};
use cellkeep_keeper::os::{self, SignalSet};
use cellkeep_keeper::parked::{Sleeper, park};
use cellkeep_keeper::progress::Progress;
use cellkeep_keeper::supervisor::descendants;
use cellkeep_keeper::wire::{FromKernel, Setup, ToKernel};

use crate::link::Link;
use crate::report::STATE_MIB;
use crate::shell::{Event, Shell};
use crate::variables;

const STOPPED_STATUS: i32 = 130;
const LISTED_COMMANDS: usize = 20;
const REPLACED: &str = "A new shell has the old one's folder, variables, functions, aliases and \
    options, but not its traps, descriptors or job numbers.";

struct Kernel {
    progress: &'static Progress,
    link: Link,
    setup: Box<Setup>,
    /// `None` from a shell's end until the next cell.
    shell: Option<Shell>,
    /// Empty before the first cell, and `None` if it was too large to keep.
    state: Option<Vec<u8>>,
    /// That of the first shell, before any cell.
    first_state: Option<Vec<u8>>,
    has_rollback: bool,
    /// Whether it last woke as a copy, and not in a rollback.
    is_copy: bool,
}

pub fn serve() -> io::Result<()> {
    SignalSet::all().apply(libc::SIG_SETMASK);
    // SAFETY: this is the kernel, and it serves once.
    let progress = unsafe { Progress::adopt() }?;
    let mut link = Link::default();
    let ToKernel::Setup(setup) = link.next_command()? else {
        return Err(io::Error::other("the kernel was given no settings"));
    };
    link.take_descriptor()
        .map(numbers::split_streams)
        .transpose()?;
    let mut kernel = Kernel {
        progress,
        link,
        has_rollback: setup.rollback_max_mb.is_some(),
        is_copy: false,
        setup,
        shell: None,
        state: Some(Vec::new()),
        first_state: None,
    };
    kernel.shell = Some(kernel.start_shell()?);
    kernel.link.send(&FromKernel::Ready)?;
    loop {
        match kernel.link.next_command()? {
            ToKernel::Run { cell, code, .. } => kernel.run(cell, code)?,
            // All that a shell leaves running is processes, which are the keeper's to end.
            ToKernel::Unwind => kernel.link.send(&FromKernel::Unwound {
                cell: progress.started.load(SeqCst),
                clean: true,
            })?,
            ToKernel::Variables => {
                let states = kernel.state.as_ref().zip(kernel.first_state.as_ref());
                let listed = states.map(|(state, first)| variables::describe(state, first));
                kernel
                    .link
                    .send(&FromKernel::Variables(listed.unwrap_or_default()))?;
            }
            ToKernel::Checkpoint => match kernel.checkpoint() {
                Ok(Role::Promoted) => kernel.take_over()?,
                taken => {
                    let outcome = taken.map(drop).map_err(|why| why.to_string());
                    kernel.link.send(&FromKernel::Checkpointed(outcome))?;
                }
            },
            ToKernel::Leave => return Ok(()),
            ToKernel::Exit => {
                progress.retire_checkpoint();
                kernel.shell.into_iter().for_each(Shell::close);
                return Ok(());
            }
            _ => {}
        }
    }
}

impl Kernel {
    fn start_shell(&mut self) -> io::Result<Shell> {
        let state = self.state.as_deref().ok_or_else(oversized)?;
        let (shell, report) = Shell::start(&self.setup, state)?;
        self.first_state = self.first_state.take().or(report.state);
        self.progress.runner.store(shell.id(), SeqCst);
        Ok(shell)
    }

    fn run(&mut self, cell: u64, code: String) -> io::Result<()> {
        let input = self.link.take_descriptor();
        if self.shell.take_if(Shell::has_ended).is_some() && self.state.is_some() {
            eprintln!("[cellkeep: the shell ended between cells. {REPLACED}]");
        }
        match self.has_rollback.then(|| self.checkpoint()) {
            Some(Ok(Role::Kernel)) => {}
            Some(Ok(Role::Promoted)) => return self.take_over(),
            Some(Err(why)) => self.link.send(&FromKernel::NoCheckpoint(why.to_string()))?,
            None => _ = self.progress.retire_checkpoint(),
        }
        let mut shell = self.shell.take().map_or_else(|| self.start_shell(), Ok)?;
        while SignalSet::all().take_pending() {}
        self.progress.begin(cell);
        let (status, was_crowded) = match self.progress.stopped.load(SeqCst) >= cell {
            true => (STOPPED_STATUS, false),
            false => self.follow(&mut shell, cell, code, input)?,
        };
        self.shell = (!shell.has_ended()).then_some(shell);
        self.progress.ended.store(cell, SeqCst);
        let error = |name: &str, message: String| {
            let traceback = format!("{name}: {message}");
            Some((name.into(), message, traceback))
        };
        let limit = self.setup.max_processes;
        self.link.send(&FromKernel::Done {
            cell,
            value: None,
            error: match status {
                _ if was_crowded => error(
                    "TooManyProcesses",
                    format!("the cell's processes were killed for passing maxProcesses ({limit})"),
                ),
                0 => None,
                _ => error(
                    "ExitStatus",
                    format!("the cell exited with status {status}"),
                ),
            },
            exit_code: Some(status),
        })
    }

    /// Returns the cell's status, and whether the keeper ended it for having too many processes.
    fn follow(
        &mut self,
        shell: &mut Shell,
        cell: u64,
        code: String,
        input: Option<OwnedFd>,
    ) -> io::Result<(i32, bool)> {
        shell.run(cell, code, input.as_ref().map_or(EMPTY, AsRawFd::as_raw_fd))?;
        let (mut last_words, mut was_crowded) = (None, false);
        loop {
            match shell.next_event()? {
                Event::Signal(STACK_SIGNAL) => self.link.send(&self.stack(shell))?,
                Event::Signal(signal) => {
                    was_crowded |= signal == CROWDED_SIGNAL;
                    shell.ask_again_for_report(cell);
                }
                Event::Reported(report) if report.cell == Some(cell) => {
                    if report.status == STOPPED_STATUS {
                        shell.close_abandoned_script();
                    }
                    self.state = report.state;
                    return Ok((report.status, was_crowded));
                }
                Event::Reported(report) if report.cell.is_none() => last_words = Some(report),
                Event::Reported(_) => {}
                Event::Ended(ending) => {
                    // Bash runs its EXIT trap on a fatal signal too, when its state is not to be trusted.
                    let report = last_words.filter(|it| it.state.is_some());
                    let (Some(report), Some(status)) = (report, ending.code()) else {
                        end_like(ending)
                    };
                    self.state = report.state;
                    eprintln!("[cellkeep: the shell exited. {REPLACED}]");
                    return Ok((status, was_crowded));
                }
            }
        }
    }

    /// The commands that the cell is running.
    fn stack(&self, shell: &Shell) -> FromKernel {
        let start = self.progress.cell_start();
        let children = descendants::children(shell.id()).into_iter();
        let new = children.filter(|(_, child)| start.precedes(child.start_tick, child.pid));
        let family = descendants::families(new.map(|it| it.1).collect(), LISTED_COMMANDS);
        let lines = family.iter().take(LISTED_COMMANDS);
        let text: String = lines
            .map(|it| format!("  {}\n", it.command_line()))
            .collect();
        FromKernel::Stack(match text.is_empty() {
            true => "  in the shell itself, with no command running\n".into(),
            false => text,
        })
    }

    /// Replaces the checkpoint. If it is ever promoted, this returns a second time, in the copy.
    fn checkpoint(&mut self) -> io::Result<Role> {
        let (progress, order) = (self.progress, self.progress.retire_checkpoint());
        (progress.checkpoint_after).store(progress.ended.load(SeqCst), SeqCst);
        self.state.as_ref().ok_or_else(oversized)?;
        if let Some(copy) = self.fork()? {
            progress.checkpoint_pid.store(copy, SeqCst);
            progress.await_parked();
            return Ok(Role::Kernel);
        }
        let waking = park(progress, order, self);
        self.is_copy = waking.is_some();
        self.has_rollback = waking.is_none_or(|it| it.has_rollback);
        // A first shell starts in this folder, which may have been mounted anew.
        let _ = std::env::set_current_dir(&self.setup.workspace);
        Ok(Role::Promoted)
    }

    fn take_over(&mut self) -> io::Result<()> {
        self.link.take_over();
        self.progress.undo_cell();
        self.link.send(&FromKernel::Restored {
            sentences: Vec::from_iter((!self.is_copy).then(|| REPLACED.into())),
            children: Vec::new(),
        })
    }
}

enum Role {
    Kernel,
    Promoted,
}

fn oversized() -> io::Error {
    io::Error::other(format!(
        "the shell's variables and functions pass {STATE_MIB} MiB"
    ))
}

impl Sleeper for Kernel {
    fn let_go_of_descriptors(&mut self) {
        self.shell = None;
    }

    fn fork(&mut self) -> io::Result<Option<i32>> {
        let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as libc::c_ulong;
        // SAFETY: this process has one thread, and the copy has its own memory.
        match unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(None),
            copy => Ok(Some(copy as i32)),
        }
    }
}

/// Ends as the shell did, so that the keeper names the true cause.
fn end_like(shell: ExitStatus) -> ! {
    if let Some(signal) = shell.signal() {
        os::set_ignored(signal, false);
        SignalSet::of(&[signal]).apply(libc::SIG_UNBLOCK);
        os::kill(os::pid(), signal);
    }
    os::exit(shell.code().unwrap_or(1))
}
