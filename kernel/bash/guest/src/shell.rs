//! One bash process, and the pipes that lead to and from it.
//!
//! It is interactive, since only then does SIGINT abandon the running command and spare the shell.
//! It opens what it needs through this process's `/proc` folder, so a cell finds no descriptor of
//! ours to overwrite.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use cellkeep_keeper::numbers::{CROWDED_SIGNAL, ERRORS, OUTPUT, STACK_SIGNAL, STOP_SIGNAL};
use cellkeep_keeper::os::{self, SignalSet};
use cellkeep_keeper::wire::Setup;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::report::{Report, ReportReader};

const PRELUDE: &str = include_str!("prelude.bash");
const FOLDER_GONE: &str = "[cellkeep: the old shell's folder is gone, so this one is in $PWD]";
const SIGNALS: [i32; 4] = [CROWDED_SIGNAL, STACK_SIGNAL, STOP_SIGNAL, libc::SIGCHLD];

pub enum Event {
    /// One of the keeper's.
    Signal(i32),
    Reported(Report),
    Ended(ExitStatus),
}

pub struct Shell {
    process: Child,
    signals: OwnedFd,
    /// The writing end is held only for the shell to open.
    report_pipe: (OwnedFd, OwnedFd),
    reader: ReportReader,
    reports: VecDeque<Report>,
    script: Option<Script>,
}

/// A pipe, since no file can be written while the session is over its `tempMb`.
struct Script {
    reading_end: OwnedFd,
    writing_end: Option<OwnedFd>,
    unwritten: VecDeque<u8>,
}

impl Shell {
    /// Returns once the shell is ready: in `state`, or else as new. Signals must be blocked.
    pub fn start(setup: &Setup, state: &[u8]) -> io::Result<(Self, Report)> {
        let mut command = Command::new(&setup.executable);
        command.arg0("bash").env_clear();
        command.args(["--norc", "--noprofile", "--noediting", "+m", "-i"]);
        if state.is_empty() {
            command.envs(setup.environment.iter().cloned());
        }
        // Prompts go nowhere. Each cell redirects its own streams.
        command.stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let unblock = || {
            SignalSet::of(&[]).apply(libc::SIG_SETMASK);
            Ok(())
        };
        // SAFETY: this process has one thread, and setting a mask takes no lock.
        let spawned = unsafe { command.pre_exec(unblock) }.spawn();
        let mut shell = Self {
            process: spawned.map_err(|error| {
                let bash = setup.executable.display();
                io::Error::other(format!("cannot run {bash}: {error}"))
            })?,
            signals: SignalSet::of(&SIGNALS).descriptor()?,
            report_pipe: pipe()?,
            reader: ReportReader::default(),
            reports: VecDeque::new(),
            script: None,
        };
        let reports = path_of(shell.report_pipe.1.as_raw_fd());
        let prelude = (PRELUDE.replace("REPORT_PIPE", &reports))
            .replace("STOP_SIGNAL", &STOP_SIGNAL.to_string());
        let script = shell.offer([prelude.as_bytes(), state].concat())?;
        shell.enter(&format!("source {script}"));
        shell.enter(&format!(
            "[[ -z $PWD || . -ef $PWD ]] || {{ \\builtin cd -P .; \\builtin echo \"{FOLDER_GONE}\" >|{}; }}",
            path_of(ERRORS)
        ));
        shell.ask_for_report(0);
        loop {
            match shell.next_event()? {
                Event::Reported(report) if report.cell == Some(0) => return Ok((shell, report)),
                Event::Ended(how) => return Err(io::Error::other(format!("bash ended ({how})"))),
                _ => {}
            }
        }
    }

    pub fn id(&self) -> i32 {
        self.process.id() as i32
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Starts a cell, whose standard input is this descriptor of ours.
    pub fn run(&mut self, cell: u64, code: String, input: RawFd) -> io::Result<()> {
        let script = self.offer(as_one_command(code).into_bytes())?;
        let [input, output, errors] = [input, OUTPUT, ERRORS].map(path_of);
        // A backslash keeps aliases off. The `&&` hands on the last cell's `$?` without failing.
        self.enter(&format!(
            "\\__cellkeep_begin && :; \\builtin source {script} <{input} >|{output} 2>|{errors}"
        ));
        self.ask_for_report(cell);
        Ok(())
    }

    /// A stop discards the line that the shell is on, which may be the one that asks for the report.
    pub fn ask_again_for_report(&mut self, cell: u64) {
        let unread = self.process.stdin.as_ref().map(rustix::io::ioctl_fionread);
        if unread == Some(Ok(0)) {
            self.ask_for_report(cell);
        }
    }

    /// Bash does not close a file that `source` was reading when SIGINT came.
    pub fn close_abandoned_script(&mut self) {
        let script = self.script.as_ref().map(|it| it.reading_end.as_raw_fd());
        let Some(Ok(script)) = script.map(|it| fs::read_link(path_of(it))) else {
            return;
        };
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.id()));
        for descriptor in descriptors.into_iter().flatten().flatten() {
            if fs::read_link(descriptor.path()).is_ok_and(|it| it == script) {
                // Behind `builtin`, the redirection would not last.
                self.enter(&format!("\\exec {}<&-", descriptor.file_name().display()));
            }
        }
    }

    fn ask_for_report(&mut self, cell: u64) {
        self.enter(&format!("\\__cellkeep_finish {cell} $?"));
    }

    /// A shell that has ended shows as an event.
    ///
    /// SIGINT drops what bash has read of a line. The braces make the rest an error, and not a
    /// command. The space is all that is lost to one that came just before the line.
    fn enter(&mut self, line: &str) {
        if let Some(commands) = &mut self.process.stdin {
            let _ = commands.write_all(format!(" {{ {line}; }}\n").as_bytes());
        }
    }

    /// Returns the path from which the shell can read this text.
    fn offer(&mut self, text: Vec<u8>) -> io::Result<String> {
        let (reading_end, writing_end) = pipe()?;
        let script = self.script.insert(Script {
            reading_end,
            writing_end: Some(writing_end),
            unwritten: text.into(),
        });
        Ok(path_of(script.reading_end.as_raw_fd()))
    }

    pub fn next_event(&mut self) -> io::Result<Event> {
        loop {
            if let Some(script) = &mut self.script {
                script.write_some();
            }
            let is_pending = |signal: &i32| SignalSet::of(&[*signal]).take_pending();
            if let Some(signal) = SIGNALS.into_iter().find(is_pending)
                && signal != libc::SIGCHLD
            {
                return Ok(Event::Signal(signal));
            }
            // Asked before the read, so that the shell's last report comes before its end.
            let ending = self.process.try_wait()?;
            let mut buffer = [0; 64 * 1024];
            let count = rustix::io::read(&self.report_pipe.0, &mut buffer).unwrap_or(0);
            self.reports.extend(self.reader.feed(&buffer[..count]));
            match (self.reports.pop_front(), ending) {
                (Some(report), _) => return Ok(Event::Reported(report)),
                _ if count > 0 => {}
                (None, Some(status)) => return Ok(Event::Ended(status)),
                (None, None) => self.sleep(),
            }
        }
    }

    fn sleep(&self) {
        let mut watched = vec![
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&self.report_pipe.0, PollFlags::IN),
        ];
        let script = self.script.as_ref().and_then(|it| it.writing_end.as_ref());
        watched.extend(script.map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        let _ = poll(&mut watched, None);
    }

    /// Ends its input, and waits for the `EXIT` trap that a cell may have set.
    pub fn close(mut self) {
        drop(self.report_pipe);
        let _ = self.process.wait();
    }
}

impl Script {
    fn write_some(&mut self) {
        let Some(pipe) = &self.writing_end else {
            return;
        };
        let written = rustix::io::write(pipe, self.unwritten.as_slices().0);
        self.unwritten.drain(..written.unwrap_or(0));
        if self.unwritten.is_empty() {
            self.writing_end = None;
        }
    }
}

/// After an error in an expansion, such as `${x:?}`, an interactive shell goes on with the next
/// command. So a cell is one command, unless it may change how its later lines are read.
fn as_one_command(code: String) -> String {
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    match code.lines().all(is_blank) || code.contains("alias ") || code.contains("shopt ") {
        true => code,
        false => format!("{{ {code}\n\n}}"),
    }
}

/// The shell opens its end anew, so that one blocks.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?)
}

fn path_of(descriptor: RawFd) -> String {
    format!("/proc/{}/fd/{descriptor}", os::pid())
}
