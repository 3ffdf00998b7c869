//! Which programs may run outside the sandbox.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cellkeep_sandbox::Denial::{OnceWritable, Unknown, Unwarranted, Writable};
use cellkeep_sandbox::Warrant::{InstalledIn, Named};
use cellkeep_sandbox::{Level, Policy, check_policy, may_run_unconfined, once_writable};

fn open_session(top: &Path, level: Level, workspace: &str) {
    let policy = Policy {
        level,
        workspace: top.join(workspace),
        scratch: top.join("state/tmp/session"),
        read: vec![top.join("read")],
        write: Vec::new(),
        hidden: vec![top.join("state")],
        env: Vec::new(),
        set_env: Vec::new(),
        network: false,
        memory_mb: 1,
        max_processes: 1,
        temp_mb: 1,
        is_staged: false,
        own_files: None,
    };
    check_policy(&policy).unwrap();
}

#[test]
fn only_what_has_a_warrant_and_was_never_a_cells_may_run() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let at = |name: &str| top.join(name);
    for name in ["state/once-writable", "usual", "tools", "closed/sub"] {
        fs::create_dir_all(at(name)).unwrap();
    }
    for (link, target) in [
        ("tools/to-usual", "usual/program"),
        ("tools/to-closed", "closed/program"),
        ("tools/by-closed", "closed/to-usual"),
        ("closed/to-usual", "usual/program"),
        ("usual/to-tools", "tools/program"),
        ("tools/loop", "tools/loop"),
    ] {
        symlink(at(target), at(link)).unwrap();
    }
    let record = at("state/once-writable/paths");
    fs::write(&record, format!("{:?}\n", at("earlier"))).unwrap();
    once_writable::keep_in(&at("state"), |why| panic!("{why}"));
    open_session(&top, Level::Basic, "closed");
    open_session(&top, Level::Strict, "prefix/lib/packages");
    open_session(&top, Level::Off, "unconfined");

    let (places, by_default) = ([at("usual"), at("closed")], [at("defaults/workspace")]);
    let installed = InstalledIn(&places);
    let once = |name| Err(OnceWritable(at(name)));
    let writable = |name| Err(Writable(at(name)));
    let unwarranted = |name| Err(Unwarranted(at(name)));
    for (path, warrant, expected) in [
        ("tools/program", Named, Ok(())),
        ("tools/program", installed, unwarranted("tools/program")),
        ("usual/program", installed, Ok(())),
        ("tools/to-usual", installed, Ok(())),
        ("usual/to-tools", installed, unwarranted("tools/program")),
        ("read/program", Named, Ok(())),
        ("unconfined/program", Named, Ok(())),
        ("closed-not/program", Named, Ok(())),
        ("closed/program", Named, once("closed/program")),
        ("closed/program", installed, once("closed/program")),
        ("earlier/program", Named, once("earlier/program")),
        ("tools/to-closed", Named, once("closed/program")),
        ("tools/by-closed", Named, once("closed/to-usual")),
        ("closed/sub/../../usual/x", Named, once("closed/sub")),
        ("prefix/lib", Named, once("prefix/lib")),
        ("prefix/bin", Named, Ok(())),
        (
            "defaults/workspace/x",
            Named,
            writable("defaults/workspace/x"),
        ),
        ("defaults", Named, writable("defaults")),
        ("/dev/shm/program", Named, once("/dev/shm/program")),
    ] {
        let answer = may_run_unconfined(&at(path), warrant, &by_default);
        assert_eq!(answer, expected, "{path}, {warrant:?}");
    }

    let is_unknown = |path: &Path| matches!(may_run_unconfined(path, Named, &[]), Err(Unknown(_)));
    assert!(is_unknown(Path::new("program")));
    assert!(is_unknown(&at("tools/loop")));
    for damage in ["\"/cut", "\"relative\"", "7"] {
        fs::write(&record, damage).unwrap();
        assert!(is_unknown(&at("tools/program")), "{damage}");
    }
}
