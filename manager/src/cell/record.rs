//! One cell's state, and the steps that change it.
//!
//! `life` is the truth, and `shown` is what callers see. They differ only while the store commits
//! a detached cell, since nobody may see what a restart could take back.
//!
//! Locks are taken in this order: `life`, the notice queue, the session's queues, `shown`, `output`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cellkeep_kernel::{CellError, Language, Turn, Verdict};
use cellkeep_notify::Hold;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::clock::{Clock, Limits};
use super::display_budget::DisplayPermits;
use super::machine::{End, Input, Origin, Phase};
use super::{Host, NoticePublisher, Services};
use crate::events::EventKind;
use crate::output::Output;
use crate::store::{Progress, SavedCell, Write};
use crate::{
    Cause, Cell, CellState, Error, Notice, Result, Run, StatusItem, end_log, notice_text, wording,
};

const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
/// How long a cell's end waits for its spill file to be whole.
const SPILL_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type Reply = oneshot::Sender<Result<Cell>>;

/// How far a cell has visibly come, for those who wait on it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Stage {
    pub code_started: bool,
    pub detached: bool,
    /// The number of the nudge that stands, or 0.
    pub nudge: u32,
    /// Settled or refused.
    pub done: bool,
}

pub(crate) struct Record {
    pub session_name: String,
    pub cell_id: String,
    pub run_id: String,
    /// That of its kernel.
    pub language: Language,
    pub written_in: Language,
    pub turn: Turn,
    pub resets: bool,
    pub takes_stdin: bool,
    pub is_scratch: bool,
    /// Keeps texts for standard input in the order in which they were sent.
    pub feeding: tokio::sync::Mutex<()>,
    pub has_input_ended: AtomicBool,
    pub awaits_ack: AtomicBool,
    /// When it last showed anything, or else got its turn.
    pub(super) heard: watch::Sender<Instant>,
    session: Option<Weak<dyn Host>>,
    pub stage: watch::Sender<Stage>,
    pub output: Mutex<Output>,
    pub services: Arc<Services>,
    pub(super) life: Mutex<Life>,
    pub(super) shown: Mutex<Cell>,
    /// Tells the driver that `life` has changed.
    pub(super) changed: Notify,
    pub(super) accepted: Instant,
    pub(super) display_permits: Mutex<DisplayPermits>,
    hold: Mutex<Option<Hold<NoticePublisher>>>,
    /// The settled cell, from the release of its hold until it is shown.
    unpublished: Mutex<Option<Cell>>,
    /// The notice's text.
    content: OnceLock<String>,
}

pub(super) struct Life {
    pub phase: Phase,
    pub clock: Clock,
    /// The pending `run`, until it is answered.
    pub reply: Option<Reply>,
    /// The cell behind which this one was refused.
    pub ahead: Option<Cell>,
    claim: Claim,
}

/// What is fixed at the moment when the end is claimed.
#[derive(Clone, Default)]
struct Claim {
    duration_ms: u64,
    hard_limit_seconds: Option<f64>,
    value: Option<String>,
    error: Option<CellError>,
    stop_reason: Option<String>,
}

impl Record {
    /// Makes a [`blank`](Self::blank) record that of a live cell.
    pub fn accepted_by(
        mut self,
        session: Arc<dyn Host>,
        turn: Turn,
        run: &Run,
        reply: Reply,
    ) -> Arc<Self> {
        self.session = Some(Arc::downgrade(&session));
        self.turn = turn;
        (self.resets, self.takes_stdin) = (run.reset, run.stdin);
        self.life.get_mut().reply = Some(reply);
        self.enrol()
    }

    /// `None` once the session has gone, and for a cell of an earlier daemon.
    pub fn session(&self) -> Option<Arc<dyn Host>> {
        self.session.as_ref()?.upgrade()
    }

    /// A settled cell of an earlier daemon.
    pub fn restore(services: &Arc<Services>, saved: SavedCell, awaits_ack: bool) -> Arc<Self> {
        let output = Output::restore(saved.output, &services.spills, &saved.cell.run_id);
        let end = End {
            state: saved.cell.state,
            cause: saved.cell.cause,
        };
        let mut record = Self::blank(services, saved.cell, output, Limits::default());
        record.life.get_mut().phase = Phase::Claimed {
            end,
            from: Origin::Background,
        };
        record.stage.send_replace(Stage {
            code_started: true,
            detached: true,
            nudge: 0,
            done: true,
        });
        record.content = saved.content.unwrap_or_default().into();
        record.awaits_ack = awaits_ack.into();
        // What the store holds is kept even if there is no room, since nobody may have seen it.
        let bytes = record.with_shown(|cell| cell.display_weight());
        if bytes > 0 {
            record.reserve_displays(bytes);
        }
        record.enrol()
    }

    pub fn blank(services: &Arc<Services>, cell: Cell, output: Output, limits: Limits) -> Self {
        let accepted = Instant::now();
        let clock = Clock::new(limits, accepted);
        Self {
            session_name: cell.session.clone(),
            cell_id: cell.cell_id.clone(),
            run_id: cell.run_id.clone(),
            language: services.kernel_of(cell.language),
            written_in: cell.language,
            turn: Turn(0),
            resets: false,
            takes_stdin: false,
            is_scratch: cell.scratch,
            feeding: tokio::sync::Mutex::default(),
            has_input_ended: AtomicBool::new(false),
            awaits_ack: AtomicBool::new(false),
            heard: watch::Sender::new(accepted),
            session: None,
            stage: watch::Sender::default(),
            output: Mutex::new(output),
            services: services.clone(),
            life: Mutex::new(Life {
                phase: Phase::Queued,
                clock,
                reply: None,
                ahead: None,
                claim: Claim::default(),
            }),
            shown: Mutex::new(cell),
            changed: Notify::new(),
            accepted,
            display_permits: Mutex::default(),
            hold: Mutex::new(None),
            unpublished: Mutex::new(None),
            content: OnceLock::new(),
        }
    }

    fn enrol(self) -> Arc<Self> {
        let record = Arc::new(self);
        record.services.run_ids.enrol(&record);
        record
    }

    /// Takes one step of the lifecycle, and says whether it changed anything.
    pub fn apply(self: &Arc<Self>, input: Input) -> bool {
        self.step(input, |_| ())
    }

    pub fn stop(self: &Arc<Self>, reason: Option<&str>) {
        let reason = reason
            .map(|reason| wording::one_line(reason, 200))
            .filter(|it| !it.is_empty());
        self.step(Input::Cancelled(Cause::Stop), |life| {
            life.claim.stop_reason = reason
        });
    }

    pub(super) fn end(
        self: &Arc<Self>,
        input: Input,
        value: Option<String>,
        error: Option<CellError>,
    ) -> bool {
        self.step(input, |life| {
            (life.claim.value, life.claim.error) = (value, error)
        })
    }

    fn step(self: &Arc<Self>, input: Input, detail: impl FnOnce(&mut Life)) -> bool {
        let mut life = self.life.lock();
        let Some(phase) = life.phase.next(input) else {
            return false;
        };
        detail(&mut life);
        self.enter(&mut life, phase, input);
        if input == Input::Turn
            && life.clock.limits.timeout.is_zero()
            && let Some(phase) = phase.next(Input::Detach)
        {
            self.enter(&mut life, phase, Input::Detach);
        }
        self.changed.notify_one();
        true
    }

    fn enter(self: &Arc<Self>, life: &mut Life, phase: Phase, input: Input) {
        life.phase = phase;
        match phase {
            Phase::Running => self.begin_turn(life),
            Phase::Detached => self.detach(life),
            Phase::Claimed { end, .. } => self.claim(life, end, input),
            Phase::Queued | Phase::Refused => {
                life.ahead = self.session().and_then(|session| session.ahead_of(self));
            }
        }
    }

    fn begin_turn(self: &Arc<Self>, life: &mut Life) {
        life.clock.start_turn();
        self.heard.send_replace(Instant::now());
        if let Some(session) = self.session() {
            if self.resets {
                let slot = session.kernel_slot(self.language);
                slot.keep_steps(0);
                slot.discard();
            }
            self.name_kernel(&session);
        }
        let summary = {
            let mut shown = self.shown.lock();
            shown.queued = false;
            shown.summary.clone()
        };
        self.emit(|cell_id, run_id| EventKind::CellStart {
            cell_id,
            run_id,
            language: self.written_in,
            summary: summary.clone(),
        });
    }

    /// Shows which kernel the cell runs in, and any loss that no cell has reported.
    pub(super) fn name_kernel(&self, session: &Arc<dyn Host>) {
        let (generation, replaced) = session.kernel_slot(self.language).identify(&**session);
        let mut shown = self.shown.lock();
        (shown.kernel_generation, shown.kernel_replaced) = (Some(generation), replaced);
    }

    fn detach(self: &Arc<Self>, life: &mut Life) {
        let Some(session) = self.session() else {
            return;
        };
        let answer = Cell {
            state: CellState::Detached,
            ..self.snapshot()
        };
        let (record, reply) = (self.clone(), life.reply.take());
        let stored = || {
            Write::Cell(Box::new(self.saved(Cell {
                state: CellState::Detached,
                ..self.without_output()
            })))
        };
        let quiet = life.clock.limits.quiet;
        self.services.commit(stored, move || {
            let hold = session
                .notices()
                .hold(&record.session_name, record.clone(), || {
                    record.shown.lock().state = CellState::Detached;
                    record.emit(|cell_id, run_id| EventKind::CellDetached { cell_id, run_id });
                });
            *record.hold.lock() = Some(hold);
            session.refuse_queue_behind(&record);
            record.stage.send_modify(|stage| stage.detached = true);
            if let Some(patience) = quiet {
                (record.services.runtime).spawn(record.clone().watch_for_quiet(patience));
            }
            if let Some(reply) = reply {
                let _ = reply.send(Ok(answer));
            }
        });
        if self.services.store.is_some() {
            self.services.runtime.spawn(self.clone().save_progress());
        }
    }

    /// Keeps the store's idea of a detached cell fresh, for its notice if the daemon dies.
    async fn save_progress(self: Arc<Self>) {
        let (mut saved_ms, mut saved_bytes) = (0, 0);
        let done = || self.reach(|stage| stage.done);
        while timeout(PROGRESS_PERIOD, done()).await.is_err() {
            // Held throughout, so that this write cannot follow that of the cell's end.
            let life = self.life.lock();
            if life.phase != Phase::Detached {
                return;
            }
            let mut output = self.output.lock();
            let (duration_ms, bytes) = (self.age_ms(), output.kept().total_bytes());
            // A silent cell is saved ever more seldom, so that it lets the disk rest.
            if bytes > saved_bytes || duration_ms > saved_ms + saved_ms / 10 {
                (saved_ms, saved_bytes) = (duration_ms, bytes);
                let progress = Box::new(Progress {
                    duration_ms,
                    output: output.save(),
                });
                self.services
                    .save(|| Write::Progress(self.run_id.clone(), progress));
            }
        }
    }

    fn claim(self: &Arc<Self>, life: &mut Life, end: End, input: Input) {
        life.claim.duration_ms = self.age_ms();
        (self.stage).send_if_modified(|stage| std::mem::take(&mut stage.nudge) > 0);
        match input {
            // A cell that ended by itself settles in the same breath, and is shown then.
            Input::Completed | Input::Failed(_) => return,
            Input::Timeout(_) => {
                let (name, limit) = life.clock.passed_limit();
                life.claim.error = Some(wording::timeout_error(name, limit));
            }
            Input::Cancelled(Cause::HardLimit) => {
                life.claim.hard_limit_seconds = Some(life.clock.limits.hard.as_secs_f64());
            }
            _ => {}
        }
        if !life.phase.ever_detached() {
            return life.claim.write(end, &mut self.shown.lock());
        }
        let (record, claim) = (self.clone(), life.claim.clone());
        let stored = || {
            let mut cell = self.without_output();
            life.claim.write(end, &mut cell);
            Write::Cell(Box::new(self.saved(cell)))
        };
        self.services
            .commit(stored, move || claim.write(end, &mut record.shown.lock()));
    }

    /// Settles a cell whose end is claimed. One that detached does so as its notice is published.
    pub(super) async fn settle(self: &Arc<Self>, verdict: Verdict) {
        let detached = self.phase().ever_detached();
        if detached {
            self.reach(|stage| stage.detached).await;
        }
        self.output
            .lock()
            .finish(|offset, text| self.emit_output(offset, text));
        let spilled = self.output.lock().spilled();
        if let Some(spilled) = spilled {
            let _ = timeout(SPILL_PATIENCE, spilled).await;
        }
        let mut settled = self.without_output();
        if let Life {
            phase: Phase::Claimed { end, .. },
            claim,
            ..
        } = &*self.life.lock()
        {
            claim.write(*end, &mut settled);
        }
        settled.take_verdict(verdict);
        if (settled.json.as_ref()).is_some_and(|json| !self.reserve_displays(json.as_str().len())) {
            settled.drop_json("unacknowledged notices hold all the room for results; ack them");
        }
        if !detached {
            *self.shown.lock() = settled;
            return self.emit_end();
        }
        self.content
            .get_or_init(|| notice_text::notice(&settled, self.output.lock().kept()));
        *self.unpublished.lock() = Some(settled);
        let hold = self.hold.lock().take();
        if let Some(hold) = hold {
            hold.release();
        }
        self.reach(|stage| stage.done).await;
    }

    /// The settled cell as the store keeps it, with its notice.
    pub fn saved_with_notice(&self, seq: u64) -> SavedCell {
        let cell = self
            .unpublished
            .lock()
            .clone()
            .unwrap_or_else(|| self.without_output());
        self.saved(Cell {
            notice_seq: Some(seq),
            ..cell
        })
    }

    /// Shows the settled cell, in the step that makes its notice readable.
    pub fn publish(&self, seq: u64) {
        self.awaits_ack.store(true, Ordering::Relaxed);
        let settled = self
            .unpublished
            .lock()
            .take()
            .unwrap_or_else(|| self.without_output());
        *self.shown.lock() = Cell {
            notice_seq: Some(seq),
            ..settled
        };
        self.emit_end();
        self.emit(|_, _| EventKind::Notice {
            notice: Box::new(self.notice()),
        });
        self.stage.send_modify(|stage| stage.done = true);
    }

    pub async fn reach(&self, reached: impl Fn(&Stage) -> bool) {
        // The sender lives as long as `self`.
        let _ = self.stage.subscribe().wait_for(reached).await;
    }

    /// The settled cell, or the refusal of one that never got its turn.
    pub fn result(&self) -> Result<Cell> {
        let life = self.life.lock();
        if life.phase == Phase::Refused {
            return Err(Error::busy(
                life.ahead.clone().unwrap_or_else(|| self.outline()),
            ));
        }
        drop(life);
        Ok(self.snapshot())
    }

    pub fn snapshot(&self) -> Cell {
        let mut cell = self.without_output();
        (cell.output, cell.truncated) = self.output.lock().clipped();
        cell
    }

    /// The cell without its output or displays, for lists.
    pub fn outline(&self) -> Cell {
        let mut shown = self.shown.lock();
        let large = (std::mem::take(&mut shown.displays), shown.json.take());
        let cell = Cell {
            late_output: None,
            stderr: None,
            ..self.aged(shown.clone())
        };
        (shown.displays, shown.json) = large;
        cell
    }

    fn without_output(&self) -> Cell {
        self.aged(self.shown.lock().clone())
    }

    fn aged(&self, mut cell: Cell) -> Cell {
        if !cell.state.is_terminal() {
            cell.duration_ms = self.age_ms();
        }
        cell
    }

    pub fn notice(&self) -> Notice {
        let cell = self.snapshot();
        let content = self.content.get().cloned().unwrap_or_default();
        Notice {
            seq: cell.notice_seq.unwrap_or_default(),
            cell_id: self.cell_id.clone(),
            content,
            cell,
        }
    }

    pub fn status_item(&self) -> StatusItem {
        let shown = self.shown.lock();
        StatusItem {
            id: self.cell_id.clone(),
            run_id: self.run_id.clone(),
            session: self.session_name.clone(),
            description: shown
                .summary
                .clone()
                .unwrap_or_else(|| self.cell_id.clone()),
            language: self.written_in,
            started_at_ms: shown.started_at_ms,
        }
    }

    pub fn with_shown<R>(&self, use_it: impl FnOnce(&mut Cell) -> R) -> R {
        use_it(&mut self.shown.lock())
    }

    pub fn is_settled(&self) -> bool {
        self.shown.lock().is_settled()
    }

    pub fn is_refused(&self) -> bool {
        self.phase() == Phase::Refused
    }

    /// Whether the store has yet to commit a state that this cell has reached.
    pub fn awaits_commit(&self) -> bool {
        let phase = self.phase();
        let state = self.shown.lock().state;
        phase.ever_detached()
            && (state == CellState::Running || phase.is_over() && !state.is_terminal())
    }

    pub(super) fn phase(&self) -> Phase {
        self.life.lock().phase
    }

    fn saved(&self, cell: Cell) -> SavedCell {
        SavedCell {
            cell,
            output: self.output.lock().save(),
            content: self.content.get().cloned(),
        }
    }

    fn age_ms(&self) -> u64 {
        self.accepted.elapsed().as_millis() as u64
    }

    pub(super) fn emit_output(&self, offset: u64, text: &str) {
        self.emit(|cell_id, run_id| EventKind::Output {
            cell_id,
            run_id,
            offset,
            text: text.to_owned(),
        });
    }

    fn emit_end(&self) {
        // A private manager's standard error belongs to its owner, who sees the cell anyway.
        if self.services.store.is_some() {
            end_log::write(&self.shown.lock());
        }
        self.emit(|cell_id, run_id| EventKind::CellEnd {
            cell_id,
            run_id,
            cell: Box::new(self.snapshot()),
        });
    }

    pub(super) fn emit(&self, event: impl Fn(String, String) -> EventKind) {
        self.services.event_bus.emit(&self.session_name, |_| {
            event(self.cell_id.clone(), self.run_id.clone())
        });
    }
}

impl Claim {
    fn write(&self, end: End, cell: &mut Cell) {
        (cell.state, cell.cause) = (end.state, end.cause);
        (cell.duration_ms, cell.nudge) = (self.duration_ms, None);
        cell.hard_limit_seconds = self.hard_limit_seconds;
        cell.value.clone_from(&self.value);
        cell.error.clone_from(&self.error);
        cell.stop_reason.clone_from(&self.stop_reason);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.services.run_ids.forget(&self.run_id);
    }
}
