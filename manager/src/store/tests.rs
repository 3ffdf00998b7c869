use std::fs;

use cellkeep_kernel::{Display, Language};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Serialize;
use serde_json::json;

use super::*;
use crate::{Cell, Run};

fn open(folder: &Path) -> Result<(Store, Recovered)> {
    Store::open(folder, Lock::take(folder)?)
}

fn close(store: Store) {
    let (done, closed) = sync_channel(1);
    store.commit(Write::Close, Some(Box::new(move || done.send(()).unwrap())));
    closed.recv().unwrap();
    store.check_written().unwrap();
}

fn notice(seq: u64, text: &str, data: Value) -> SavedCell {
    let mut cell = Cell::accepted(text, format!("c{seq}"), &Run::new(Language::Python, ""));
    (cell.notice_seq, cell.value) = (Some(seq), Some(text.into()));
    cell.started_at_ms = seq;
    cell.displays.push(Display::new("application/json", data));
    let bounds = json!({ "headBytes": 9, "tailBytes": 9, "maxColumns": 0, "spillBytes": 0 });
    let output =
        json!({ "bounds": bounds, "head": "", "tail": text, "totalBytes": 0, "newlines": 0 });
    SavedCell {
        cell,
        output: serde_json::from_value(output).unwrap(),
        content: Some(text.into()),
    }
}

fn stored(writes: impl IntoIterator<Item = Write>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let (store, _) = open(folder.path()).unwrap();
    for write in writes {
        store.commit(write, None);
    }
    close(store);
    folder
}

fn reopened(folder: &Path) -> Result<Recovered> {
    let (store, recovered) = open(folder)?;
    close(store);
    Ok(recovered)
}

fn nested(leaf: Value, levels: &[bool]) -> Value {
    levels.iter().fold(leaf, |inner, is_list| match is_list {
        true => Value::Array(vec![inner, json!(1)]),
        false => [("z", inner), ("a", json!(1))].into_iter().collect(),
    })
}

fn text_of(what: &impl Serialize) -> String {
    serde_json::to_string(what).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_written_is_read_back(
        text in prop::collection::vec(any::<char>(), 0..40).prop_map(String::from_iter),
        numbers in any::<(f64, i64, u64)>(),
        levels in prop_oneof![0..127usize, 120..127usize]
            .prop_flat_map(|depth| prop::collection::vec(any::<bool>(), depth)),
    ) {
        let data = nested(json!([text, numbers.0, numbers.1, numbers.2, null]), &levels);
        let cells = [1, 2].map(|seq| notice(seq, &text, data.clone()));
        let settings = Settings { workspace: Some(text.clone().into()), ..Settings::default() };
        let writes = cells.clone().map(|saved| Write::Cell(Box::new(saved)));
        let session = Write::Session(text.clone(), Box::new(settings.clone()));
        let folder = stored(writes.into_iter().chain([Write::Acknowledge(vec![1]), session]));
        let found = reopened(folder.path()).unwrap();
        prop_assert_eq!(text_of(&found.acknowledged), text_of(&&cells[..1]));
        prop_assert_eq!(text_of(&found.pending), text_of(&&cells[1..]));
        prop_assert_eq!(found.sessions, [(text, Some(settings))]);
    }
}

#[test]
fn a_display_deeper_than_any_kernel_gives_costs_only_its_depths() {
    let saved = notice(1, "deep", nested(json!(0), &[true; 300]));
    let folder = stored([Write::Cell(Box::new(saved))]);
    let found = reopened(folder.path()).unwrap();
    assert_eq!(found.pending[0].content.as_deref(), Some("deep"));
    assert!(text_of(&found.pending).contains("nested too deeply"));
}

#[test]
fn a_flipped_bit_is_harmless_or_reported_and_never_served() {
    let cells = [1, 2, 3].map(|seq| notice(seq, "text", json!(seq)));
    let writes = cells.clone().map(|saved| Write::Cell(Box::new(saved)));
    let session = Write::Session("s".into(), Box::default());
    let source = stored((writes.into_iter()).chain([Write::Acknowledge(vec![1]), session]));
    let sound = fs::read(source.path().join("cellkeep.db")).unwrap();
    let pending = [&cells[1], &cells[2]].map(text_of);
    // Most of the file is unused, and all zeros.
    let used = (0..sound.len()).filter(|at| sound[*at] != 0);
    let mut set_aside = 0;
    for at in used.step_by(7) {
        let folder = tempfile::tempdir().unwrap();
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(folder.path().join("cellkeep.db"), bytes).unwrap();
        let Ok(found) = reopened(folder.path()) else {
            continue;
        };
        let served: Vec<_> = found.pending.iter().map(text_of).collect();
        assert!(served.iter().all(|it| pending.contains(it)), "byte {at}");
        assert!(found.last_seq >= 3, "byte {at}");
        if folder.path().join(LOSSES_FILE).exists() {
            set_aside += 1;
        } else {
            assert_eq!(served, pending, "byte {at}");
            assert_eq!(found.sessions, [("s".into(), Some(Settings::default()))]);
        }
    }
    assert!(set_aside > 50, "{set_aside}");
}

#[test]
fn a_locked_store_takes_writes_without_waiting_and_refuses_new_work_past_its_backlog() {
    let folder = tempfile::tempdir().unwrap();
    let (store, _) = open(folder.path()).unwrap();
    let other = rusqlite::Connection::open(folder.path().join("cellkeep.db")).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    for _ in 0..BACKLOG {
        store.commit(Write::ForgetSession("same".into()), None);
    }
    store.check_backlog().unwrap();
    for number in 0..BACKLOG {
        store.commit(Write::ForgetSession(number.to_string()), None);
    }
    assert!(store.check_backlog().is_err());
    store.commit(Write::Session("same".into(), Box::default()), None);
    drop(other);
    close(store);
    assert_eq!(reopened(folder.path()).unwrap().sessions[0].0, "same");
}

/// The file has a session's settings, a cell's progress, and then cells with every field and word.
#[test]
fn the_stored_json_keeps_its_shape_to_the_byte() {
    let pinned: Vec<_> = include_str!("records.jsonl").lines().collect();
    let settings: records::StoredSettings = serde_json::from_str(pinned[0]).unwrap();
    let others = [
        Write::Session("s".into(), Box::new(settings.read().unwrap())),
        Write::Progress("c0".into(), serde_json::from_str(pinned[1]).unwrap()),
    ];
    let cells = pinned[2..].iter().map(|line| {
        let mut saved: Box<SavedCell> = serde_json::from_str(line).unwrap();
        saved.cell.stack = Some("never stored".into());
        Write::Cell(saved)
    });
    let folder = stored(cells.chain(others));
    let store = rusqlite::Connection::open(folder.path().join("cellkeep.db")).unwrap();
    let mut written = Vec::<String>::new();
    for query in [
        "SELECT settings FROM sessions",
        "SELECT record FROM progress",
        "SELECT record FROM cells ORDER BY seq",
    ] {
        let mut query = store.prepare(query).unwrap();
        let rows = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
        written.extend(rows.map(Result::unwrap));
    }
    assert_eq!(written, pinned);
}
