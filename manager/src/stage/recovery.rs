//! The stages that no session has any more: those that a close kept, and those of a killed manager.

use std::io::ErrorKind;
use std::path::Path;

use super::folder::{StageFolder, about, is_kept};
use super::ledger::Ledger;
use super::survey::Survey;
use super::tree::Tree;
use super::{Recovery, Stage};
use crate::{Error, Result};

/// The recovery folders, oldest first. Those that turn out to hold nothing are removed. It blocks.
pub fn recoveries(state_dir: &Path) -> Vec<Recovery> {
    let all = StageFolder::all(state_dir).into_iter();
    let mut found: Vec<_> = all.filter_map(|folder| examine(&folder)).collect();
    found.sort_by_key(|it| it.opened_at_ms);
    found
}

fn examine(path: &Path) -> Option<Recovery> {
    if !(is_kept(path) && about(path).is_ok()) {
        let folder = StageFolder::take(path).ok()?;
        match about(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => drop(folder.remove()),
            known => match known.and_then(|about| Stage::open(folder, about)) {
                Ok(stage) if stage.is_spent() => drop(stage.folder.remove()),
                Ok(stage) => drop(stage.folder.keep()),
                Err(_) => {}
            },
        }
    }
    let about = match about(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        // A damaged one is listed all the same, since its files are there.
        known => known.unwrap_or_default(),
    };
    Some(Recovery {
        folder: path.into(),
        workspace: about.workspace,
        session: about.session,
        opened_at_ms: about.opened_at_ms,
    })
}

impl Stage {
    /// Does `work` on a recovery folder, which goes once nothing is left in it.
    pub fn recover<T>(
        state_dir: &Path,
        named: &Path,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let folder = take(state_dir, named)?;
        let opened = about(&folder.path).and_then(|about| Self::open(folder, about));
        let mut stage = opened.map_err(|error| {
            Error::unavailable(format!(
                "The recovery folder {named:?} or its workspace cannot be opened: {error}. \
                 Copy what you need from it, and discard it."
            ))
        })?;
        let done = work(&mut stage);
        if stage.is_spent() {
            let _ = stage.folder.remove();
        }
        done
    }

    /// Removes a recovery folder, with the versions that conflicts saved in it.
    pub fn abandon(state_dir: &Path, named: &Path) -> Result<()> {
        let folder = take(state_dir, named)?;
        // A survey removes what a killed sync left in the workspace.
        let passing = folder.passing_name();
        if let Ok(host) = about(&folder.path).and_then(|it| Tree::open(&it.workspace, &passing)) {
            let _ = Survey::take(&host, &host, false, &Ledger::default());
        }
        (folder.remove())
            .map_err(|error| Error::unavailable(format!("Cannot remove {named:?}: {error}.")))
    }
}

/// The folder's own name serves as well as its path.
fn take(state_dir: &Path, named: &Path) -> Result<StageFolder> {
    let mut all = StageFolder::all(state_dir).into_iter();
    let path = all.find(|it| it.file_name() == named.file_name()).ok_or_else(|| {
        Error::invalid(format!(
            "There is no recovery folder {named:?}. `cellkeep recoveries` lists those that there are."
        ))
    })?;
    StageFolder::take(&path).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => Error::new(
            crate::ErrorKind::Busy,
            format!("An open session or another command is using {path:?}. Try again after that."),
        ),
        _ => Error::unavailable(format!("Cannot open {path:?}: {error}.")),
    })
}
