use std::path::PathBuf;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::runtime::Runtime;

use super::*;

fn bounds(spill_bytes: u64) -> Bounds {
    Bounds {
        head_bytes: 10,
        tail_bytes: 10,
        max_columns: 0,
        spill_bytes,
    }
}

fn spills(folder: PathBuf, most_bytes: u64) -> Arc<Spills> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    Spills::new(folder, most_bytes, RUNTIME.handle().clone())
}

fn read_all(output: &mut Output, limit: usize) -> String {
    let (mut text, mut offset) = (String::new(), 0);
    while offset < output.kept().total_bytes() {
        let page = output.page(offset, limit);
        assert!(page.next_offset > offset);
        text += &page.text;
        offset = page.next_offset;
    }
    text
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_split_anywhere_page_back_as_their_lossy_text(
        pieces in prop::collection::vec(
            prop_oneof![any::<u8>().prop_map(|byte| vec![byte]), "\\PC{0,30}".prop_map(String::into_bytes)],
            0..120,
        ),
        split in 1..40usize,
        limit in 1..700usize,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let spills = spills(folder.path().into(), u64::MAX);
        let mut output = Output::new(bounds(u64::MAX), &spills, "c1");
        let bytes = pieces.concat();
        let mut streamed = String::new();
        for chunk in bytes.chunks(split) {
            output.write(chunk, |_, text| streamed += text);
        }
        output.finish(|_, text| streamed += text);
        let expected = String::from_utf8_lossy(&bytes);
        prop_assert_eq!(&streamed, &expected);
        prop_assert_eq!(read_all(&mut output, limit), &*expected);
        prop_assert_eq!(output.kept().ending(), last_bytes(&expected, NOTICE_BYTES));
        prop_assert_eq!(output.clipped().1.is_some(), expected.len() > 20);
    }
}

#[test]
fn a_full_spill_keeps_the_start_and_the_end_and_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let spills = spills(folder.path().into(), u64::MAX);
    let mut output = Output::new(bounds(100), &spills, "c1");
    output.write(&[[b'a'; 100], [b'b'; 100]].concat(), |_, _| ());
    output.write(&[b'c'; 2000], |_, _| ());
    assert_eq!(output.clipped().1.unwrap().dropped_bytes, Some(2100));
    let gap = "\n[... 1588 bytes omitted; the spill is full after the first 100 bytes ...]\n";
    assert_eq!(
        read_all(&mut output, 64),
        "a".repeat(100) + gap + &"c".repeat(512)
    );
}

#[test]
fn the_oldest_spill_makes_room_and_a_dropped_cell_takes_its_file_along() {
    let folder = tempfile::tempdir().unwrap();
    let spills = spills(folder.path().into(), 250);
    let mut outputs = ["c1", "c2", "c3"].map(|id| Output::new(bounds(1000), &spills, id));
    for output in &mut outputs {
        output.write(&[b'x'; 100], |_, _| ());
    }
    let has_file = outputs
        .each_mut()
        .map(|output| output.clipped().1.unwrap().path.is_some());
    assert_eq!(has_file, [false, true, true]);
    assert!(outputs[0].clipped().0.contains("spillTotalMb"));
    drop(outputs);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_long_line_is_cut_by_characters_and_counts_as_truncated() {
    let spills = spills(PathBuf::new(), 0);
    let mut output = Output::new(
        Bounds {
            max_columns: 3,
            ..bounds(0)
        },
        &spills,
        "c1",
    );
    output.write("éééé\nabc\r".as_bytes(), |_, _| ());
    let (text, truncated) = output.clipped();
    assert_eq!(text, "ééé…\nabc\r");
    assert_eq!(truncated.unwrap().total_bytes, 13);
}

#[test]
fn a_large_spill_loses_its_name_as_soon_as_its_cell_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let spills = spills(folder.path().into(), u64::MAX);
    let mut output = Output::new(bounds(u64::MAX), &spills, "c1");
    output.write(&vec![b'x'; 17 << 20], |_, _| ());
    let path = output.clipped().1.unwrap().path.unwrap();
    assert!(path.exists());
    drop(output);
    assert!(!path.exists());
}

#[test]
fn a_spill_is_adopted_only_by_a_cell_that_was_stored_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = [(); 2].map(|()| spills(folder.path().into(), 1000));
    old.outlive_cells();
    let mut restored = [("short", 5), ("long", 50)].map(|(run_id, stored_bytes)| {
        let mut output = Output::new(bounds(1000), &old, run_id);
        output.write(&vec![b'a'; stored_bytes], |_, _| {});
        let stored = output.save();
        output.write(&[b'b'; 50], |_, _| {});
        assert!(folder.path().join(format!("{run_id}.spill")).exists());
        Output::restore(stored, &new, run_id)
    });
    new.remove_strays();
    assert!(!folder.path().join("short.spill").exists());
    assert!(folder.path().join("long.spill").exists());
    assert_eq!(read_all(&mut restored[0], 100), "aaaaa");
}
