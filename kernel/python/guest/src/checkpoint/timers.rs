//! The timers that send a signal, which a copy of a process does not inherit.
//!
//! Each keeps its deadline, so one that fired during the undone cell fires again.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cellkeep_keeper::os::read_proc;

const ALARMS: [(i32, i32); 3] = [
    (libc::ITIMER_REAL, libc::SIGALRM),
    (libc::ITIMER_VIRTUAL, libc::SIGVTALRM),
    (libc::ITIMER_PROF, libc::SIGPROF),
];
/// A timer that is set to 0 is off.
const AT_ONCE: Duration = Duration::from_micros(1);

pub struct Timers {
    read_at: Instant,
    alarms: [libc::itimerval; 3],
    /// Those from `timer_create`, by their ids.
    created: Vec<Created>,
}

struct Created {
    id: i32,
    clock: i32,
    event: libc::sigevent,
    setting: libc::itimerspec,
}

impl Timers {
    pub fn survey() -> Self {
        let listed = read_proc("/proc/self/timers");
        let mut created: Vec<_> = listed.split("\nID: ").filter_map(Created::parse).collect();
        created.sort_by_key(|timer| timer.id);
        Self {
            read_at: Instant::now(),
            alarms: ALARMS.map(|(which, _)| alarm(which)),
            created,
        }
    }

    /// `threads` has each old id with its new one.
    pub fn restore(self, threads: &[(i32, i32)]) {
        let passed = self.read_at.elapsed();
        let left = |seconds: i64, nanoseconds: i64, is_wall_time: bool| {
            let was = Duration::new(seconds as u64, nanoseconds as u32);
            let left = was.saturating_sub(passed * u32::from(is_wall_time));
            left.max(AT_ONCE.min(was))
        };
        for ((which, signal), mut alarm) in ALARMS.into_iter().zip(self.alarms) {
            let time = &mut alarm.it_value;
            let left = left(time.tv_sec, time.tv_usec * 1000, which == libc::ITIMER_REAL);
            (time.tv_sec, time.tv_usec) = (left.as_secs() as _, left.subsec_micros().into());
            if !left.is_zero() && !is_fatal(signal) {
                // SAFETY: it only reads the timer.
                unsafe { libc::syscall(libc::SYS_setitimer, which, &alarm, 0usize) };
            }
        }
        for mut timer in self.created {
            let target = &mut timer.event.sigev_notify_thread_id;
            let renamed = threads.iter().find(|(old, _)| old == target);
            *target = renamed.map_or_else(cellkeep_keeper::os::pid, |(_, new)| *new);
            // A clock of processor time is negative.
            let time = &mut timer.setting.it_value;
            let left = left(time.tv_sec, time.tv_nsec, timer.clock >= 0);
            (time.tv_sec, time.tv_nsec) = (left.as_secs() as _, left.subsec_nanos().into());
            timer.create();
        }
    }
}

impl Created {
    /// proc_pid_timers(5) has the format.
    fn parse(text: &str) -> Option<Self> {
        let mut values = text.lines().filter_map(|line| line.rsplit(' ').next());
        let id: i32 = values.next()?.parse().ok()?;
        let (signal, value) = values.next()?.split_once('/')?;
        let (how, target) = values.next()?.split_once('/')?;
        let (whom, thread) = target.split_once('.')?;
        // SAFETY: all zeros is valid for both, and the call fills in the setting.
        let (mut event, setting) = unsafe {
            let mut setting = std::mem::zeroed();
            libc::syscall(libc::SYS_timer_gettime, id, &raw mut setting);
            (std::mem::zeroed::<libc::sigevent>(), setting)
        };
        event.sigev_signo = signal.parse().ok()?;
        event.sigev_value.sival_ptr = usize::from_str_radix(value, 16).ok()? as *mut _;
        event.sigev_notify_thread_id = thread.parse().ok()?;
        event.sigev_notify = match (how, whom) {
            ("none", _) => libc::SIGEV_NONE,
            (_, "tid") => libc::SIGEV_THREAD_ID,
            _ => libc::SIGEV_SIGNAL,
        };
        Some(Self {
            id,
            clock: values.next()?.parse().ok()?,
            event,
            setting,
        })
    }

    /// Linux numbers a process's timers in order, so those before this one are made and deleted.
    fn create(&self) {
        let mut id = -1;
        // SAFETY: the calls read what they are given, and write only the id.
        unsafe {
            while libc::syscall(libc::SYS_timer_create, self.clock, &self.event, &raw mut id) == 0
                && id < self.id
            {
                libc::syscall(libc::SYS_timer_delete, id);
            }
            let is_silent = self.event.sigev_notify != libc::SIGEV_SIGNAL;
            if id == self.id && (is_silent || !is_fatal(self.event.sigev_signo)) {
                libc::syscall(libc::SYS_timer_settime, id, 0, &self.setting, 0usize);
            }
        }
    }
}

pub fn alarm(which: i32) -> libc::itimerval {
    // SAFETY: all zeros is a valid timer, which the call fills in.
    unsafe {
        let mut timer = std::mem::zeroed();
        libc::syscall(libc::SYS_getitimer, which, &raw mut timer);
        timer
    }
}

/// Such a timer may be what killed the kernel, and would do so again.
fn is_fatal(signal: i32) -> bool {
    // SAFETY: all zeros is the default action, and the call only fills it in.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null_mut(), &mut action);
        action
    };
    action.sa_sigaction == libc::SIG_DFL
        && !cellkeep_keeper::os::SignalSet::of(&[])
            .apply(libc::SIG_BLOCK)
            .contains(signal)
}
