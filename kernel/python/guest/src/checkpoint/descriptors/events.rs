//! Epoll sets, eventfds and timerfds, made anew from what proc_pid_fdinfo(5) says of them.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use cellkeep_keeper::numbers::borrow;
use cellkeep_keeper::os::field;
use cellkeep_keeper::socket::timespec;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::io::write;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_gettime,
    timerfd_settime,
};

use super::Descriptor;

pub struct Event {
    descriptor: Descriptor,
    state: State,
}

enum State {
    /// Each descriptor in the set, with its events and its data.
    Epoll(Vec<(RawFd, u32, u64)>),
    Counter {
        count: u64,
        flags: EventfdFlags,
    },
    Timer {
        clock: TimerfdClockId,
        /// The first expiry that has not been read is its value.
        setting: Itimerspec,
    },
}

impl Event {
    /// `None` for any other kind.
    pub fn read(descriptor: Descriptor, path: &Path) -> Option<Self> {
        let state = match path.to_str()?.strip_prefix("anon_inode:")? {
            "[eventpoll]" => {
                State::Epoll(descriptor.details().lines().filter_map(member).collect())
            }
            "[eventfd]" => counter(&descriptor.details())?,
            "[timerfd]" => timer(&descriptor)?,
            _ => return None,
        };
        Some(Self { descriptor, state })
    }

    pub fn create(&self) -> io::Result<()> {
        self.descriptor.restore(self.state.create()?)
    }

    /// Called once every descriptor is back. Each that is ready is reported afresh.
    pub fn watch_again(&self) {
        let State::Epoll(members) = &self.state else {
            return;
        };
        for &(number, events, data) in members {
            let events = epoll::EventFlags::from_bits_retain(events);
            let data = epoll::EventData::new_u64(data);
            let _ = epoll::add(self.descriptor.fd(), borrow(number), data, events);
        }
    }
}

impl State {
    fn create(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Epoll(_) => Ok(epoll::create(epoll::CreateFlags::empty())?),
            Self::Counter { count, flags } => {
                let counter = eventfd(0, *flags)?;
                write(&counter, &count.to_ne_bytes())?;
                Ok(counter)
            }
            Self::Timer { clock, setting } => {
                let timer = timerfd_create(*clock, TimerfdFlags::empty())?;
                timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, setting)?;
                Ok(timer)
            }
        }
    }
}

fn member(line: &str) -> Option<(RawFd, u32, u64)> {
    let mut values = line.strip_prefix("tfd:")?.split_whitespace().step_by(2);
    Some((
        values.next()?.parse().ok()?,
        u32::from_str_radix(values.next()?, 16).ok()?,
        u64::from_str_radix(values.next()?, 16).ok()?,
    ))
}

fn counter(details: &str) -> Option<State> {
    let (_, rest) = details.split_once("eventfd-count:")?;
    let count = u64::from_str_radix(rest.split_whitespace().next()?, 16).ok()?;
    let mut flags = EventfdFlags::empty();
    let is_semaphore = field(details, "eventfd-semaphore:") == Some(1);
    flags.set(EventfdFlags::SEMAPHORE, is_semaphore);
    Some(State::Counter { count, flags })
}

fn timer(descriptor: &Descriptor) -> Option<State> {
    // Asking brings its count of expiries up to date. One that comes after this shows there.
    let mut setting = timerfd_gettime(descriptor.fd()).ok()?;
    let details = descriptor.details();
    let (clock, now) = match field(&details, "clockid:")? as i32 {
        libc::CLOCK_REALTIME => (TimerfdClockId::Realtime, rustix::time::ClockId::Realtime),
        libc::CLOCK_BOOTTIME => (TimerfdClockId::Boottime, rustix::time::ClockId::Boottime),
        _ => (TimerfdClockId::Monotonic, rustix::time::ClockId::Monotonic),
    };
    let times = [
        rustix::time::clock_gettime(now),
        setting.it_value,
        setting.it_interval,
    ];
    let [now, left, interval] = times.map(|time| Duration::try_from(time).unwrap_or_default());
    let unread = u32::try_from(field(&details, "ticks:")?).unwrap_or(u32::MAX);
    if unread > 0 || !left.is_zero() {
        let first = (now + left).saturating_sub(interval.saturating_mul(unread));
        setting.it_value = timespec(first.max(Duration::from_nanos(1)));
    }
    Some(State::Timer { clock, setting })
}
