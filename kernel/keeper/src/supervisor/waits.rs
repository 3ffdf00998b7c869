//! Keeps a thread that is frozen inside a system call from noticing.
//!
//! Linux resumes most calls by itself, with what is left of their timeout. Those that signal(7)
//! lists under "Interruption of system calls and library functions by stop signals" fail with
//! `EINTR` instead, so the keeper has them made again.

use std::io;
use std::time::{Duration, Instant};

use libc::c_long;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::descendants::Process;
use super::tracee::Tracee;
use crate::os::read_proc;
use crate::processor::{self, Call, Registers};

// The results with which Linux resumes a call. They never reach a program.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTARTS: [i64; 4] = [-512, -513, RESTART_UNLESS_HANDLED, -516];

#[derive(Clone, Copy)]
enum Timeout {
    Milliseconds,
    /// The address of a `timespec`, or null.
    Pointer,
}

/// Each with the place and the kind of its timeout.
const TIMED: [(c_long, usize, Timeout); 6] = [
    (processor::PLAIN_EPOLL_WAIT, 3, Timeout::Milliseconds),
    (libc::SYS_epoll_pwait, 3, Timeout::Milliseconds),
    (libc::SYS_epoll_pwait2, 3, Timeout::Pointer),
    (libc::SYS_io_getevents, 4, Timeout::Pointer),
    (libc::SYS_rt_sigtimedwait, 2, Timeout::Pointer),
    (libc::SYS_semtimedop, 3, Timeout::Pointer),
];

/// All but the first fail only on a socket that has a timeout of its own, which starts afresh.
const UNTIMED: [c_long; 14] = [
    libc::SYS_semop,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmmsg,
    libc::SYS_recvmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_write,
    libc::SYS_writev,
];

/// Set above the 32 bits that Linux reads of a timeout, it tells our value from the program's own.
const SHORTENED: u64 = 1 << 32;

/// What the keeper remembers of a thread from one freeze to the next.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    /// Linux resumes a sleep as `restart_syscall`, which does not say what the call was.
    call: Option<Call>,
    /// The timeout argument that the keeper put in, and the moment that it stands for.
    deadline: Option<(u64, Instant)>,
}

impl Wait {
    /// Has the thread go on with its call when it is let go. Returns its registers after that.
    pub fn continue_call(&mut self, thread: &Tracee, slept: Duration) -> io::Result<Registers> {
        let mut registers = thread.registers()?;
        let interrupted = processor::call(&registers).filter(|it| it.result == -libc::EINTR as i64);
        let Some(Call { number, .. }) = interrupted else {
            return Ok(registers);
        };
        match TIMED.iter().find(|(timed, ..)| *timed == number) {
            Some(&(_, place, kind)) => self.shorten(thread, &mut registers, place, kind, slept)?,
            None if UNTIMED.contains(&number) => {}
            None => return Ok(registers),
        }
        // A signal that the program handles still ends the call, as it should.
        processor::set_result(&mut registers, RESTART_UNLESS_HANDLED);
        thread.set_registers(registers)?;
        Ok(registers)
    }

    fn shorten(
        &mut self,
        thread: &Tracee,
        registers: &mut Registers,
        place: usize,
        kind: Timeout,
        slept: Duration,
    ) -> io::Result<()> {
        let spare = processor::free_stack(registers).wrapping_sub(16) & !15;
        let argument = processor::argument(registers, place);
        let timeout = match kind {
            Timeout::Milliseconds if *argument as i32 > 0 => {
                Duration::from_millis(*argument as u32 as u64)
            }
            Timeout::Pointer if *argument != 0 => {
                let nanoseconds = thread.read_word(argument.wrapping_add(8))?;
                let seconds = Duration::from_secs(thread.read_word(*argument)?);
                seconds.saturating_add(Duration::from_nanos(nanoseconds))
            }
            _ => return Ok(()),
        };
        let now = Instant::now();
        let known = self.deadline.filter(|(ours, _)| ours == argument);
        let fresh = || now.checked_add(timeout.saturating_sub(slept));
        let Some(deadline) = known.map(|(_, deadline)| deadline).or_else(fresh) else {
            return Ok(());
        };
        let left = deadline.saturating_duration_since(now);
        *argument = match kind {
            Timeout::Milliseconds => left.as_nanos().div_ceil(1_000_000) as u64 | SHORTENED,
            Timeout::Pointer => {
                thread.write_word(spare, left.as_secs())?;
                thread.write_word(spare + 8, left.subsec_nanos().into())?;
                spare
            }
        };
        self.deadline = Some((*argument, deadline));
        Ok(())
    }

    /// Changes the registers so that a new thread, of which Linux knows nothing, makes the call
    /// again. Returns the call, if the thread was waiting in one.
    pub fn rewind(&mut self, registers: &mut Registers) -> Option<c_long> {
        const RESUME: c_long = libc::SYS_restart_syscall;
        let waiting = processor::call(registers).filter(|call| RESTARTS.contains(&call.result));
        if let Some(call) = waiting {
            if call.number != RESUME {
                self.call = Some(call);
            }
            processor::prepare_call(registers, RESUME, call.site);
        }
        // Where something else has stopped the thread first, `restart_syscall` gives it `EINTR`.
        let call =
            (self.call).filter(|it| processor::is_about_to_call(registers, RESUME, it.site))?;
        processor::prepare_call(registers, call.number, call.site);
        Some(call.number)
    }
}

/// Finds out how long a thread had been asleep in one of the [`TIMED`] calls, which none reports.
///
/// The scheduler notes when a thread last ran, by a clock that each processor has for itself. So
/// the thread is kept on its processor until the freeze has woken it, and the notes are compared.
pub struct Sleep {
    thread: i32,
    processors: CpuSet,
    before: Notes,
}

impl Sleep {
    /// Called before the thread is interrupted.
    pub fn observe(process: i32, thread: i32) -> Option<Self> {
        let call = read_proc(&format!("/proc/{process}/task/{thread}/syscall"));
        let number: c_long = call.split(' ').next()?.parse().ok()?;
        TIMED.iter().find(|(timed, ..)| *timed == number)?;
        let (id, before) = (Pid::from_raw(thread), Notes::read(thread)?);
        let (processors, mut only) = (sched_getaffinity(id).ok()?, CpuSet::new());
        only.set(Process::read(thread)?.processor.min(CpuSet::MAX_CPU - 1));
        sched_setaffinity(id, &only).ok()?;
        Some(Self {
            thread,
            processors,
            before,
        })
    }

    /// Called once it has stopped. Where it may have begun another call meanwhile, this is 0.
    pub fn length(self) -> Duration {
        let after = Notes::read(self.thread).filter(|now| now.sleeps <= self.before.sleeps + 1.0);
        let milliseconds = after.map_or(0.0, |now| now.ran_at_ms - self.before.ran_at_ms);
        Duration::try_from_secs_f64(milliseconds / 1000.0).unwrap_or_default()
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _ = sched_setaffinity(Pid::from_raw(self.thread), &self.processors);
    }
}

struct Notes {
    ran_at_ms: f64,
    sleeps: f64,
}

impl Notes {
    fn read(thread: i32) -> Option<Self> {
        let text = read_proc(&format!("/proc/{thread}/task/{thread}/sched"));
        let number = |name| {
            // The first line holds the thread's name, which could be anything.
            let line = text.lines().rfind(|line| line.starts_with(name))?;
            line.rsplit(' ').next()?.parse().ok()
        };
        Some(Self {
            // It is 0 for a thread that has just been moved to another processor.
            ran_at_ms: number("se.exec_start").filter(|time| *time > 0.0)?,
            sleeps: number("nr_voluntary_switches")?,
        })
    }
}
