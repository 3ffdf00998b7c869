//! Pending timers. The host keeps them, so no interrupt can catch their queue half changed.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::engine::{Owner, Value};
use crate::threads::cpu_clock::thread_cpu;

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    pub callback: Value,
    pub owner: Owner,
    pub delay: Duration,
    pub repeats: bool,
    /// False after `unref`, by which a cell says that it need not fire.
    pub is_referenced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// When the timer would be due had the thread never waited for a processor. Ordering by this
    /// keeps two timers of one task in the order of their delays on a loaded machine.
    rank: Instant,
    arrival: u64,
    due: Instant,
    id: i32,
}

#[derive(Default, Clone)]
pub(crate) struct Timers {
    by_id: HashMap<i32, (Timer, Place)>,
    queue: BTreeSet<Place>,
    arrivals: u64,
    /// The clock and the thread's processor time when this task first set a timer.
    task_start: Option<(Instant, Duration)>,
}

impl Timers {
    /// Call before a cell, a timer or a tool's answer runs.
    pub fn start_task(&mut self) {
        self.task_start = None;
    }

    /// Takes the callback's reference, and returns that of a timer which this replaces.
    pub fn set(&mut self, id: i32, timer: Timer) -> Option<Value> {
        let replaced = self.clear(id);
        let (now, cpu) = (Instant::now(), thread_cpu());
        let (start, start_cpu) = *self.task_start.get_or_insert((now, cpu));
        self.arrivals += 1;
        let place = Place {
            rank: start + cpu.saturating_sub(start_cpu) + timer.delay,
            arrival: self.arrivals,
            due: now + timer.delay,
            id,
        };
        self.queue.insert(place);
        self.by_id.insert(id, (timer, place));
        replaced
    }

    /// Returns the callback's reference.
    pub fn clear(&mut self, id: i32) -> Option<Value> {
        let (timer, place) = self.by_id.remove(&id)?;
        self.queue.remove(&place);
        Some(timer.callback)
    }

    pub fn get_mut(&mut self, id: i32) -> Option<&mut Timer> {
        self.by_id.get_mut(&id).map(|(timer, _)| timer)
    }

    pub fn referenced_by(&self, owner: Owner) -> usize {
        let timers = self.by_id.values();
        timers
            .filter(|(timer, _)| timer.owner == owner && timer.is_referenced)
            .count()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first().map(|place| place.due)
    }

    /// The next timer, if it is due by `time`. An interval is set again and keeps its callback's
    /// reference; that of any other timer passes to the caller.
    pub fn take_due(&mut self, time: Instant) -> Option<Timer> {
        let id = self.queue.first().filter(|place| place.due <= time)?.id;
        let (timer, _) = *self.by_id.get(&id)?;
        self.clear(id);
        self.start_task();
        if timer.repeats {
            self.set(id, timer);
        }
        Some(timer)
    }

    /// Returns the references of the callbacks.
    pub fn clear_all_of(&mut self, has_ended: impl Fn(Owner) -> bool) -> Vec<Value> {
        let cleared = self
            .by_id
            .extract_if(|_, (timer, _)| has_ended(timer.owner));
        cleared
            .map(|(_, (timer, place))| {
                self.queue.remove(&place);
                timer.callback
            })
            .collect()
    }
}
