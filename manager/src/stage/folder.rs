//! `STATE/staged/ID.cks`: the folder of one stage. It is locked while in use, and outlives its manager.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::folders::remove_tree;

const ALL: &str = "staged";
const EXTENSION: &str = "cks";
/// A folder without this holds nothing that a cell wrote.
const ABOUT: &str = "about.json";
/// Says that the folder is known to hold work, and that no session has it.
const KEPT: &str = "kept";
pub(super) const FILES: &str = "files";
pub(super) const WORK: &str = "work";
pub(super) const CONFLICTS: &str = "conflicts";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct About {
    pub session: String,
    pub workspace: PathBuf,
    pub opened_at_ms: u64,
    /// Whether its files are an overlay's upper folder, and not a whole copy.
    pub is_layer: bool,
}

pub(super) struct StageFolder {
    pub path: PathBuf,
    lock: File,
}

impl StageFolder {
    pub fn create(state_dir: &Path, id: &str) -> io::Result<Self> {
        let (all, mut folders) = (state_dir.join(ALL), DirBuilder::new());
        folders.mode(0o700).recursive(true).create(&all)?;
        let (_turn, path) = (take_turn(&all)?, all.join(format!("{id}.{EXTENSION}")));
        folders.recursive(false).create(&path)?;
        let lock = File::open(&path)?;
        lock.try_lock()?;
        folders.create(path.join(FILES))?;
        Ok(Self { path, lock })
    }

    pub fn all(state_dir: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(state_dir.join(ALL)).into_iter().flatten();
        // stateDir may name a folder that holds other things too.
        let is_ours = |path: &PathBuf| path.extension().is_some_and(|it| it == EXTENSION);
        let paths = entries.flatten().map(|entry| entry.path());
        paths.filter(is_ours).collect()
    }

    /// Fails as `WouldBlock` while a session or another command has it.
    pub fn take(path: &Path) -> io::Result<Self> {
        let _turn = take_turn(path.parent().unwrap_or(path))?;
        let (path, lock) = (path.to_owned(), File::open(path)?);
        lock.try_lock()?;
        Ok(Self { path, lock })
    }

    pub fn passing_name(&self) -> OsString {
        let mut name = OsString::from(".cellkeep-");
        name.push(self.path.file_name().unwrap_or_default());
        name
    }

    pub fn begin(&self, about: &About) -> io::Result<()> {
        write_whole(&self.path.join(ABOUT), about)
    }

    pub fn has_conflicts(&self) -> bool {
        self.path.join(CONFLICTS).exists()
    }

    /// Without the mark, as on a full disk, the folder is surveyed to learn the same.
    pub fn keep(self) -> PathBuf {
        // An overlay leaves a folder there that not even its owner can read.
        remove_tree(&self.path.join(WORK));
        let _ = File::create(self.path.join(KEPT));
        self.path
    }

    /// A copy that was half removed must never pass for one in which a cell deleted those files.
    pub fn remove(self) -> io::Result<()> {
        match fs::remove_file(self.path.join(ABOUT)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.and_then(|()| self.lock.sync_all())?,
        }
        remove_tree(&self.path);
        Ok(())
    }
}

pub(super) fn about(folder: &Path) -> io::Result<About> {
    Ok(serde_json::from_slice(&fs::read(folder.join(ABOUT))?)?)
}

pub(super) fn is_kept(folder: &Path) -> bool {
    folder.join(KEPT).exists()
}

/// Keeps others from a new folder until its maker has locked it.
fn take_turn(all: &Path) -> io::Result<File> {
    let turn = File::open(all)?;
    turn.lock().map(|()| turn)
}

pub(super) fn write_whole(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = BufWriter::new(File::create(&draft)?);
        serde_json::to_writer(&mut file, value)?;
        file.into_inner()?.sync_all()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}
