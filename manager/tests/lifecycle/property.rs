//! Random orders of everything that can happen to a cell, checked against the lifecycle rules.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cellkeep_kernel::{CellError, Ending, KernelState, Language};
use cellkeep_manager::{
    Cause, Cell, CellHandle, CellState, ErrorKind, EventKind, NoticeQuery, OnTimeout, PendingRun,
    Run, Subscription,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::rig::{Rig, completed, crashed};

#[derive(Debug, Clone)]
enum Step {
    Run(&'static str, Run),
    End(Index, Ending, KernelState),
    /// `None` drops the interrupt.
    Answer(Index, Option<KernelState>),
    Stop(Index),
    Detach(Index),
    Leave(Index),
    Close(&'static str),
    Acknowledge(Index),
    Pass(Duration),
    Yield,
}

fn milliseconds(choices: &'static [u64]) -> impl Strategy<Value = Duration> {
    select(choices).prop_map(Duration::from_millis)
}

fn run() -> impl Strategy<Value = Run> {
    let language = select(&[Language::Python, Language::JavaScript][..]);
    let on_timeout = select(&[OnTimeout::Detach, OnTimeout::Detach, OnTimeout::Error][..]);
    let limits = (
        milliseconds(&[0, 500, 1000, 30_000]),
        on_timeout,
        milliseconds(&[1000, 3000, 60_000]),
    );
    (language, limits, 0..6, 0..4).prop_map(|(language, (timeout, on_timeout, hard), reset, id)| {
        let run = Run::new(language, "")
            .timeout(timeout)
            .on_timeout(on_timeout)
            .hard_limit(hard);
        let run = if reset == 0 { run.reset() } else { run };
        if id == 0 { run.cell_id("reused") } else { run }
    })
}

fn step() -> impl Strategy<Value = Step> {
    use KernelState::{Kept, Lost, RolledBack};
    let session = || select(&["a", "b"][..]);
    let error = CellError::frameless("Error", "scripted");
    let endings = select(vec![
        (completed("1"), Kept),
        (completed("2"), Kept),
        (Ending::Raised(error.clone()), Kept),
        (Ending::OutOfMemory(error), RolledBack),
        (crashed(), RolledBack),
        (crashed(), Lost),
    ]);
    let answers = select(&[Some(Kept), Some(RolledBack), Some(Lost), None][..]);
    prop_oneof![
        6 => (session(), run()).prop_map(|(session, run)| Step::Run(session, run)),
        5 => (any::<Index>(), endings).prop_map(|(cell, (ending, state))| Step::End(cell, ending, state)),
        5 => (any::<Index>(), answers).prop_map(|(cell, state)| Step::Answer(cell, state)),
        3 => any::<Index>().prop_map(Step::Stop),
        1 => any::<Index>().prop_map(Step::Detach),
        1 => any::<Index>().prop_map(Step::Leave),
        1 => session().prop_map(Step::Close),
        1 => any::<Index>().prop_map(Step::Acknowledge),
        4 => milliseconds(&[1, 500, 1000, 12_000]).prop_map(Step::Pass),
        6 => Just(Step::Yield),
    ]
}

struct Tracked {
    handle: CellHandle,
    pending: Option<PendingRun>,
    /// The first terminal state that anyone saw.
    end: Option<(CellState, Option<Cause>)>,
}

/// What the events have said so far.
#[derive(Default)]
struct Ledger {
    detached: HashSet<String>,
    ended: HashMap<String, Cell>,
    noticed: HashSet<String>,
    acknowledged: HashSet<u64>,
    generations: HashMap<(String, Language), u64>,
    started: Vec<String>,
}

impl Ledger {
    fn read(&mut self, events: &Subscription, rig: &Rig) {
        while let Some(event) = events.try_next() {
            match event.kind {
                EventKind::CellStart { run_id, .. } => self.started.push(run_id),
                EventKind::CellDetached { run_id, .. } => {
                    assert!(!self.ended.contains_key(&run_id) && self.detached.insert(run_id));
                }
                EventKind::CellEnd { run_id, cell, .. } => {
                    check_settled(&cell, rig);
                    assert!(
                        self.ended.insert(run_id, *cell).is_none(),
                        "a cell ended twice"
                    );
                }
                EventKind::Notice { notice, .. } => {
                    let run_id = notice.cell.run_id.clone();
                    assert_eq!(
                        self.ended.get(&run_id),
                        Some(&notice.cell),
                        "a notice came before its outcome"
                    );
                    assert!(self.detached.contains(&run_id) && self.noticed.insert(run_id));
                    assert_eq!(notice.seq, self.noticed.len() as u64);
                }
                EventKind::WakeSourceState(status) => {
                    assert_eq!(
                        status.active_count,
                        self.detached.len() - self.noticed.len()
                    );
                    assert!(status.pending_notices >= self.noticed.len() - self.acknowledged.len());
                }
                _ => {}
            }
        }
        let owed = (
            self.detached.len() - self.noticed.len(),
            self.noticed.len() - self.acknowledged.len(),
        );
        assert_eq!(rig.counts(), owed, "the wake state has a gap");
    }
}

/// The cell's `kernelState` must be what its kernel reported, or worse only for a stated reason.
fn check_settled(cell: &Cell, rig: &Rig) {
    let state = cell.kernel_state.expect("cell_end came before settlement");
    assert_eq!(cell.state_retained, state.retained());
    assert_eq!(cell.cause.is_none(), cell.state == CellState::Completed);
    assert_eq!(cell.error.is_some(), cell.state == CellState::Failed);
    assert_eq!(cell.value.is_some(), cell.state == CellState::Completed);
    assert_eq!(
        cell.hard_limit_seconds.is_some(),
        cell.cause == Some(Cause::HardLimit)
    );
    let was_stopped = cell.state == CellState::Cancelled || cell.cause == Some(Cause::Timeout);
    let note = cell.interrupt_note.as_deref().unwrap_or_default();
    if note.contains("its reset") {
        return assert_eq!((state, was_stopped), (KernelState::Lost, true));
    }
    let world = rig.script.0.lock();
    let Some(scripted) = world.cells.get(&cell.run_id) else {
        return assert_eq!(state, KernelState::Kept, "no code ran");
    };
    let closed = note.contains("session closed");
    match (state, scripted.reported) {
        (KernelState::Unknown, _) => assert!(scripted.interrupted),
        (KernelState::Lost, Some(_)) if closed => assert!(scripted.interrupted),
        // It crashed and rolled back, and the stop that had come first found nothing left to end.
        (KernelState::RolledBack, Some(KernelState::Kept)) => assert!(scripted.interrupted),
        (_, reported) => assert_eq!(Some(state), reported),
    }
    assert!(scripted.interrupted == was_stopped || state == KernelState::Lost);
}

async fn take(step: Step, rig: &Rig, cells: &mut Vec<Tracked>, ledger: &mut Ledger) {
    // Recent cells are the ones still worth acting on.
    let count = cells.len();
    let pick = |index: Index| count.checked_sub(1 + index.index(4));
    let pick_id = |index, cells: &[Tracked]| {
        pick(index)
            .map(|at| cells[at].handle.run_id().to_owned())
            .unwrap_or_default()
    };
    match step {
        Step::Run(session, run) => match rig.manager.session(session).start(run) {
            Ok(pending) => cells.push(Tracked {
                handle: pending.cell().clone(),
                pending: Some(pending),
                end: None,
            }),
            Err(refusal) if refusal.kind == ErrorKind::Busy => {
                assert_eq!(refusal.cell.unwrap().state, CellState::Detached)
            }
            Err(refusal) => assert_eq!(refusal.kind, ErrorKind::CellIdInUse),
        },
        Step::End(cell, ending, state) => {
            rig.script.end(&pick_id(cell, cells), ending, state);
        }
        Step::Answer(cell, state) => _ = rig.script.answer(&pick_id(cell, cells), state),
        Step::Stop(cell) => drop(pick(cell).map(|at| cells[at].handle.interrupt(None))),
        Step::Detach(cell) => drop(pick(cell).map(|at| cells[at].handle.detach())),
        Step::Leave(cell) => drop(pick(cell).map(|at| cells[at].pending.take())),
        Step::Close(session) => drop(rig.manager.session(session).close()),
        Step::Acknowledge(notice) => {
            let seq = notice.index(ledger.noticed.len() + 1) as u64;
            rig.manager.ack(&[seq]).await;
            ledger.acknowledged.extend((seq > 0).then_some(seq));
        }
        Step::Pass(time) => tokio::time::sleep(time).await,
        Step::Yield => tokio::task::yield_now().await,
    }
}

async fn play(steps: Vec<Step>, start_delay: Duration, foreground_limit: Option<f64>) {
    let rig = Rig::with(|settings| settings.foreground_limit = foreground_limit);
    rig.script.0.lock().start_delay = start_delay;
    let events = rig.manager.subscribe();
    let (mut cells, mut ledger) = (Vec::new(), Ledger::default());
    for step in steps {
        take(step, &rig, &mut cells, &mut ledger).await;
        ledger.read(&events, &rig);
        for tracked in &mut cells {
            let cell = tracked.handle.peek().await;
            let end = cell.state.is_terminal().then_some((cell.state, cell.cause));
            assert!(
                tracked.end.is_none() || tracked.end == end,
                "a terminal state changed"
            );
            assert_eq!(cell.is_settled(), ledger.ended.contains_key(&cell.run_id));
            tracked.end = end;
        }
    }

    // No kernel answers from here on, and still nothing may hang.
    tokio::time::timeout(Duration::from_secs(12), rig.manager.shutdown())
        .await
        .expect("shutdown hangs");
    ledger.read(&events, &rig);
    assert_eq!(ledger.noticed, ledger.detached);
    assert_eq!(rig.script.0.lock().alive, 0);
    let unread = rig.manager.notices(NoticeQuery::default()).await;
    assert_eq!(
        unread.len(),
        ledger.noticed.len() - ledger.acknowledged.len()
    );
    for Tracked {
        handle,
        pending,
        end,
    } in cells
    {
        let settled = handle.wait().await;
        assert_eq!(settled.as_ref().ok(), ledger.ended.get(handle.run_id()));
        assert!(end.is_none() || end == settled.as_ref().ok().map(|cell| (cell.state, cell.cause)));
        assert!(
            settled.is_ok() || !rig.reached_kernel(&handle),
            "a refused cell ran"
        );
        if let Some(pending) = pending {
            match pending.await {
                Ok(answer) if ledger.detached.contains(&answer.run_id) => {
                    assert_eq!(answer.state, CellState::Detached)
                }
                Ok(answer) => assert_eq!(answer, settled.unwrap()),
                Err(refusal) => {
                    assert_eq!((refusal.kind, settled.is_err()), (ErrorKind::Busy, true))
                }
            }
        }
    }
    check_generations(&rig, &mut ledger);
}

/// A generation names one kernel, and never falls for a session's name.
fn check_generations(rig: &Rig, ledger: &mut Ledger) {
    let world = rig.script.0.lock();
    let mut kernels = HashMap::new();
    for cell in world.order.iter().map(|run_id| &ledger.ended[run_id]) {
        let (lane, generation) = (
            (cell.session.clone(), cell.language),
            cell.kernel_generation.unwrap(),
        );
        assert!(ledger.started.contains(&cell.run_id));
        assert!(
            ledger
                .generations
                .insert(lane.clone(), generation)
                .unwrap_or(0)
                <= generation
        );
        let kernel = world.cells[&cell.run_id].kernel;
        assert_eq!(*kernels.entry((lane, generation)).or_insert(kernel), kernel);
    }
    assert_eq!(
        kernels.values().collect::<HashSet<_>>().len(),
        kernels.len()
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_order_of_events_keeps_the_lifecycle_rules(
        steps in prop::collection::vec(step(), 1..150),
        start_delay in milliseconds(&[0, 0, 700]),
        foreground_limit in select(&[None, Some(2.0)][..]),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let played = tokio::time::timeout(Duration::from_secs(3600), play(steps, start_delay, foreground_limit));
            played.await.expect("something hangs");
        });
    }
}
