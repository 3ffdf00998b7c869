//! A stage: the files that cells of a staged session see, kept apart from the real workspace.
//!
//! They are an overlay's upper folder, or else a whole copy. A `survey` sets them beside the host's
//! and the `ledger`, which tells who changed what. `sync` carries the changes over, as `rules`
//! allow, by way of `tree`. All of it blocks.

mod compare;
mod folder;
mod ledger;
mod recovery;
mod reports;
mod rules;
mod survey;
mod sync;
mod tree;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cellkeep_sandbox::Policy;
use cellkeep_sandbox::own_files::Overlay;

use self::compare::{Differ, are_equal};
use self::folder::{About, FILES, StageFolder, WORK};
use self::ledger::{Base, Ledger, Seen};
pub use self::recovery::recoveries;
pub use self::reports::{Change, ChangeKind, Closed, OnClose, Recovery, Synced, Unapplied};
use self::rules::{Chosen, spell};
use self::survey::{Row, Survey};
use self::tree::Tree;
use crate::events::now_ms;
use crate::{Error, Result};

pub(crate) struct Stage {
    folder: StageFolder,
    about: About,
    files: Tree,
    host: Tree,
    ledger: Ledger,
    pub overlay: Option<Arc<Overlay>>,
    /// Whether cells may still use its files.
    is_live: bool,
    is_filled: bool,
}

/// Whether a list of changes has their diffs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Diffs {
    With,
    Without,
}

impl Stage {
    /// Makes an empty one, and points `policy` at it. Cells must wait for [`fill`](Self::fill).
    pub fn create(state_dir: &Path, id: &str, session: &str, policy: &mut Policy) -> Result<Self> {
        let workspace = policy.workspace.clone();
        if let Some(around) = policy.write.iter().find(|it| workspace.starts_with(it)) {
            return Err(Error::invalid(format!(
                "The `write` path {around:?} holds the workspace, which could then not be staged. \
                 Name a narrower one."
            )));
        }
        if state_dir.starts_with(&workspace) {
            return Err(Error::invalid(format!(
                "A staged workspace cannot hold the state folder {state_dir:?}, which keeps its \
                 changes. Choose another `workspace` or `stateDir`."
            )));
        }
        let mut create = || {
            let folder = StageFolder::create(state_dir, id)?;
            let mounted = (policy.level.has_namespaces())
                .then(|| Overlay::mount(&workspace, &folder.path, FILES, WORK));
            let (own, overlay) = mounted.and_then(io::Result::ok).unzip();
            let about = About {
                session: session.into(),
                workspace: workspace.clone(),
                opened_at_ms: now_ms(),
                is_layer: overlay.is_some(),
            };
            (policy.is_staged, policy.own_files) = (true, own.map(Arc::new));
            policy.write.retain(|path| !path.starts_with(&workspace));
            if overlay.is_none() {
                // A venv's scripts, for one, name the real folder.
                policy.read.push(workspace.clone());
                policy.workspace = folder.path.join(FILES);
            }
            let mut stage = Self::open(folder, about)?;
            stage.files.mount = overlay.as_ref().map(|it| it.top.try_clone()).transpose()?;
            (stage.overlay, stage.is_live, stage.is_filled) = (overlay.map(Arc::new), true, false);
            Ok(stage)
        };
        create().map_err(|error| cannot("staged", &workspace, &error))
    }

    fn open(folder: StageFolder, about: About) -> io::Result<Self> {
        let passing = folder.passing_name();
        Ok(Self {
            files: Tree::open(&folder.path.join(FILES), &passing)?,
            host: Tree::open(&about.workspace, &passing)?,
            ledger: Ledger::load(&folder.path),
            folder,
            about,
            overlay: None,
            is_live: false,
            is_filled: true,
        })
    }

    pub fn workspace(&self) -> &Path {
        &self.about.workspace
    }

    /// Notes what the host has, and copies that if there is no overlay. Once is enough.
    pub fn fill(&mut self) -> Result<()> {
        if !self.is_filled {
            let filled = self
                .catch_up()
                .and_then(|()| self.folder.begin(&self.about));
            filled.map_err(|error| cannot("staged", self.workspace(), &error))?;
            self.is_filled = true;
        }
        Ok(())
    }

    pub fn changes(&self, diffs: Diffs) -> Result<Vec<Change>> {
        let (mut survey, mut differ) = (self.survey()?, Differ::new());
        let (_, listed) = self.changed(&mut survey);
        let change = |row: &Row| {
            let kind = match (row.ours, row.base.host) {
                (Seen::Absent, _) => ChangeKind::Deleted,
                (_, Seen::Absent) => ChangeKind::Added,
                _ => ChangeKind::Modified,
            };
            let path = spell(&row.path);
            let diff = (diffs == Diffs::With).then(|| match self.contents(row) {
                Ok([new, old]) => differ.diff(&path, &old, &new),
                Err(error) => format!("No diff: {error}.\n"),
            });
            Change { path, kind, diff }
        };
        let rows = listed.into_iter().map(|index| &survey.rows[index]);
        Ok(rows.map(change).collect())
    }

    pub fn sync(&mut self, paths: Option<&[String]>) -> Result<Synced> {
        let mut survey = self.survey()?;
        let chosen = Chosen::new(paths, self.workspace(), &survey.rows)?;
        let synced = self.send(&mut survey, &chosen);
        // With an older ledger, what was written is found equal, and the rest is at worst a conflict.
        if let Err(error) = self.conclude(survey) {
            tracing::warn!(
                "after a sync, {:?} is not up to date: {error}",
                self.folder.path
            );
        }
        Ok(synced)
    }

    pub fn discard(&mut self, paths: Option<&[String]>) -> Result<()> {
        let mut survey = self.survey()?;
        let chosen = Chosen::new(paths, self.workspace(), &survey.rows)?;
        let unwanted = |row: &&mut Row| row.is_touched() && chosen.covers(row);
        survey
            .rows
            .iter_mut()
            .filter(unwanted)
            .for_each(Row::give_up);
        (self.conclude(survey))
            .map_err(|error| cannot("put back in full", self.workspace(), &error))
    }

    /// As [`sync`](Self::sync) of everything, for a close, which nothing can refuse.
    pub fn sync_to_close(&mut self) -> Synced {
        if !self.is_filled {
            return Synced::default();
        }
        self.sync(None).unwrap_or_else(|error| Synced {
            rejected: vec![Unapplied {
                path: ".".into(),
                reason: error.message,
                saved: None,
            }],
            ..Synced::default()
        })
    }

    /// Call it once no cell can run. It returns the folder if that has to be kept.
    pub fn end(mut self, on_close: OnClose) -> (Option<Synced>, Option<PathBuf>) {
        self.is_live = false;
        let synced = (on_close != OnClose::Keep).then(|| self.sync_to_close());
        let is_done = match &synced {
            Some(synced) => synced.is_whole() && !self.folder.has_conflicts(),
            None => !self.is_filled || self.is_spent(),
        };
        if !is_done {
            return (synced, Some(self.folder.keep()));
        }
        // If it stays, the next list of recoveries finds nothing in it and tries again.
        let _ = self.folder.remove();
        (synced, None)
    }

    fn is_spent(&self) -> bool {
        !self.folder.has_conflicts() && self.changes(Diffs::Without).is_ok_and(|it| it.is_empty())
    }

    fn survey(&self) -> Result<Survey> {
        Survey::take(&self.files, &self.host, self.about.is_layer, &self.ledger)
            .map_err(|error| cannot("compared", self.workspace(), &error))
    }

    /// The rows that differ from the host's through a cell's doing, and those of them that callers
    /// see: a folder that came or went is left out if something in it says as much.
    fn changed(&self, survey: &mut Survey) -> (BTreeSet<usize>, BTreeSet<usize>) {
        let mut changed = BTreeSet::new();
        for (index, row) in survey.rows.iter_mut().enumerate() {
            // Not every file system moves a file's time for a write through a mapping.
            let is_in_doubt = !self.is_live && row.base.was_sent && !row.has_host_changed();
            if !(row.is_touched() || (is_in_doubt && row.ours.stamp().is_some())) {
                continue;
            }
            let is_plain = row.fault.is_none() && !row.ours.is_special() && !row.host.is_special();
            let are_equal = || {
                self.contents(row)
                    .and_then(|[ours, host]| are_equal(&ours, &host))
            };
            if is_plain && are_equal().unwrap_or(false) {
                row.base = Base::new(row.ours, row.host);
                row.base.was_sent = true;
            } else if row.is_touched() || self.contents(row).is_ok() {
                changed.insert(index);
            }
        }
        let is_implied = |index: usize| {
            let row = &survey.rows[index];
            let next = changed.range(index + 1..).next();
            (row.ours == Seen::Absent || row.host == Seen::Absent)
                && (row.ours.is_folder() || row.host.is_folder())
                && next.is_some_and(|next| survey.rows[*next].path.starts_with(&row.path))
        };
        let listed = changed
            .iter()
            .copied()
            .filter(|it| !is_implied(*it))
            .collect();
        (changed, listed)
    }

    /// Ours, and the host's.
    fn contents(&self, row: &Row) -> io::Result<[tree::Content; 2]> {
        let ours = self.files.read(&row.path, row.ours)?;
        Ok([ours, self.host.read(&row.path, row.host)?])
    }

    fn conclude(&mut self, survey: Survey) -> io::Result<()> {
        self.ledger = survey.into_ledger(&self.ledger);
        match self.is_live {
            true => self.catch_up(),
            false => self.ledger.save(&self.folder.path),
        }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        // Cells must see no older file than the ledger says that they do.
        let look_afresh = || self.overlay.iter().for_each(|it| it.look_afresh());
        look_afresh();
        let mut survey = Survey::take(&self.files, &self.host, self.about.is_layer, &self.ledger)?;
        look_afresh();
        let received = self.receive(&mut survey);
        self.ledger = survey.into_ledger(&self.ledger);
        self.ledger.save(&self.folder.path).and(received)
    }
}

fn cannot(what: &str, workspace: &Path, error: &io::Error) -> Error {
    let message = format!("The workspace {workspace:?} cannot be {what}: {error}.");
    match error.kind() {
        ErrorKind::FileTooLarge => Error::limit(message + " Work in a smaller folder."),
        _ => Error::unavailable(message),
    }
}
