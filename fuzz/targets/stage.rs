//! The links that a cell leaves in a staged workspace.

#[path = "../../manager/src/stage/ledger.rs"]
mod ledger;
#[path = "../../manager/src/stage/rules.rs"]
mod rules;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::Stat;

mod folder {
    pub fn write_whole<T>(_: &std::path::Path, _: &T) -> std::io::Result<()> {
        unreachable!("no ledger is written")
    }
}

mod survey {
    #[derive(Default)]
    pub struct Row {
        pub path: std::path::PathBuf,
        pub(super) ours: super::ledger::Seen,
        pub(super) host: super::ledger::Seen,
    }
}

mod tree {
    pub const SET_ID: u32 = 0o6000;

    pub enum Content {
        File((), super::Stat),
        Link(std::path::PathBuf, ()),
    }
}

pub struct Error;
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn invalid(_: String) -> Self {
        Self
    }
}

pub fn clip(text: &str, _: usize, _: usize) -> &str {
    text
}

/// It has the folders `a/b`, and links of the host's own that lead in, out and in a circle.
static WORKSPACE: LazyLock<PathBuf> = LazyLock::new(|| {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/workspace");
    std::fs::create_dir_all(workspace.join("a/b")).unwrap();
    for (link, target) in [
        ("in", "a/b"),
        ("out", ".."),
        ("a/top", ".."),
        ("a/loop", "loop"),
    ] {
        let _ = symlink(target, workspace.join(link));
    }
    workspace.canonicalize().unwrap()
});

/// The input is a link's target. If a sync would apply it, Linux finds it inside the workspace.
pub fn links(input: &[u8]) {
    let given = Path::new(OsStr::from_bytes(input));
    for target in [given.into(), WORKSPACE.join(given)] {
        for folder in ["", "a", "a/b"].map(Path::new) {
            let path = folder.join("link");
            let row = survey::Row {
                path,
                ..Default::default()
            };
            let content = tree::Content::Link(target.clone(), ());
            if rules::rejection(&row, &content, &WORKSPACE).is_none() {
                let whole = WORKSPACE.join(folder).join(&target);
                let real = whole.ancestors().find_map(|it| it.canonicalize().ok());
                assert!(real.unwrap().starts_with(&*WORKSPACE));
            }
        }
    }
}
