//! Runs the cells in order and reports what they do. Every method is safe to cancel.

use std::time::{Duration, Instant};

use cellkeep::{
    Cause, Closed, EventKind, Language, Manager, OnClose, OnTimeout, Recovery, Session,
    WorkspaceMode,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Interval, MissedTickBehavior};

use super::feed::{Feed, Item};
use super::input::Block;
use super::live_cell::LiveCell;
use super::outcome::{Fault, Outcome, Reason, Standing};
use super::report::Report;
use super::stdout_writer::StdoutWriter;
use crate::config::Config;
use crate::console::Failure;
use crate::daemon::OperatorSocket;
use crate::upstream::{Approver, Upstreams};

const TICK: Duration = Duration::from_millis(100);

/// What a failed cell does to the rest of the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Stop,
    KeepGoing,
}

/// Where a run's news goes.
pub struct Record {
    pub writer: StdoutWriter,
    pub report: Box<dyn Report>,
    pub outcome: Outcome,
}

pub struct Runner {
    manager: Manager,
    session: Session,
    upstreams: Upstreams,
    socket: Option<OperatorSocket>,
    feed: Feed,
    live: Vec<LiveCell>,
    ticks: Interval,
    is_ending: bool,
    /// The close of a staged session, once it has begun.
    syncing: Option<BoxFuture<'static, cellkeep::Result<Closed>>>,
}

impl Runner {
    pub fn start(mut config: Config, approver: Approver) -> Result<Self, Failure> {
        config.settings.on_timeout.get_or_insert(OnTimeout::Error);
        let manager = config.builder().start()?;
        let session = manager.session(Manager::DEFAULT_SESSION);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            upstreams: Upstreams::start(&config, &manager, approver)?,
            socket: Some(OperatorSocket::open(&manager, &config)),
            feed: Feed::new(session.subscribe()),
            manager,
            session,
            live: Vec::new(),
            ticks,
            is_ending: false,
            syncing: None,
        })
    }

    /// Returns when every cell that started has been reported, with its notice.
    pub async fn run(
        &mut self,
        blocks: Vec<Block>,
        on_failure: OnFailure,
        record: &mut Record,
    ) -> Result<(), Failure> {
        let halts =
            |record: &Record| on_failure == OnFailure::Stop && record.outcome.cause().is_some();
        for block in blocks {
            while self.holds_up(block.language) && !halts(record) {
                self.step(record).await?;
            }
            if halts(record) {
                break;
            }
            self.upstreams.ready_for(&block.code).await;
            if block.options.undoes {
                self.session.undo(block.language).await?;
            }
            let pending = self.session.start(block.to_run())?;
            let cell = pending.cell().clone();
            self.feed.follow(cell.clone());
            self.live.push(LiveCell {
                block,
                cell,
                since: Instant::now(),
                foreground: Some(pending),
            });
        }
        while !self.live.is_empty() {
            if halts(record) && !self.is_ending && self.live.iter().all(LiveCell::is_detached) {
                self.is_ending = true;
                self.live
                    .iter()
                    .for_each(|live| drop(live.cell.stop(Some("another cell failed"))));
            }
            self.step(record).await?;
        }
        Ok(())
    }

    /// Cancels what still runs, reports it, and ends the kernels.
    pub async fn close(&mut self, record: &mut Record) {
        self.is_ending = true;
        let mode = self.session.settings().and_then(|it| it.workspace_mode);
        if mode == Some(WorkspaceMode::Staged) {
            self.syncing = Some(self.session.close_with(OnClose::Sync).boxed());
        }
        let shut_down = self.manager.shutdown();
        tokio::join!(shut_down, async {
            while self.step(record).await.is_ok() {}
        });
        self.close_services().await;
    }

    async fn close_services(&mut self) {
        self.upstreams.close().await;
        if let Some(socket) = self.socket.take() {
            socket.close().await;
        }
    }

    pub fn is_syncing(&self) -> bool {
        self.syncing.is_some()
    }

    /// Waits for the sync that [`close`](Self::close) began, if it did, and reports it.
    pub async fn report_sync(&mut self, record: &mut Record) {
        let Some(syncing) = self.syncing.take() else {
            return;
        };
        let closed = syncing.await.unwrap_or_default();
        record.report.synced(&closed);
        if let Some(folder) = &closed.recovery {
            let fault = Fault::new(Reason::Unknown, "sync", Recovery::advice(folder));
            record.outcome.fail_last(fault);
        }
        self.close_services().await;
    }

    fn holds_up(&self, language: Language) -> bool {
        let kernel = |language| self.manager.kernel_of(language);
        (self.live.iter())
            .any(|live| !live.is_detached() || kernel(live.block.language) == kernel(language))
    }

    /// Reports one thing, or redraws the progress.
    async fn step(&mut self, record: &mut Record) -> Result<(), Failure> {
        let item = tokio::select! {
            item = async {
                record.writer.wait_for_space().await;
                self.feed.next().await
            } => item.ok_or_else(|| Failure::new("The manager ended before the run did."))?,
            _ = self.ticks.tick() => {
                self.tick(record).await;
                return Ok(());
            }
        };
        match item {
            Item::Output {
                run_id,
                offset,
                text,
            } => {
                if let Some(index) = self.index_of(&run_id) {
                    record.report.output(&self.live[index], offset, &text);
                }
            }
            Item::Event(event) => {
                record.report.event(&event);
                self.follow(&event.kind, record);
            }
        }
        Ok(())
    }

    async fn tick(&mut self, record: &mut Record) {
        self.feed.gather();
        if record.report.shows_progress() && record.writer.is_idle() {
            let shown = if self.upstreams.is_asking() {
                &[]
            } else {
                self.live.as_slice()
            };
            let mut phases = Vec::new();
            for live in shown {
                phases.push((live, live.cell.peek().await.phase));
            }
            record.report.progress(&phases);
        }
    }

    fn follow(&mut self, event: &EventKind, record: &mut Record) {
        let run_id = match event {
            EventKind::CellStart { run_id, .. }
            | EventKind::CellDetached { run_id, .. }
            | EventKind::CellEnd { run_id, .. } => run_id,
            EventKind::Notice { notice, .. } => &notice.cell.run_id,
            _ => return,
        };
        let Some(index) = self.index_of(run_id) else {
            return;
        };
        let live = &mut self.live[index];
        match event {
            EventKind::CellStart { .. } => record.report.started(live),
            EventKind::CellEnd { cell, .. } => {
                let standing = match cell.cause {
                    Some(Cause::Stop | Cause::Shutdown) if self.is_ending => Standing::Abandoned,
                    _ => Standing::of(&live.block, cell),
                };
                record.outcome.record(&live.block, cell, standing);
                if let Err(why) = record.report.ended(live, cell, standing) {
                    record
                        .outcome
                        .fail(Fault::new(Reason::Unknown, "images", why));
                }
                if !live.is_detached() {
                    self.live.remove(index);
                }
            }
            EventKind::Notice { notice, .. } => {
                drop(self.manager.ack(&[notice.seq]));
                self.live.remove(index);
            }
            _ => {
                live.foreground = None;
                record.report.detached(live);
            }
        }
    }

    fn index_of(&self, run_id: &str) -> Option<usize> {
        self.live
            .iter()
            .position(|live| live.cell.run_id() == run_id)
    }
}
