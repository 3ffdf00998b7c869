//! Where sessions with the `persist` setting keep their saves: a folder for each name.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::runtime::Handle;

use crate::folders;

/// A file name may have 255.
const NAME_BYTES: usize = 240;

pub(crate) struct Persisted {
    root: PathBuf,
    /// The manager's own folder, which the next manager removes if this one dies.
    trash: PathBuf,
    forgotten: AtomicU64,
}

impl Persisted {
    pub fn new(root: PathBuf, trash: PathBuf) -> Self {
        // A killed daemon may have made a session's folder, and not yet have stored the session.
        for entry in std::fs::read_dir(&root).into_iter().flatten().flatten() {
            let _only_if_empty = std::fs::remove_dir(entry.path());
        }
        let forgotten = AtomicU64::new(0);
        Self {
            root,
            trash,
            forgotten,
        }
    }

    /// The name in percent-encoding. A long one goes on inside folders that end in `+`.
    pub fn folder_of(&self, session: &str) -> PathBuf {
        let (mut folder, mut name) = (self.root.clone(), String::new());
        for byte in session.bytes() {
            if name.len() > NAME_BYTES {
                folder.push(std::mem::take(&mut name) + "+");
            }
            match byte {
                b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'_' => name.push(byte.into()),
                _ => name += &format!("%{byte:02X}"),
            }
        }
        folder.join(name)
    }

    /// The name is free at once, and the files go in the background.
    pub fn forget(&self, session: &str, runtime: &Handle) {
        let count = self.forgotten.fetch_add(1, Ordering::Relaxed);
        let trash = self.trash.join(format!("forgotten-{count}"));
        if std::fs::rename(self.folder_of(session), &trash).is_ok() {
            runtime.spawn_blocking(move || folders::remove_tree(&trash));
        }
    }
}
