//! A manager's folders under the state folder, and the removal of those whose manager died.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(crate) use crate::remove_tree::remove_tree;
use crate::{Error, Result};

const SUFFIX: &str = ".ckm";

/// `STATE/tmp/ID.ckm`: the scratch folders of one manager's sessions. It goes when this is dropped.
pub(crate) struct ManagerFolder {
    pub path: PathBuf,
    /// Tells other managers that this one lives; the system unlocks it however we end.
    _lock: File,
}

impl ManagerFolder {
    pub fn create(state_dir: &Path, id: &str) -> Result<Self> {
        let path = state_dir.join("tmp").join(format!("{id}{SUFFIX}"));
        let lock = loop {
            make_private(&path)?;
            let locked = File::open(&path).and_then(|folder| {
                folder.lock()?;
                Ok((folder.metadata()?.nlink() > 0).then_some(folder))
            });
            match locked {
                Ok(Some(folder)) => break folder,
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(unusable(&path, &error));
                }
                // Another manager's sweep came between making and locking.
                _ => {}
            }
        };
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for ManagerFolder {
    fn drop(&mut self) {
        remove_tree(&self.path);
    }
}

/// Makes a folder and its parents, for this user alone.
pub(crate) fn make_private(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|error| unusable(path, &error))
}

pub(crate) fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!(
        "Cannot use the folder {path:?}: {error}. Set stateDir to a folder that you can write."
    ))
}

/// Removes the folders of managers that died.
pub(crate) fn sweep(state_dir: &Path) {
    for entry in fs::read_dir(state_dir.join("tmp"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let path = entry.path();
        // stateDir may name a folder that holds other things too.
        let ours = entry
            .file_name()
            .as_encoded_bytes()
            .ends_with(SUFFIX.as_bytes());
        if ours
            && let Ok(folder) = File::open(&path)
            && folder.try_lock().is_ok()
        {
            remove_tree(&path);
        }
    }
}

/// A folder that is removed when this is dropped, which blocks.
pub(crate) struct Temporary(pub PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        remove_tree(&self.0);
    }
}
