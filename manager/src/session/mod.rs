//! One open session: its cells in order, and its kernels.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, Language, Turn};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::cell::{Host, Input, Job, KernelSlot, Limits, Notices, Record, Reply, Services, drive};
use crate::output::Output;
use crate::settings::Resolved;
use crate::tools::Toolbox;
use crate::{
    Cause, Cell, CellState, Closed, Error, ErrorKind, OnClose, Recovery, Result, Run, Settings,
    Streams, limits,
};

mod copies;
mod hidden_cell;
mod history;
mod home;
mod installs;
mod network;
mod save_state;
mod saving;
mod scratch;
mod setup;
mod staging;

pub(crate) use copies::{Inheritance, nothing_to_undo};
pub(crate) use history::{Dormant, History};
pub(crate) use home::{Home, Resident};
pub(crate) use scratch::Scratch;
pub(crate) use staging::{Site, on_disk};

pub(crate) struct SessionCore {
    pub name: String,
    pub settings: Resolved,
    /// Those that its opener gave. Only they outlive it, so a later daemon's defaults apply.
    pub own_settings: Settings,
    pub scratch: PathBuf,
    pub services: Arc<Services>,
    pub notices: Arc<Notices>,
    pub history: Arc<History>,
    /// Cancelled when closing begins, and when it is done.
    pub closing: CancellationToken,
    pub closed: CancellationToken,
    /// What its closer asked for its staged changes, and what became of them.
    pub on_close: OnceLock<OnClose>,
    pub left: OnceLock<Closed>,
    /// `None` once it has closed.
    home: RwLock<Option<Arc<Home>>>,
    tools: RwLock<Toolbox>,
    kernel_slots: BTreeMap<Language, KernelSlot>,
    cells: Mutex<Cells>,
    drivers: TaskTracker,
    saves: save_state::Saves,
}

struct Cells {
    /// In order of arrival. The first of each language has the turn.
    live: Vec<Arc<Record>>,
    /// Oldest first, each with the size of its displays.
    settled: VecDeque<(Arc<Record>, usize)>,
    display_bytes: usize,
    last_active: Instant,
    /// Whether an undo or a restore is under way.
    is_exchanging: bool,
}

/// The parts of a manager that its sessions use.
#[derive(Clone)]
pub(crate) struct SessionContext {
    pub services: Arc<Services>,
    pub notices: Arc<Notices>,
    pub history: Arc<History>,
}

impl SessionCore {
    pub fn open(
        name: &str,
        settings: Resolved,
        given: &Settings,
        Inheritance { home, copies }: Inheritance,
        context: SessionContext,
    ) -> Arc<Self> {
        let (tools, mut losses) = context
            .history
            .opened(name)
            .map(|past| (past.tools, past.losses))
            .unwrap_or_default();
        let runtime = &context.services.runtime;
        let kernel_slots: BTreeMap<_, _> = (context.services.languages())
            .map(|it| (it, KernelSlot::new(it, losses.remove(&it), runtime.clone())))
            .collect();
        for (language, copy) in copies {
            kernel_slots[&language].replace(Some(copy.kernel));
        }
        let resident = home.resident.clone();
        let cells = Cells {
            live: Vec::new(),
            settled: VecDeque::new(),
            display_bytes: 0,
            last_active: Instant::now(),
            is_exchanging: false,
        };
        let mut own_settings = settings.to_settings().only_those_in(given);
        if home.is_throw_away() {
            // Its changes end with it. Opened again, it must not go on in the real folders.
            (own_settings.workspace, own_settings.write) =
                (Some(Settings::PRIVATE_WORKSPACE.into()), Some(Vec::new()));
        }
        let session = Arc::new(Self {
            name: name.to_owned(),
            own_settings,
            settings,
            scratch: home.family.scratch.0.clone(),
            services: context.services,
            notices: context.notices,
            history: context.history,
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            on_close: OnceLock::new(),
            left: OnceLock::new(),
            home: RwLock::new(Some(Arc::new(home))),
            tools: RwLock::new(tools),
            kernel_slots,
            cells: Mutex::new(cells),
            drivers: TaskTracker::new(),
            saves: save_state::Saves::default(),
        });
        resident.session.get_or_init(|| Arc::downgrade(&session));
        session
    }

    pub fn home(&self) -> Result<Arc<Home>> {
        self.home.read().clone().ok_or_else(|| self.has_closed())
    }

    pub fn has_closed(&self) -> Error {
        let message = format!("Session {:?} has closed.", self.name);
        Error::new(ErrorKind::UnknownSession, message)
    }

    /// The cell that has this kernel's turn.
    pub fn first_in_line(&self, language: Language) -> Option<Arc<Record>> {
        self.cells.lock().in_line(language).next().cloned()
    }

    async fn launch_with(&self, language: Language, spec: KernelSpec) -> Result<Box<dyn Kernel>> {
        self.fill_stage().await?;
        let services = &self.services;
        let launched = services.launcher(language)?.launch(spec).await;
        let mut kernel = launched.map_err(|refusal| Error::unavailable(refusal.0))?;
        for (written_in, code) in self.settings.setup.iter().flatten() {
            if services.kernel_of(*written_in) == language {
                let tools = self.tools().list(&services.tools());
                setup::run(&mut *kernel, *written_in, code, tools).await?;
            }
        }
        tracing::debug!(session = ?self.name, %language, "kernel started");
        Ok(kernel)
    }

    pub fn bind_tools(&self, tools: Toolbox) {
        *self.tools.write() = tools;
        self.cells.lock().last_active = Instant::now();
    }

    /// Counts as activity, and keeps the scratch folder until it is dropped. `None` once closing.
    pub fn hold_open(&self) -> Option<TaskTrackerToken> {
        self.cells.lock().last_active = Instant::now();
        Some(self.drivers.token()).filter(|_| !self.is_closing())
    }

    pub fn settings_in_force(&self) -> Settings {
        Settings {
            workspace: Some(self.settings.workspace(&self.scratch)),
            ..self.settings.to_settings()
        }
    }

    /// Since when the session has had no live cell.
    pub fn idle_since(&self) -> Option<Instant> {
        let cells = self.cells.lock();
        (cells.live.is_empty() && !self.saves.are_under_way()).then_some(cells.last_active)
    }

    /// Puts a run in line and starts its task. The registry keeps this apart from `begin_close`.
    pub fn accept(self: &Arc<Self>, run: Run, reply: Reply) -> Result<Arc<Record>> {
        if self.notices.read(|index| index.owed(Some(&self.name))) >= limits::UNACKNOWLEDGED_NOTICES
        {
            return Err(Error::limit(format!(
                "This session has {} unacknowledged notices. Read them with notices, then ack them; \
                 or set ack on wait and stop, which then acknowledge their cell's notice.",
                limits::UNACKNOWLEDGED_NOTICES
            )));
        }
        let mut cells = self.cells.lock();
        let kernel = self.services.kernel_of(run.language);
        let is_first = cells.make_way_for(&run, kernel)?;
        let (run_id, count) = self.services.run_ids.issue();
        let limits = Limits::new(&run, &self.settings);
        let mut cell = Cell::accepted(&self.name, run_id, &run);
        cell.queued = !is_first;
        cell.stderr = (self.settings.streams == Streams::Split).then(String::new);
        let (bounds, spills) = (self.settings.output_bounds(), &self.services.spills);
        let output = Output::new(bounds, spills, &cell.run_id);
        let scratch = (run.scratch).map(|files| Arc::new(Scratch::new(self, kernel, files)));
        let host: Arc<dyn Host> = match &scratch {
            Some(scratch) => scratch.clone(),
            None => self.clone(),
        };
        let record = Record::blank(&self.services, cell, output, limits).accepted_by(
            host.clone(),
            Turn(count),
            &run,
            reply,
        );
        if let Some(scratch) = scratch {
            (scratch.resident.scratch_cell).get_or_init(|| Arc::downgrade(&record));
        }
        cells.live.push(record.clone());
        drop(cells);
        if is_first {
            record.apply(Input::Turn);
        }
        let job = Job {
            record: record.clone(),
            session: host,
            code: run.code,
            bindings: run.bindings,
        };
        self.drivers.spawn_on(drive(job), &self.services.runtime);
        Ok(record)
    }

    /// Live cells, then as many settled ones, newest first.
    pub fn records(&self, most_settled: usize) -> Vec<Arc<Record>> {
        let cells = self.cells.lock();
        let settled = cells
            .settled
            .iter()
            .rev()
            .take(most_settled)
            .map(|(record, _)| record);
        cells.live.iter().rev().chain(settled).cloned().collect()
    }

    /// The newest cell with this id.
    pub fn find(&self, cell_id: &str) -> Option<Arc<Record>> {
        let cells = self.cells.lock();
        let settled = cells.settled.iter().rev().map(|(record, _)| record);
        cells
            .live
            .iter()
            .rev()
            .chain(settled)
            .find(|record| record.cell_id == cell_id)
            .cloned()
    }

    /// Cancels every cell. The session must be out of the registry, so that none can follow.
    pub fn begin_close(&self) {
        self.closing.cancel();
        self.drivers.close();
        // Last first, so that no queued cell gets a turn.
        for record in self.records(0) {
            record.apply(Input::Cancelled(Cause::Shutdown));
        }
    }

    pub async fn finish_close(&self) {
        self.drivers.wait().await;
        for slot in self.kernel_slots.values() {
            slot.keep_steps(0);
            slot.discard();
        }
        for slot in self.kernel_slots.values() {
            slot.ended().await;
        }
        let home = self.home.write().take();
        let on_close = self.on_close.get().copied().unwrap_or_default();
        let leave =
            move || home.and_then(|home| Some(home.staging.as_ref()?.leave(home.id, on_close)));
        if let Ok(Some(left)) = self.services.runtime.spawn_blocking(leave).await {
            // Nobody waits for the answer of an idle close.
            if let Some(folder) = left
                .recovery
                .as_ref()
                .filter(|_| self.on_close.get().is_none())
            {
                tracing::warn!(session = ?self.name, "{}", Recovery::advice(folder));
            }
            let _ = self.left.set(left);
        }
    }

    pub fn to_dormant(&self, why: &str) -> Dormant {
        let had_state =
            (self.services.languages()).filter(|language| self.kernel_slot(*language).has_state());
        let losses: HashMap<_, _> = had_state
            .map(|language| (language, why.to_owned()))
            .collect();
        Dormant {
            settings: self.own_settings.clone(),
            tools: self.tools(),
            losses,
        }
    }
}

impl Host for SessionCore {
    fn notices(&self) -> &Arc<Notices> {
        &self.notices
    }

    fn launch(&self, language: Language) -> BoxFuture<'_, Result<Box<dyn Kernel>>> {
        Box::pin(async move {
            self.launch_with(language, self.kernel_spec(language)?)
                .await
        })
    }

    fn kernel_spec(&self, language: Language) -> Result<KernelSpec> {
        self.home()?.kernel_spec(self, language)
    }

    fn ready_workspace(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(self.stage_for_cell())
    }

    fn undo_depth(&self) -> usize {
        self.settings.undo_depth
    }

    fn next_generation(&self, language: Language) -> u64 {
        self.history.next_generation(&self.name, language)
    }

    fn kernel_slot(&self, language: Language) -> &KernelSlot {
        &self.kernel_slots[&self.services.kernel_of(language)]
    }

    fn tools(&self) -> Toolbox {
        self.tools.read().clone()
    }

    fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    fn unacknowledged_display_bytes(&self) -> usize {
        let cells = self.cells.lock();
        let unread =
            (cells.settled.iter()).filter(|(record, _)| record.awaits_ack.load(Ordering::Relaxed));
        unread.map(|(_, bytes)| bytes).sum()
    }

    fn ahead_of(&self, record: &Record) -> Option<Cell> {
        (self.first_in_line(record.language)).map(|first| first.snapshot())
    }

    fn refuse_queue_behind(&self, detached: &Record) {
        let queued: Vec<_> = self
            .cells
            .lock()
            .in_line(detached.language)
            .skip(1)
            .cloned()
            .collect();
        for record in queued {
            record.apply(Input::AheadDetached);
        }
    }

    fn leave(&self, record: &Arc<Record>) {
        let is_refused = record.is_refused();
        let mut cells = self.cells.lock();
        cells.live.retain(|other| !Arc::ptr_eq(other, record));
        cells.last_active = Instant::now();
        if !is_refused {
            cells.remember(record.clone());
        }
        if !is_refused && !record.is_scratch {
            self.note_change(record.language);
        }
        let first = cells.in_line(record.language).next().cloned();
        drop(cells);
        if let Some(first) = first {
            first.apply(Input::Turn);
        }
    }
}

impl Cells {
    fn in_line(&self, language: Language) -> impl Iterator<Item = &Arc<Record>> {
        self.live
            .iter()
            .filter(move |record| record.language == language && !record.is_scratch)
    }

    fn check_not_exchanging(&self) -> Result<()> {
        let message =
            "An undo or restore of this session is under way. Try again after its answer.";
        match self.is_exchanging {
            true => Err(Error::new(ErrorKind::Busy, message)),
            false => Ok(()),
        }
    }

    /// Refuses a run that cannot join the line, else says whether it is the first in it.
    fn make_way_for(&self, run: &Run, kernel: Language) -> Result<bool> {
        if let Some(id) = &run.cell_id
            && self
                .live
                .iter()
                .any(|record| record.cell_id == *id && !record.is_settled())
        {
            let message = format!(
                "Cell {id:?} has not settled. Wait for it, stop it, or use another cellId."
            );
            return Err(Error::new(ErrorKind::CellIdInUse, message));
        }
        self.check_not_exchanging()?;
        if run.scratch.is_some() {
            if self.live.iter().filter(|it| it.is_scratch).count() < limits::SCRATCH_CELLS {
                return Ok(true);
            }
            return Err(Error::limit(format!(
                "{} scratch cells of this session are live. Wait for some of them first.",
                limits::SCRATCH_CELLS
            )));
        }
        let Some(first) = self.in_line(kernel).next() else {
            return Ok(true);
        };
        if first.with_shown(|cell| cell.state) == CellState::Detached {
            return Err(Error::busy(first.snapshot()));
        }
        if self.in_line(kernel).count() > limits::QUEUED_CELLS {
            return Err(Error::limit(format!(
                "{} cells are already queued for this kernel. Wait for some of them first.",
                limits::QUEUED_CELLS
            )));
        }
        Ok(false)
    }

    fn remember(&mut self, record: Arc<Record>) {
        let bytes = record.with_shown(|cell| cell.display_weight());
        self.display_bytes += bytes;
        self.settled.push_back((record, bytes));
        if self.settled.len() > limits::REMEMBERED_CELLS
            && let Some((_, bytes)) = self.settled.pop_front()
        {
            self.display_bytes -= bytes;
        }
        // The newest cell, and one whose notice is unread, may not have been seen yet.
        let older = self.settled.len() - 1;
        let mut oldest_first = (self.settled.iter_mut().take(older))
            .filter(|(record, bytes)| *bytes > 0 && !record.awaits_ack.load(Ordering::Relaxed));
        while self.display_bytes > limits::REMEMBERED_DISPLAY_BYTES
            && let Some((record, bytes)) = oldest_first.next()
        {
            self.display_bytes -= std::mem::take(bytes);
            record.forget_displays();
        }
    }
}
