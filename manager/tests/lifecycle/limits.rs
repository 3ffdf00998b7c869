//! The fixed limits, and the bounds on what a kernel hands back.

use cellkeep_kernel::KernelState::Kept;
use cellkeep_kernel::{Display, limits};
use cellkeep_manager::{ErrorKind, Run, Settings};

use crate::rig::{Rig, completed};

#[tokio::test(start_paused = true)]
async fn a_kernel_queues_sixty_four_cells() {
    let rig = Rig::new();
    let _runs: Vec<_> = (0..65)
        .map(|_| rig.session.start(Run::python("")).unwrap())
        .collect();
    assert_eq!(
        rig.session.start(Run::python("")).unwrap_err().kind,
        ErrorKind::Limit
    );
    assert!(rig.session.start(Run::javascript("")).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_session_takes_no_cell_past_a_thousand_unacknowledged_notices() {
    let rig = Rig::new();
    for _ in 0..1000 {
        let cell = rig.detached(Run::python("")).await;
        rig.end(&cell, completed("1"), Kept);
        cell.wait().await.unwrap();
    }
    assert_eq!(
        rig.session.start(Run::python("")).unwrap_err().kind,
        ErrorKind::Limit
    );
    rig.manager.ack(&[500]).await;
    rig.quick(Run::python("")).await;
}

#[tokio::test(start_paused = true)]
async fn a_session_remembers_a_thousand_cells_and_those_with_a_notice() {
    let rig = Rig::new();
    let noticed = rig.detached(Run::python("").cell_id("noticed")).await;
    rig.end(&noticed, completed("1"), Kept);
    drop(noticed);
    rig.notices().await;
    let oldest = rig.quick(Run::python("")).await.run_id;
    let mut newest = String::new();
    for _ in 0..1000 {
        newest = rig.quick(Run::python("")).await.run_id;
    }
    let listed = rig.session.list(None);
    assert_eq!(
        (
            listed.len(),
            &listed[0].run_id,
            listed[1000].cell_id.as_str()
        ),
        (1001, &newest, "noticed")
    );
    assert_eq!(
        rig.manager.cell(&oldest).unwrap_err().kind,
        ErrorKind::UnknownCell
    );
    rig.manager.ack(&[1]).await;
    assert_eq!(
        rig.session.cell("noticed").unwrap_err().kind,
        ErrorKind::UnknownCell
    );
}

#[tokio::test(start_paused = true)]
async fn a_manager_opens_4096_sessions() {
    let rig = Rig::new();
    let open = |number: usize| {
        rig.manager
            .session(number.to_string())
            .open(Settings::default(), Vec::new())
    };
    assert!((0..4096).all(|number| open(number).is_ok()));
    assert_eq!(open(4096).unwrap_err().kind, ErrorKind::Limit);
    rig.manager.session("0").close().await.unwrap();
    assert!(open(4096).is_ok());
}

#[tokio::test(start_paused = true)]
async fn what_a_kernel_hands_back_is_bounded() {
    let rig = Rig::new();
    let (pending, cell) = rig.start(Run::python("")).await;
    let sink = rig.sink(&cell);
    for _ in 0..limits::DISPLAY_COUNT + 5 {
        sink.display(Display::new("text/plain", "x".into()));
        sink.late_output(&[b'y'; 1000]);
    }
    rig.end(&cell, completed(&"é".repeat(limits::TEXT_BYTES)), Kept);
    let cell = pending.await.unwrap();
    assert_eq!(cell.displays.len(), limits::DISPLAY_COUNT);
    assert_eq!(cell.output.matches("Displays were dropped").count(), 1);
    assert!(cell.value.unwrap().len() <= limits::TEXT_BYTES);
    assert_eq!(
        cell.late_output.unwrap().lines().last().unwrap().len(),
        limits::LATE_OUTPUT_BYTES
    );
}

#[tokio::test(start_paused = true)]
async fn old_displays_make_room_unless_their_notice_is_unread() {
    let rig = Rig::new();
    let mut cells = Vec::new();
    for seq in 1..=12 {
        let cell = rig.detached(Run::python("")).await;
        rig.sink(&cell)
            .display(Display::new("image/png", "x".repeat(7 << 20).into()));
        rig.end(&cell, completed("1"), Kept);
        cell.wait().await.unwrap();
        if seq > 1 {
            rig.manager.ack(&[seq]).await;
        }
        cells.push(cell);
    }
    let mut has_image = Vec::new();
    for cell in cells {
        has_image.push(cell.peek().await.displays[0].mime_type == "image/png");
    }
    assert_eq!(
        has_image,
        [[true, false, false, false].as_slice(), &[true; 8]].concat()
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_drops_new_displays_while_unread_notices_hold_too_many() {
    cellkeep_kernel::keep_displays_as_text();
    let rig = Rig::new();
    let show = async || {
        let cell = rig.detached(Run::python("")).await;
        rig.sink(&cell)
            .display(Display::new("image/png", "x".repeat(7 << 20).into()));
        rig.end(&cell, completed("1"), Kept);
        cell.wait().await.unwrap()
    };
    for _ in 0..256 / 7 {
        assert_eq!(show().await.displays.len(), 1);
    }
    let refused = show().await;
    assert!(refused.displays.is_empty() && refused.output.contains("Ack those notices"));
    rig.manager.ack(&[1]).await;
    assert_eq!(show().await.displays.len(), 1);
}
