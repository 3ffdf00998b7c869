//! A manager whose kernels do only what the test tells them, and which checks how it uses them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cellkeep_kernel::{
    BoxFuture, CellError, CellRequest, CellSink, Ending, InterruptHandle, InterruptResolver,
    Kernel, KernelSpec, KernelState, Language, LaunchError, Launcher, Outcome, Turn, Usage,
    Verdict,
};
use cellkeep_manager::{
    Cause, Cell, CellHandle, CellState, Manager, Notice, NoticeQuery, PendingRun, Run, Sandbox,
    Session, Settings, Setup,
};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub const GRACE: Duration = Duration::from_secs(1);

pub struct Rig {
    pub manager: Manager,
    pub session: Session,
    pub script: Script,
    _state: tempfile::TempDir,
}

#[derive(Clone, Default)]
pub struct Script(pub Arc<Mutex<World>>);

#[derive(Default)]
pub struct World {
    pub start_delay: Duration,
    pub start_error: Option<String>,
    pub launched: usize,
    pub alive: usize,
    /// Every cell that reached a kernel, by run id.
    pub cells: HashMap<String, Scripted>,
    /// Run ids in the order in which they reached a kernel.
    pub order: Vec<String>,
    /// Ways in which the manager broke the kernel contract.
    pub breaches: Vec<String>,
}

pub struct Scripted {
    pub kernel: usize,
    pub sink: Arc<dyn CellSink>,
    pub interrupted: bool,
    /// What the kernel has told the manager of its state.
    pub reported: Option<KernelState>,
    outcome: Option<oneshot::Sender<Outcome>>,
    resolver: Option<InterruptResolver>,
}

pub fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

/// Lets every task run as far as it can, then moves the clock on by the least step.
pub async fn breathe() {
    pass(0.001).await;
}

pub async fn pass(count: f64) {
    tokio::time::sleep(seconds(count)).await;
}

pub fn end_of(cell: &Cell) -> (CellState, Option<Cause>, Option<KernelState>) {
    (cell.state, cell.cause, cell.kernel_state)
}

pub fn completed(value: &str) -> Ending {
    Ending::Completed {
        value: Some(value.into()),
    }
}

pub fn crashed() -> Ending {
    Ending::Crashed(CellError::frameless("KernelCrash", "segmentation fault"))
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_| ())
    }

    pub fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let state = tempfile::tempdir().unwrap();
        let script = Script::default();
        let mut settings = Settings::default();
        settings.sandbox = Some(Sandbox::Off);
        adjust(&mut settings);
        let manager = cellkeep_manager::start(Setup {
            settings,
            state_dir: state.path().into(),
            hidden: Vec::new(),
            durable: false,
            aliases: Default::default(),
            launchers: [Language::Python, Language::JavaScript]
                .map(|language| (language, Arc::new(script.clone()) as _))
                .into(),
        })
        .unwrap();
        Self {
            session: manager.session("s"),
            manager,
            script,
            _state: state,
        }
    }

    pub async fn start(&self, run: Run) -> (PendingRun, CellHandle) {
        let pending = self.session.start(run).unwrap();
        let cell = pending.cell().clone();
        breathe().await;
        (pending, cell)
    }

    pub async fn detached(&self, run: Run) -> CellHandle {
        let (pending, cell) = self.start(run.timeout(Duration::ZERO)).await;
        assert_eq!(pending.await.unwrap().state, CellState::Detached);
        cell
    }

    /// Runs a cell that completes at once.
    pub async fn quick(&self, run: Run) -> Cell {
        let (pending, cell) = self.start(run).await;
        self.end(&cell, completed("1"), KernelState::Kept);
        pending.await.unwrap()
    }

    pub fn end(&self, cell: &CellHandle, ending: Ending, state: KernelState) {
        assert!(
            self.script.end(cell.run_id(), ending, state),
            "{cell:?} is not running"
        );
    }

    pub fn answer(&self, cell: &CellHandle, state: KernelState) {
        assert!(
            self.script.answer(cell.run_id(), Some(state)),
            "{cell:?} is not being interrupted"
        );
    }

    pub fn sink(&self, cell: &CellHandle) -> Arc<dyn CellSink> {
        self.script.0.lock().cells[cell.run_id()].sink.clone()
    }

    pub fn reached_kernel(&self, cell: &CellHandle) -> bool {
        self.script.0.lock().cells.contains_key(cell.run_id())
    }

    pub fn was_interrupted(&self, cell: &CellHandle) -> bool {
        self.script.0.lock().cells[cell.run_id()].interrupted
    }

    pub async fn notices(&self) -> Vec<Notice> {
        breathe().await;
        self.manager.notices(NoticeQuery::default()).await
    }

    /// `activeCount` and `pendingNotices`.
    pub fn counts(&self) -> (usize, usize) {
        let status = self.manager.status();
        (status.active_count, status.pending_notices)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.script.0.lock().breaches, [""; 0]);
        }
    }
}

impl Script {
    /// Ends a cell as its code would. False if it has ended or the manager no longer listens.
    pub fn end(&self, run_id: &str, ending: Ending, state: KernelState) -> bool {
        let mut world = self.0.lock();
        let Some(cell) = world.cells.get_mut(run_id).filter(|cell| !cell.interrupted) else {
            return false;
        };
        let Some(outcome) = cell.outcome.take() else {
            return false;
        };
        let mut verdict = Verdict::kept();
        verdict.state = state;
        cell.reported = Some(state);
        outcome.send(Outcome { ending, verdict }).is_ok()
    }

    /// Answers an interrupt or, with `None`, drops it.
    pub fn answer(&self, run_id: &str, state: Option<KernelState>) -> bool {
        let mut world = self.0.lock();
        let Some(cell) = world.cells.get_mut(run_id) else {
            return false;
        };
        let Some(resolver) = cell.resolver.take() else {
            return false;
        };
        cell.reported = Some(state.unwrap_or(KernelState::Unknown));
        if let Some(state) = state {
            resolver.resolve(Verdict::new(state, "Scripted note."));
        }
        true
    }
}

impl Launcher for Script {
    fn launch(&self, _: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>> {
        let script = self.clone();
        Box::pin(async move {
            let delay = script.0.lock().start_delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let mut world = script.0.lock();
            if let Some(error) = world.start_error.clone() {
                return Err(LaunchError(error));
            }
            world.launched += 1;
            world.alive += 1;
            Ok(Box::new(ScriptedKernel {
                script: script.clone(),
                number: world.launched,
                last: None,
            }) as _)
        })
    }

    fn check(&self, _: &KernelSpec) -> Result<String, LaunchError> {
        Ok("scripted".into())
    }
}

struct ScriptedKernel {
    script: Script,
    number: usize,
    last: Option<(Turn, String)>,
}

impl Kernel for ScriptedKernel {
    fn run(&mut self, cell: CellRequest) -> BoxFuture<'static, Outcome> {
        assert_ne!(cell.code, "panic", "the script asked for a panic");
        let mut world = self.script.0.lock();
        if let Some((_, before)) = self.last.replace((cell.turn, cell.run_id.clone())) {
            let state = world.cells[&before].reported;
            if state.and_then(KernelState::retained) != Some(true) {
                world.breaches.push(format!(
                    "{} ran after {before}, whose state was {state:?}",
                    cell.run_id
                ));
            }
        }
        let (sender, outcome) = oneshot::channel();
        world.order.push(cell.run_id.clone());
        let scripted = Scripted {
            kernel: self.number,
            sink: cell.sink,
            interrupted: false,
            reported: None,
            outcome: Some(sender),
            resolver: None,
        };
        world.cells.insert(cell.run_id, scripted);
        outcome.map(Result::unwrap).boxed()
    }

    fn interrupt(&mut self, turn: Turn) -> InterruptHandle {
        let world = &mut *self.script.0.lock();
        let (resolver, handle) = InterruptHandle::new(GRACE);
        let current = self.last.as_ref().filter(|(last, _)| *last == turn);
        match current
            .and_then(|(_, run_id)| world.cells.get_mut(run_id))
            .filter(|cell| !cell.interrupted)
        {
            Some(cell) => {
                (cell.interrupted, cell.reported, cell.resolver) = (true, None, Some(resolver))
            }
            None => world.breaches.push(format!(
                "an interrupt for {turn:?} came twice, or hit {:?}",
                self.last
            )),
        }
        handle
    }

    fn stack(&mut self, _: Turn) -> BoxFuture<'static, Option<String>> {
        Box::pin(async { None })
    }

    fn send(&mut self, _: Turn, _: String, _: bool) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async { Ok(()) })
    }

    fn usage(&mut self) -> BoxFuture<'static, Usage> {
        Box::pin(async { Usage::default() })
    }

    fn shutdown(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

impl Drop for ScriptedKernel {
    fn drop(&mut self) {
        self.script.0.lock().alive -= 1;
    }
}
