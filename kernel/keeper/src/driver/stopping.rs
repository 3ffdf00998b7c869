//! A kernel's phases, and the ladder that a stop climbs: interrupt, unwind, kill, promote.

use std::mem::replace;
use std::time::Duration;

use cellkeep_kernel::limits::OPEN_TOOL_CALLS;
use cellkeep_kernel::{Ending, KILL_PATIENCE, KernelState, Turn, Verdict};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::copies::{Unborn, WakeReply};
use super::notes::{self, Fate};
use super::{Driver, StartError, ending, overrule};
use crate::wire::{Answer, Death, DeathCause, FromKernel, ToKeeper, ToKernel};

/// Waiting longer is worth it when a kill would cost the variables.
const GRACE: Duration = Duration::from_secs(1);
const GRACE_WITHOUT_CHECKPOINT: Duration = Duration::from_secs(5);
const NUDGE_EVERY: Duration = Duration::from_millis(25);
/// For killed children to go, once the cell itself has ended.
const SWEEP_PATIENCE: Duration = Duration::from_secs(2);
/// The keeper has this long to kill, and then the manager does it in what is left of the time.
const KEEPER_PATIENCE: Duration = KILL_PATIENCE.saturating_sub(OVERRULE_PATIENCE);
const OVERRULE_PATIENCE: Duration = Duration::from_secs(2);
const RESTORE_PATIENCE: Duration = Duration::from_secs(8);
/// For exit handlers and the flushing of files.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub enum Phase {
    Starting(oneshot::Sender<Result<(), StartError>>),
    /// A copy goes through these three instead.
    Unborn(Unborn),
    Asleep,
    Waking(Instant, Option<WakeReply>),
    Idle,
    Running,
    Stopping(Stop),
    /// The keeper has been told to kill. Without a fate, it will name the cause.
    Killing(Instant, Option<Fate>),
    Restoring(Instant, Restoration),
    /// The kernel runs its exit handlers.
    Exiting(Instant),
    /// The keeper ends what is left, and then itself.
    Closing(Instant),
    /// It completes "the kernel ...".
    Gone(String),
    Finished,
}

pub struct Stop {
    began: Instant,
    next_step: Instant,
    /// Calls to end once the signal is there, so that the cell is not interrupted twice.
    held_calls: Option<Vec<u64>>,
    /// Whether the cell's own code has returned.
    returned: bool,
    /// Until the keeper says otherwise, the cell may have ended before the stop reached it.
    may_be_late: bool,
    unwound_at: Option<Instant>,
}

pub struct Restoration {
    fate: Fate,
    killed_processes: Vec<String>,
}

impl Phase {
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Stopping(stop) => Some(stop.next_step),
            Self::Killing(due, _) | Self::Restoring(due, _) => Some(*due),
            Self::Waking(due, _) | Self::Exiting(due) | Self::Closing(due) => Some(*due),
            _ => None,
        }
    }

    pub fn is_copying(&self) -> bool {
        matches!(self, Self::Unborn(_) | Self::Asleep | Self::Waking(..))
    }
}

impl Stop {
    /// False if the call can be ended at once.
    pub fn hold_call(&mut self, id: u64) -> bool {
        let held = self
            .held_calls
            .as_mut()
            .filter(|held| held.len() < OPEN_TOOL_CALLS);
        held.map(|held| held.push(id)).is_some()
    }
}

impl Driver {
    pub(super) fn on_ready(&mut self) {
        match replace(&mut self.phase, Phase::Idle) {
            Phase::Starting(report) => _ = report.send(Ok(())),
            other => self.out_of_turn(other),
        }
    }

    pub(super) fn fail_to_start(&mut self, error: StartError) {
        if let Phase::Starting(report) = replace(&mut self.phase, Phase::Finished) {
            let _ = report.send(Err(error));
        }
    }

    pub(super) fn on_done(&mut self, cell: u64, ending: Ending, exit_code: Option<i32>) {
        match replace(&mut self.phase, Phase::Idle) {
            Phase::Running if cell == self.cell.number => {
                let mut verdict = Verdict::kept();
                verdict.exit_code = exit_code;
                self.settle(ending, verdict);
            }
            Phase::Stopping(mut stop) if cell == self.cell.number => {
                stop.returned = true;
                self.phase = Phase::Stopping(stop);
            }
            other => self.out_of_turn(other),
        }
    }

    fn out_of_turn(&mut self, phase: Phase) {
        self.phase = phase;
        self.punish("a message out of turn");
    }

    /// The kernel wrote `what`, so nothing more that it says can be believed.
    pub(super) fn punish(&mut self, what: &str) {
        let fate = Fate::Misbehaved(what.into());
        match self.phase {
            Phase::Starting(_) => self.fail_to_start(StartError::Died(fate.describe(self.limits))),
            Phase::Idle | Phase::Running | Phase::Stopping(_) => self.kill(Some(fate)),
            Phase::Restoring(..) => self.kill(Some(fate)),
            _ if self.phase.is_copying() => self.fail_to_copy(fate.describe(self.limits)),
            _ => {}
        }
    }

    pub(super) fn kill(&mut self, fate: Option<Fate>) {
        self.calls.cancel_all();
        self.keeper.send(&ToKeeper::Kill);
        self.phase = Phase::Killing(Instant::now() + KEEPER_PATIENCE, fate);
    }

    pub(super) fn interrupt(&mut self, turn: Turn, reply: oneshot::Sender<Verdict>) {
        let earlier = self
            .cell
            .verdict
            .clone()
            .filter(|_| self.cell.turn == Some(turn));
        let verdict = match (&self.phase, earlier) {
            // A kill has ended all that the cell started.
            (_, Some(verdict)) if verdict.state != KernelState::Kept => verdict,
            (Phase::Gone(why), _) => notes::lost(&format!("the kernel {why}")),
            _ if self.cell.turn != Some(turn) => Verdict::kept(),
            (phase, earlier) => {
                self.cell.interrupter = Some(reply);
                if matches!(phase, Phase::Idle | Phase::Running) {
                    self.begin_stop(earlier.is_some());
                }
                return;
            }
        };
        let _ = reply.send(verdict);
    }

    fn begin_stop(&mut self, returned: bool) {
        let cell = self.cell.number;
        self.keeper.send(&ToKeeper::Interrupt { cell });
        let now = Instant::now();
        self.phase = Phase::Stopping(Stop {
            began: now,
            next_step: now + NUDGE_EVERY.min(self.grace()),
            held_calls: Some(self.calls.cancel_all()),
            returned,
            may_be_late: true,
            unwound_at: None,
        });
    }

    fn grace(&self) -> Duration {
        let has_checkpoint = self.has_rollback && self.cell.no_checkpoint.is_none();
        let grace = (self.grace).unwrap_or(if has_checkpoint {
            GRACE
        } else {
            GRACE_WITHOUT_CHECKPOINT
        });
        match &self.phase {
            // Such a kernel is replacing its checkpoint, and a kill would cost the variables.
            Phase::Stopping(stop) if has_checkpoint && stop.may_be_late => {
                grace.max(GRACE_WITHOUT_CHECKPOINT)
            }
            _ => grace,
        }
    }

    pub(super) fn on_interrupted(&mut self, was_late: bool) {
        if let Phase::Stopping(stop) = &mut self.phase {
            stop.may_be_late = was_late;
            for id in stop.held_calls.take().unwrap_or_default() {
                self.answer(id, Answer::Stopped);
            }
            self.kernel.send(&ToKernel::Unwind);
        }
    }

    pub(super) fn on_unwound(&mut self, clean: bool) {
        match &mut self.phase {
            Phase::Stopping(_) if !clean => self.kill(None),
            Phase::Stopping(stop) if stop.unwound_at.is_none() => {
                let now = Instant::now();
                (stop.unwound_at, stop.next_step) = (Some(now), now + SWEEP_PATIENCE);
                let cell = self.cell.number;
                self.keeper.send(&ToKeeper::Sweep { cell });
            }
            _ => self.punish("a message out of turn"),
        }
    }

    pub(super) fn on_swept(&mut self, clean: bool) {
        match &self.phase {
            Phase::Stopping(stop) if stop.unwound_at.is_some() && clean => {
                self.phase = Phase::Idle;
                self.kernel.send(&ToKernel::Resume);
                self.settle(Ending::Completed { value: None }, notes::kept());
            }
            Phase::Stopping(stop) if stop.unwound_at.is_some() => {
                let cell = self.cell.number;
                self.keeper.send(&ToKeeper::Sweep { cell });
            }
            _ => {}
        }
    }

    pub(super) async fn on_phase_deadline(&mut self, now: Instant) {
        let grace = self.grace();
        match &mut self.phase {
            Phase::Stopping(stop) if stop.unwound_at.is_none() && now - stop.began < grace => {
                let waited = now - stop.began;
                stop.next_step = now + NUDGE_EVERY.min(grace - waited);
                // The cell, or a thread of its own, may be waiting for a child that ignores SIGINT.
                self.keeper.send(&ToKeeper::Nudge {
                    cell: self.cell.number,
                    kill_children: stop.returned || waited >= grace / 2,
                });
            }
            Phase::Stopping(stop) if !stop.returned => {
                let cell = self.cell.number;
                self.keeper.send(&ToKeeper::KillCell { cell });
                self.phase = Phase::Killing(now + KEEPER_PATIENCE, None);
            }
            Phase::Stopping(_) => self.kill(None),
            Phase::Restoring(_, restoration) => {
                let fate = restoration.fate.clone();
                self.cell.no_checkpoint = Some("it did not wake".into());
                self.kill(Some(fate));
            }
            Phase::Killing(_, fate) => {
                let fate = fate.take().unwrap_or(Fate::Died(DeathCause::Killed));
                let verdict = self.overrule_keeper().await;
                self.give_up(&fate, verdict);
            }
            Phase::Exiting(_) => self.close(),
            Phase::Waking(..) => self.fail_to_copy("it did not wake".into()),
            _ => {
                let verdict = self.overrule_keeper().await;
                self.settle(Fate::Died(DeathCause::Killed).ending(self.limits), verdict);
                self.phase = Phase::Finished;
            }
        }
    }

    async fn overrule_keeper(&mut self) -> Verdict {
        // That would end its relatives too.
        let Some(keeper) = self.keeper_pidfd.take().filter(|_| self.lineage.is_alone()) else {
            return notes::unknown();
        };
        let ending = move || overrule::end_all(&keeper, OVERRULE_PATIENCE);
        match tokio::task::spawn_blocking(ending).await {
            Ok(true) => notes::lost("the process that watches over the kernel did not answer"),
            _ => notes::unknown(),
        }
    }

    /// The kernel will skip the cell when it gets to it, and answer as for any stopped cell.
    pub(super) fn on_not_started(&mut self) {
        if matches!(self.phase, Phase::Killing(..)) {
            self.phase = Phase::Idle;
            self.skipped = self.cell.number;
            self.kernel.send(&ToKernel::Resume);
            self.settle(Ending::Completed { value: None }, notes::not_started());
        }
    }

    pub(super) fn on_death(&mut self, death: Death) {
        let died = Fate::Died(death.cause);
        let fate = match &self.phase {
            Phase::Starting(_) | Phase::Unborn(_) | Phase::Asleep | Phase::Waking(..) => {
                let words = String::from_utf8_lossy(&self.take_late_output()).into_owned();
                let how = format!("{} (it {})", words.trim(), died.describe(self.limits));
                return match self.phase.is_copying() {
                    true => self.fail_to_copy(notes::printable(how.trim())),
                    false => self.fail_to_start(StartError::Died(how)),
                };
            }
            Phase::Exiting(_) => return self.close(),
            Phase::Closing(_) | Phase::Gone(_) | Phase::Finished => return,
            Phase::Killing(_, fate) => fate.clone().unwrap_or(died),
            Phase::Restoring(_, restoration) => {
                self.cell.no_checkpoint = Some("it died as it woke".into());
                restoration.fate.clone()
            }
            Phase::Idle | Phase::Running | Phase::Stopping(_) => died,
        };
        let own_ending = self.hear_last_messages();
        let is_stopped = self.cell.interrupter.is_some();
        let why = fate.describe(self.limits);

        if !is_stopped && (self.cell.outcome.is_none() || death.started < self.cell.number) {
            self.leave(why.clone());
            self.never_started(&why);
        } else if let Some(ending) = own_ending.filter(|_| !is_stopped) {
            self.settle(
                ending,
                notes::lost(&format!("the kernel {why} as the cell ended")),
            );
            self.leave(why);
        } else if self.has_rollback && death.checkpoint_after == Some(self.cell.number - 1) {
            self.keeper.send(&ToKeeper::Promote);
            let restoration = Restoration {
                fate,
                killed_processes: death.older_processes,
            };
            self.phase = Phase::Restoring(Instant::now() + RESTORE_PATIENCE, restoration);
        } else {
            let lack = match (&self.cell.no_checkpoint, self.has_rollback) {
                (_, false) => "rollback is off".into(),
                (Some(reason), _) => format!("had no checkpoint: {reason}"),
                (None, _) => "had no checkpoint".into(),
            };
            self.give_up(&fate, notes::lost(&format!("the kernel {why} and {lack}")));
        }
    }

    /// Delivers what a dead kernel sent last. Returns the cell's ending if that is among it.
    fn hear_last_messages(&mut self) -> Option<Ending> {
        self.calls.cancel_all();
        let mut own_ending = None;
        while let Some(message) = self.kernel.take_last_message() {
            match message {
                FromKernel::Done {
                    cell, value, error, ..
                } if cell == self.cell.number => own_ending = Some(ending(value, error)),
                FromKernel::Display { .. }
                | FromKernel::Data { .. }
                | FromKernel::Phase(_)
                | FromKernel::NoCheckpoint(_) => {
                    self.hear_kernel(message);
                }
                _ => {}
            }
        }
        own_ending.filter(|_| matches!(self.phase, Phase::Running))
    }

    pub(super) fn on_restored(&mut self, sentences: &[String], children: Vec<String>) {
        match replace(&mut self.phase, Phase::Idle) {
            Phase::Restoring(_, restoration) => {
                let verdict = notes::rolled_back(
                    sentences,
                    restoration.killed_processes,
                    children,
                    &*self.dialect,
                );
                self.settle_by(&restoration.fate, verdict);
            }
            Phase::Waking(_, reply) => self.on_woken(sentences, reply),
            other => self.out_of_turn(other),
        }
    }

    pub(super) fn on_keeper_gone(&mut self) {
        match self.phase {
            Phase::Starting(_) => self.fail_to_start(StartError::NoKeeper),
            Phase::Gone(_) => self.keeper_lives = false,
            Phase::Unborn(_) | Phase::Asleep | Phase::Waking(..) => {
                self.keeper_lives = false;
                self.fail_to_copy("the process that watches over it has ended".into());
            }
            Phase::Exiting(_) | Phase::Closing(_) | Phase::Finished => {
                let fate = Fate::Died(DeathCause::Killed);
                self.settle(
                    fate.ending(self.limits),
                    notes::lost("the kernel was shut down"),
                );
                self.phase = Phase::Finished;
            }
            _ => {
                self.keeper_lives = false;
                let why = Fate::KeeperDied.describe(self.limits);
                self.give_up(&Fate::KeeperDied, notes::lost(&format!("the kernel {why}")));
            }
        }
    }

    /// For a cell that came after the kernel's death, if there is one.
    pub(super) fn never_started(&mut self, why: &str) {
        if self.cell.outcome.is_some() {
            let ending = Ending::KernelGone(format!("the kernel {why} between cells"));
            self.settle(ending, notes::lost(&format!("the kernel {why}")));
        }
    }

    fn settle_by(&mut self, fate: &Fate, mut verdict: Verdict) {
        verdict.exit_code = fate.exit_code();
        self.settle(fate.ending(self.limits), verdict);
    }

    fn give_up(&mut self, fate: &Fate, verdict: Verdict) {
        self.settle_by(fate, verdict);
        self.leave(fate.describe(self.limits));
    }

    pub(super) fn leave(&mut self, why: String) {
        self.refuse_copies(&why);
        self.keeper.hang_up();
        self.phase = Phase::Gone(why);
    }

    pub(super) fn shut_down(&mut self, farewell: &ToKernel) {
        match self.phase {
            Phase::Idle => {
                self.kernel.send(farewell);
                self.phase = Phase::Exiting(Instant::now() + EXIT_PATIENCE);
            }
            _ => self.close(),
        }
    }

    pub(super) fn close(&mut self) {
        self.keeper.hang_up();
        self.phase = match self.keeper_lives {
            true => Phase::Closing(Instant::now() + KEEPER_PATIENCE),
            false => Phase::Finished,
        };
    }
}
