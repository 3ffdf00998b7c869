//! A cell's three deadlines.

use std::time::Duration;

use tokio::time::Instant;

use super::machine::{Input, Phase};
use crate::settings::Resolved;
use crate::{Cause, OnTimeout, Run};

/// The longest that one wait for host tools pauses a shorter timeout.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Limits {
    pub timeout: Duration,
    pub on_timeout: OnTimeout,
    pub foreground: Option<Duration>,
    pub hard: Duration,
    pub quiet: Option<Duration>,
}

impl Limits {
    pub fn new(run: &Run, settings: &Resolved) -> Self {
        let timeout = run
            .timeout
            .unwrap_or(settings.timeout)
            .min(settings.hard_limit_max);
        let hard = run.hard_limit.unwrap_or(settings.hard_limit.max(timeout));
        Self {
            timeout,
            on_timeout: run.on_timeout.unwrap_or(settings.on_timeout),
            foreground: settings.foreground_limit,
            quiet: settings.quiet_after,
            hard: hard.min(settings.hard_limit_max),
        }
    }
}

pub(super) struct Clock {
    pub limits: Limits,
    accepted: Instant,
    /// The cell's turn, or the end of its last pause.
    since: Instant,
    open_calls: usize,
    /// Since when a call has been open.
    calling_since: Instant,
    /// The cell has open calls, but is not waiting for them.
    computing: bool,
}

impl Clock {
    pub fn new(limits: Limits, accepted: Instant) -> Self {
        Self {
            limits,
            accepted,
            since: accepted,
            open_calls: 0,
            calling_since: accepted,
            computing: false,
        }
    }

    pub fn start_turn(&mut self) {
        self.since = Instant::now();
    }

    pub fn open_calls(&self) -> usize {
        self.open_calls
    }

    pub fn open_call(&mut self) {
        if self.open_calls == 0 {
            self.calling_since = Instant::now();
        }
        self.open_calls += 1;
    }

    pub fn close_call(&mut self) {
        self.open_calls -= 1;
        if self.open_calls == 0 {
            self.since = Instant::now();
        }
    }

    pub fn set_computing(&mut self, computing: bool) {
        if self.is_paused() {
            self.since = Instant::now();
        }
        self.computing = computing;
    }

    fn is_paused(&self) -> bool {
        self.open_calls > 0 && !self.computing
    }

    /// The next deadline in this phase, and what its passing means.
    pub fn next(&self, phase: Phase) -> (Instant, Input) {
        let Limits {
            timeout,
            on_timeout,
            foreground,
            hard,
            ..
        } = self.limits;
        let start = if self.is_paused() {
            self.calling_since + LONGEST_PAUSE.max(timeout)
        } else {
            self.since
        };
        let foreground = foreground
            .filter(|_| phase != Phase::Detached)
            .map(|limit| self.accepted + limit);
        let timeout = (phase == Phase::Running).then(|| start + timeout);
        let hard = self.accepted + hard;
        match foreground.into_iter().chain(timeout).min() {
            Some(soft) if soft < hard => (soft, Input::Timeout(on_timeout)),
            _ => (hard, Input::Cancelled(Cause::HardLimit)),
        }
    }

    /// The limit that a timeout has just met, by name.
    pub fn passed_limit(&self) -> (&'static str, Duration) {
        match self.limits.foreground {
            Some(limit) if self.accepted.elapsed() >= limit => ("foreground limit", limit),
            _ => ("timeout", self.limits.timeout),
        }
    }
}
