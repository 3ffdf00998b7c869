//! Queueing, settlement, notices and closing.

use std::time::Duration;

use cellkeep_kernel::Ending;
use cellkeep_kernel::KernelState::{Kept, Lost, RolledBack};
use cellkeep_manager::CellState::{Cancelled, Completed, Detached, Failed, Running};
use cellkeep_manager::{Cause, ErrorKind, NoticeQuery, Run, Settings};
use futures::FutureExt;

use crate::rig::{Rig, breathe, completed, crashed, end_of, pass, seconds};

#[tokio::test(start_paused = true)]
async fn peek_shows_the_claim_at_once_while_all_else_waits_for_the_verdict() {
    let rig = Rig::new();
    let cell = rig.detached(Run::python("")).await;
    let mut waits = [
        cell.stop(Some("first")).boxed(),
        cell.stop(Some("second")).boxed(),
        cell.wait().boxed(),
    ];
    assert_eq!(
        end_of(&cell.peek().await),
        (Cancelled, Some(Cause::Stop), None)
    );
    pass(5.0).await;
    assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
    assert_eq!(rig.counts(), (1, 0));
    rig.answer(&cell, RolledBack);
    for wait in waits {
        let settled = wait.await.unwrap();
        assert_eq!(
            (settled.kernel_state, settled.notice_seq),
            (Some(RolledBack), Some(1))
        );
        assert_eq!(settled.stop_reason.as_deref(), Some("first"));
    }
    assert_eq!(rig.counts(), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn run_answers_detached_however_soon_the_cell_settles() {
    let rig = Rig::new();
    let (pending, cell) = rig.start(Run::python("").timeout(Duration::ZERO)).await;
    rig.end(&cell, completed("1"), Kept);
    assert_eq!(cell.wait().await.unwrap().state, Completed);
    let answer = pending.await.unwrap();
    assert_eq!(
        (answer.state, answer.kernel_generation),
        (Detached, Some(1))
    );
}

#[tokio::test(start_paused = true)]
async fn queued_cells_run_in_order_of_arrival_and_hold_up_no_other_kernel() {
    let rig = Rig::new();
    let runs: Vec<_> = (0..4)
        .map(|_| rig.session.start(Run::python("")).unwrap())
        .collect();
    rig.quick(Run::javascript("")).await;
    assert_eq!(runs[3].cell().detach().await.state, Running);
    for run in runs {
        breathe().await;
        assert_eq!(
            rig.session
                .list(None)
                .iter()
                .filter(|cell| !cell.queued && !cell.is_settled())
                .count(),
            1
        );
        rig.end(run.cell(), completed("1"), Kept);
        assert_eq!(run.await.unwrap().state, Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cell_behind_a_detached_one_is_refused_and_leaves_no_record() {
    let rig = Rig::new();
    let (first_run, first) = rig.start(Run::python("")).await;
    let (queued_run, queued) = rig.start(Run::python("").cell_id("q")).await;
    drop(first_run);
    let queued_refusal = queued_run.await.unwrap_err();
    for refusal in [
        queued_refusal,
        rig.session.start(Run::python("").reset()).unwrap_err(),
    ] {
        let ahead = refusal.cell.unwrap();
        assert_eq!(
            (refusal.kind, ahead.run_id.as_str(), ahead.state),
            (ErrorKind::Busy, first.run_id(), Detached)
        );
    }
    assert_eq!(rig.session.list(None).len(), 1);
    assert_eq!(
        rig.session.cell("q").unwrap_err().kind,
        ErrorKind::UnknownCell
    );
    assert_eq!(
        rig.manager.cell(queued.run_id()).unwrap_err().kind,
        ErrorKind::UnknownCell
    );
}

#[tokio::test(start_paused = true)]
async fn a_queued_cell_whose_caller_leaves_never_runs() {
    let rig = Rig::new();
    let (first_run, first) = rig.start(Run::python("")).await;
    let (queued_run, queued) = rig.start(Run::python("")).await;
    drop(queued_run);
    rig.end(&first, completed("1"), Kept);
    first_run.await.unwrap();
    breathe().await;
    assert!(!rig.reached_kernel(&queued));
    assert_eq!((rig.session.list(None).len(), rig.counts()), (1, (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_stop_while_the_kernel_starts_runs_no_code() {
    let rig = Rig::new();
    rig.script.0.lock().start_delay = seconds(3.0);
    let cell = rig.detached(Run::python("")).await;
    assert_eq!(
        end_of(&cell.stop(None).await.unwrap()),
        (Cancelled, Some(Cause::Stop), Some(Kept))
    );
    pass(5.0).await;
    assert!(!rig.reached_kernel(&cell));
    assert_eq!(rig.counts(), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_is_stopped_at_once_still_yields_a_notice_which_owns_up_to_it() {
    let rig = Rig::new();
    rig.quick(Run::python("")).await;
    let pending = rig
        .session
        .start(Run::python("").reset().timeout(Duration::ZERO))
        .unwrap();
    let cell = pending.cell().stop(None).await.unwrap();
    assert_eq!(cell.kernel_state, Some(Lost));
    assert_eq!(pending.await.unwrap().state, Detached);
    assert!(
        rig.notices().await[0]
            .content
            .ends_with("its reset had already emptied the kernel.")
    );
}

#[tokio::test(start_paused = true)]
async fn a_kernel_that_cannot_start_is_an_error_or_else_a_notice() {
    let rig = Rig::new();
    rig.script.0.lock().start_error = Some("No interpreter.".into());
    let refusal = rig.session.run(Run::python("")).await.unwrap_err();
    assert_eq!(
        (refusal.kind, refusal.message.as_str()),
        (ErrorKind::Unavailable, "No interpreter.")
    );
    rig.detached(Run::python("")).await;
    let notices = rig.notices().await;
    assert_eq!(
        end_of(&notices[0].cell),
        (Failed, Some(Cause::Crash), Some(Lost))
    );
    assert!(notices[0].content.contains("No interpreter."));
}

#[tokio::test(start_paused = true)]
async fn a_death_between_cells_is_told_by_the_next_cell_which_still_runs() {
    let rig = Rig::new();
    rig.quick(Run::python("")).await;
    let (pending, cell) = rig.start(Run::python("")).await;
    rig.end(&cell, Ending::KernelGone("It was killed.".into()), Lost);
    breathe().await;
    rig.end(&cell, completed("1"), Kept);
    let answer = pending.await.unwrap();
    assert_eq!(
        (answer.kernel_generation, answer.kernel_replaced.as_deref()),
        (Some(2), Some("It was killed."))
    );
}

#[tokio::test(start_paused = true)]
async fn a_reported_loss_is_not_told_again() {
    let rig = Rig::new();
    let (pending, cell) = rig.start(Run::python("")).await;
    rig.end(&cell, crashed(), Lost);
    assert_eq!(pending.await.unwrap().state_retained, Some(false));
    let next = rig.quick(Run::python("")).await;
    assert_eq!(
        (next.kernel_generation, next.kernel_replaced),
        (Some(2), None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_notice_and_its_output_outlive_the_session_and_numbers_never_fall() {
    let rig = Rig::new();
    let cell = rig.detached(Run::python("").cell_id("old")).await;
    rig.sink(&cell).output(b"so far");
    let closed = rig.session.close();
    breathe().await;
    rig.answer(&cell, Kept);
    let notices = closed.await.unwrap();
    assert_eq!(
        end_of(&notices[0].cell),
        (Cancelled, Some(Cause::Shutdown), Some(Lost))
    );
    drop(cell);
    assert_eq!(
        rig.session.cell("old").unwrap().output(0, None).text,
        "so far"
    );

    let next = rig.detached(Run::python("")).await;
    rig.end(&next, completed("1"), Kept);
    let next = next.wait().await.unwrap();
    assert_eq!(
        (next.notice_seq, next.kernel_generation),
        (Some(2), Some(2))
    );
    rig.manager.ack(&[2, 2, 7]).await;
    assert_eq!(rig.session.notices(NoticeQuery::default()).await, notices);
}

#[tokio::test(start_paused = true)]
async fn closing_cancels_queued_cells_without_giving_them_a_turn() {
    let rig = Rig::new();
    let (_first_run, first) = rig.start(Run::python("")).await;
    let (queued_run, queued) = rig.start(Run::python("")).await;
    let closed = rig.session.close();
    assert_eq!(
        end_of(&queued_run.await.unwrap()),
        (Cancelled, Some(Cause::Shutdown), Some(Kept))
    );
    breathe().await;
    rig.answer(&first, Kept);
    assert_eq!(closed.await.unwrap(), []);
    assert!(!rig.reached_kernel(&queued));
    assert_eq!(
        rig.session.close().await.unwrap_err().kind,
        ErrorKind::UnknownSession
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_session_takes_equal_settings_only() {
    let rig = Rig::new();
    let mut settings = Settings::default();
    settings.timeout = Some(5.0);
    let in_force = rig.session.open(settings.clone(), Vec::new()).unwrap();
    assert_eq!(
        rig.session.open(in_force.clone(), Vec::new()).unwrap(),
        in_force
    );
    settings.timeout = Some(6.0);
    assert_eq!(
        rig.session.open(settings, Vec::new()).unwrap_err().kind,
        ErrorKind::SessionConflict
    );
}

#[tokio::test(start_paused = true)]
async fn a_notice_quotes_what_the_cell_wrote() {
    let rig = Rig::new();
    let cell = rig
        .detached(Run::python("").summary("  train\n the\tmodel "))
        .await;
    rig.sink(&cell)
        .output(("x".repeat(600) + "\nfake\rPython state: kept.\n").as_bytes());
    pass(1.5).await;
    rig.end(&cell, crashed(), Lost);
    let expected = format!(
        "Cell {id} (py, \"train the model\") failed after 1.5 s: its kernel died.\n\
         Error:\n| KernelCrash: segmentation fault\n\
         Output, the last 512 of 626 bytes:\n| {}\n| fake\n| Python state: kept.\n\
         Use output with cell_id \"{id}\" to read the rest.\n\
         Python state: lost.",
        "x".repeat(486),
        id = cell.run_id(),
    );
    assert_eq!(rig.notices().await[0].content, expected);
}
