//! The timeout, the foreground limit and the hard limit.

use std::time::Duration;

use cellkeep_kernel::KernelState::Kept;
use cellkeep_kernel::ToolInfo;
use cellkeep_manager::CellState::{Cancelled, Detached, Failed, Running};
use cellkeep_manager::{Cause, ErrorKind, OnTimeout, Run, Settings, Tool};
use serde_json::json;

use crate::rig::{Rig, breathe, completed, end_of, pass, seconds};

/// A tool that takes as many seconds as its argument says.
fn with_slow_tool(rig: &Rig) {
    let tool = Tool::new(
        ToolInfo::new("slow", "", json!({"type": "number"})),
        async |call| {
            pass(call.arguments.as_f64().unwrap()).await;
            Ok(json!("done"))
        },
    );
    rig.session
        .open(Settings::default(), vec![tool.unwrap()])
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_timeout_includes_starting_the_kernel_and_output_does_not_refresh_it() {
    let rig = Rig::new();
    rig.script.0.lock().start_delay = seconds(3.0);
    let (pending, cell) = rig.start(Run::python("").timeout(seconds(5.0))).await;
    pass(4.0).await;
    rig.sink(&cell).output(b"busy\n");
    let answer = pending.await.unwrap();
    assert_eq!(
        (answer.state, answer.duration_ms, answer.output.as_str()),
        (Detached, 5000, "busy\n")
    );
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_is_an_error_waits_for_the_verdict_and_yields_no_notice() {
    let rig = Rig::new();
    let (pending, cell) = rig
        .start(
            Run::python("")
                .timeout(seconds(1.0))
                .on_timeout(OnTimeout::Error),
        )
        .await;
    pass(1.0).await;
    assert_eq!(
        end_of(&cell.peek().await),
        (Failed, Some(Cause::Timeout), None)
    );
    rig.answer(&cell, Kept);
    assert_eq!(pending.await.unwrap().error.unwrap().name, "TimeoutError");
    assert_eq!(rig.counts(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_queued_cell_counts_its_timeout_from_its_turn() {
    let rig = Rig::new();
    let (_first_run, first) = rig.start(Run::python("")).await;
    let (pending, _) = rig.start(Run::python("").timeout(seconds(2.0))).await;
    pass(9.999).await;
    rig.end(&first, completed("1"), Kept);
    let answer = pending.await.unwrap();
    assert_eq!(
        (answer.state, answer.duration_ms, answer.queued),
        (Detached, 12_000, false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_host_tool_pauses_the_timeout_which_then_starts_afresh() {
    let rig = Rig::new();
    with_slow_tool(&rig);
    let (pending, cell) = rig.start(Run::python("").timeout(seconds(5.0))).await;
    pass(3.999).await;
    let sink = rig.sink(&cell);
    let answers = tokio::join!(
        sink.call_tool("slow", json!(20).into()),
        sink.call_tool("slow", json!(100).into())
    );
    assert_eq!(
        answers,
        (Ok(json!("done").into()), Ok(json!("done").into()))
    );
    let answer = pending.await.unwrap();
    assert_eq!(answer.duration_ms, 4000 + 100_000 + 5000);
    let calls: Vec<_> = answer
        .tool_calls
        .iter()
        .map(|call| (call.ok, call.duration_ms))
        .collect();
    assert_eq!(calls, [(true, 20_000), (true, 100_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_or_one_that_the_cell_does_not_wait_for_pauses_nothing() {
    let rig = Rig::new();
    with_slow_tool(&rig);
    let (pending, cell) = rig.start(Run::python("").timeout(seconds(5.0))).await;
    let sink = rig.sink(&cell);
    pass(2.0).await;
    assert!(sink.call_tool("missing", json!(1).into()).await.is_err());
    assert!(
        sink.call_tool("slow", json!("no number").into())
            .await
            .is_err()
    );
    sink.set_computing(true);
    let _unawaited = sink.call_tool("slow", json!(100).into());
    let answer = pending.await.unwrap();
    assert_eq!((answer.duration_ms, answer.tool_calls.len()), (5000, 3));
}

#[tokio::test(start_paused = true)]
async fn a_pause_lasts_ten_minutes_at_most() {
    let rig = Rig::new();
    with_slow_tool(&rig);
    let (pending, cell) = rig.start(Run::python("").timeout(seconds(5.0))).await;
    let _call = rig.sink(&cell).call_tool("slow", json!(1000).into());
    assert_eq!(pending.await.unwrap().duration_ms, 1 + 600_000 + 5000);
}

#[tokio::test(start_paused = true)]
async fn the_foreground_limit_and_the_hard_limit_never_pause() {
    let rig = Rig::with(|settings| settings.foreground_limit = Some(7.0));
    with_slow_tool(&rig);
    let (pending, cell) = rig.start(Run::python("").hard_limit(seconds(9.0))).await;
    let call = rig.sink(&cell).call_tool("slow", json!(1000).into());
    assert_eq!(pending.await.unwrap().duration_ms, 7000);
    pass(2.001).await;
    rig.answer(&cell, Kept);
    let settled = cell.wait().await.unwrap();
    assert_eq!(
        (settled.cause, settled.duration_ms),
        (Some(Cause::HardLimit), 9000)
    );
    assert!(call.await.unwrap_err().contains("ended"));
}

#[tokio::test(start_paused = true)]
async fn the_foreground_limit_refuses_a_queued_cell() {
    let rig = Rig::with(|settings| settings.foreground_limit = Some(3.0));
    let ahead = rig.detached(Run::python("")).await;
    drop(ahead.stop(None));
    let (pending, _) = rig.start(Run::python("")).await;
    let refusal = pending.await.unwrap_err();
    assert_eq!(
        (refusal.kind, refusal.cell.unwrap().run_id.as_str()),
        (ErrorKind::Busy, ahead.run_id())
    );
}

#[tokio::test(start_paused = true)]
async fn the_hard_limit_is_exact_for_a_run_raised_for_a_session_capped_for_both_and_wins_a_tie() {
    let run = || Run::python("").timeout(seconds(20.0));
    for (run, expected) in [
        (run().hard_limit(seconds(3.0)), 3.0),
        (run(), 20.0),
        (run().timeout(Duration::MAX), 50.0),
        (run().timeout(Duration::MAX).hard_limit(Duration::MAX), 50.0),
    ] {
        let rig = Rig::with(|settings| {
            (settings.hard_limit, settings.hard_limit_max) = (Some(10.0), Some(50.0))
        });
        let (pending, cell) = rig.start(run).await;
        pass(expected - 0.01).await;
        assert_eq!(cell.peek().await.state, Running);
        pass(0.02).await;
        rig.answer(&cell, Kept);
        let answer = pending.await.unwrap();
        assert_eq!(
            (answer.state, answer.hard_limit_seconds),
            (Cancelled, Some(expected))
        );
        assert_eq!(rig.counts(), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_hard_limit_counts_from_acceptance_and_cancels_a_queued_cell_alone() {
    let rig = Rig::new();
    let (_first_run, first) = rig.start(Run::python("")).await;
    let (pending, queued) = rig
        .start(Run::python("").hard_limit(seconds(2.0)).reset())
        .await;
    assert_eq!(
        end_of(&pending.await.unwrap()),
        (Cancelled, Some(Cause::HardLimit), Some(Kept))
    );
    assert!(!rig.reached_kernel(&queued) && !rig.was_interrupted(&first));
    assert_eq!(rig.script.0.lock().alive, 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_closes_and_its_next_cell_hears_of_it_under_the_same_settings() {
    let rig = Rig::new();
    let mut settings = Settings::default();
    (settings.idle_timeout, settings.parallel_width) = (Some(60.0), Some(7));
    rig.session.open(settings, Vec::new()).unwrap();
    let cell = rig.detached(Run::python("")).await;
    pass(100.0).await;
    rig.end(&cell, completed("1"), Kept);
    pass(59.0).await;
    assert_eq!(rig.manager.sessions().len(), 1);
    pass(2.0).await;
    breathe().await;
    assert_eq!(
        (
            rig.manager.sessions().len(),
            rig.script.0.lock().alive,
            rig.counts()
        ),
        (0, 0, (0, 1))
    );

    let next = rig.quick(Run::python("")).await;
    assert!(next.kernel_replaced.unwrap().contains("idle for 60 s"));
    assert_eq!(next.kernel_generation, Some(2));
    assert_eq!(rig.manager.sessions()[0].settings.parallel_width, Some(7));
    assert_eq!(rig.quick(Run::python("")).await.kernel_replaced, None);
    assert_eq!(rig.quick(Run::javascript("")).await.kernel_replaced, None);
}
