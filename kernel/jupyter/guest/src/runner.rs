//! The Jupyter kernel's process, and the pipes that it writes to.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use cellkeep_keeper::os::{self, SignalSet};
use cellkeep_keeper::progress::Moment;
use cellkeep_keeper::supervisor::descendants::{self, Process};
use tokio::io::unix::AsyncFd;

use crate::link::watched;
use crate::outputs::Stream;

/// The most processes that one walk of the tree takes in.
const WALK: usize = 4096;
/// The most that a pipe can be made to hold.
const PIPE_BYTES: usize = 1 << 20;

pub struct Runner {
    process: Child,
    /// Those of its processes that were there when it became ready. The first may be a wrapper.
    own_parts: Vec<i32>,
    pipes: Vec<(Stream, AsyncFd<OwnedFd>)>,
}

impl Runner {
    /// Signals must be blocked, and are not in the new process.
    pub fn spawn(mut command: Command, splits_streams: bool) -> io::Result<Self> {
        let (output, writing_end) = io::pipe()?;
        let mut pipes = vec![(Stream::Output, output)];
        command.stdin(Stdio::null());
        command.stderr(writing_end.try_clone()?).stdout(writing_end);
        if splits_streams {
            let (errors, writing_end) = io::pipe()?;
            pipes.push((Stream::Errors, errors));
            command.stderr(writing_end);
        }
        let unblock = || {
            SignalSet::of(&[]).apply(libc::SIG_SETMASK);
            Ok(())
        };
        // SAFETY: setting a mask takes no lock.
        let process = unsafe { command.pre_exec(unblock) }.spawn();
        let watch = |(stream, pipe)| Ok((stream, watched(pipe)?));
        Ok(Self {
            process: process.map_err(|error| {
                let program = command.get_program().display();
                io::Error::other(format!("cannot run {program}: {error}"))
            })?,
            own_parts: Vec::new(),
            pipes: pipes.into_iter().map(watch).collect::<io::Result<_>>()?,
        })
    }

    pub fn id(&self) -> i32 {
        self.process.id() as i32
    }

    pub fn ending(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok().flatten()
    }

    /// Ends this process too, if the kernel has ended.
    pub fn follow_if_ended(&mut self) {
        if let Some(ending) = self.ending() {
            end_like(ending);
        }
    }

    pub fn note_ready(&mut self) {
        self.own_parts = family().map(|process| process.pid).collect();
    }

    /// Jupyter signals the whole group. That would also hit what earlier cells left running.
    pub fn interrupt(&self) {
        for process in family().filter(|it| self.own_parts.contains(&it.pid)) {
            os::kill(process.pid, libc::SIGINT);
        }
    }

    /// The keeper sees only the children of the main thread, which need not be what runs cells.
    pub fn signal_started_since(&self, start: Moment, signal: i32) {
        let mut old = vec![os::pid()];
        let mut new = Vec::new();
        for process in family() {
            if self.own_parts.contains(&process.pid) {
                old.push(process.pid);
            } else if start.precedes(process.start_tick, process.pid)
                && old.iter().chain(&new).any(|pid| *pid == process.parent)
            {
                new.push(process.pid);
            }
        }
        new.into_iter().for_each(|pid| os::kill(pid, signal));
    }

    /// Resolves when [`Self::read`] may find something.
    pub async fn readable(&self) {
        let ready = async |index: usize| match self.pipes.get(index) {
            Some((_, pipe)) => {
                (pipe.readable().await.into_iter()).for_each(|mut it| it.clear_ready())
            }
            None => std::future::pending().await,
        };
        tokio::select! {
            () = ready(0) => {}
            () = ready(1) => {}
        }
    }

    /// Takes what the pipes hold now.
    pub fn read(&mut self, mut take: impl FnMut(Stream, &[u8])) {
        self.pipes.retain(|(stream, pipe)| {
            let held = rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize;
            let mut buffer = vec![0; held.clamp(1, PIPE_BYTES)];
            let read = rustix::io::read(pipe, &mut buffer);
            if let Ok(count @ 1..) = read {
                take(*stream, &buffer[..count]);
            }
            !matches!(read, Ok(0))
        });
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        family().for_each(|process| os::kill(process.pid, libc::SIGKILL));
        let _ = self.process.wait();
    }
}

/// Parents come first.
fn family() -> impl Iterator<Item = Process> {
    let children = descendants::children(os::pid()).into_iter();
    descendants::families(children.map(|it| it.1).collect(), WALK).into_iter()
}

/// Ends as the runner did, so that the keeper names the true cause.
pub fn end_like(runner: ExitStatus) -> ! {
    if let Some(signal) = runner.signal() {
        os::set_ignored(signal, false);
        SignalSet::of(&[signal]).apply(libc::SIG_UNBLOCK);
        os::kill(os::pid(), signal);
    }
    os::exit(runner.code().unwrap_or(1))
}
