//! What callers learn of a staged workspace. Each serialises as the protocol has it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Notice;

/// Something that cells did to a staged workspace, and that the real folder lacks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// From the workspace. A byte that is not UTF-8 is written as `\xff`.
    pub path: String,
    /// What was done to it.
    pub kind: ChangeKind,
    /// A unified diff from the real folder's file, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// What was done to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content, mode or kind differs.
    Modified,
    /// It is gone.
    Deleted,
}

/// What a sync did. Each list is by path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Synced {
    /// Made or replaced in the real folder.
    pub written: Vec<String>,
    /// Removed from it.
    pub deleted: Vec<String>,
    /// Would run with the user's rights unasked, so they are applied only when named.
    pub held: Vec<String>,
    /// Never applied, or could not be. They stay among the changes.
    pub rejected: Vec<Unapplied>,
    /// The host changed these too, and its version stands.
    pub conflicts: Vec<Unapplied>,
}

/// A change that a sync did not apply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unapplied {
    /// From the workspace.
    pub path: String,
    /// Why not, as a clause.
    pub reason: String,
    /// For a conflict, the file that holds the cell's version, unless that is a deletion or a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<PathBuf>,
}

/// A folder that holds what an ended session did not apply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Recovery {
    /// The folder.
    pub folder: PathBuf,
    /// The real folder that its changes are meant for.
    pub workspace: PathBuf,
    /// The session's name.
    pub session: String,
    /// When that opened, in milliseconds since the Unix epoch.
    pub opened_at_ms: u64,
}

/// What closing a session does with its staged changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnClose {
    /// It syncs, unless it is a fork that leaves them to a relative.
    #[default]
    Usual,
    /// It syncs.
    Sync,
    /// It keeps them in a recovery folder.
    Keep,
}

/// What is left of a closed session.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Closed {
    /// Its unacknowledged notices.
    pub notices: Vec<Notice>,
    /// What it synced, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<Synced>,
    /// The folder that keeps whatever was not applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<PathBuf>,
}

impl Change {
    /// As lines for a person.
    pub fn describe(&self) -> String {
        let kind = match self.kind {
            ChangeKind::Added => "added",
            ChangeKind::Modified => "modified",
            ChangeKind::Deleted => "deleted",
        };
        line(kind, &self.path, "") + self.diff.as_deref().unwrap_or_default()
    }
}

impl Synced {
    /// Whether it applied all that it was asked to.
    pub fn is_whole(&self) -> bool {
        self.held.is_empty() && self.rejected.is_empty() && self.conflicts.is_empty()
    }

    /// As lines for a person.
    pub fn describe(&self) -> String {
        let plain = [
            ("written", &self.written, ""),
            ("deleted", &self.deleted, ""),
            (
                "held",
                &self.held,
                ": it could run with your rights; review it, and name it to sync it",
            ),
        ];
        let mut text = String::new();
        for (what, paths, why) in plain {
            text.extend(paths.iter().map(|path| line(what, path, why)));
        }
        for (what, all) in [("rejected", &self.rejected), ("conflict", &self.conflicts)] {
            for it in all {
                let saved =
                    (it.saved.as_ref()).map(|file| format!("; the cell's version is {file:?}"));
                let why = format!(": {}{}", it.reason, saved.unwrap_or_default());
                text += &line(what, &it.path, &why);
            }
        }
        match text.is_empty() {
            true => "There was nothing to sync.\n".into(),
            false => text,
        }
    }
}

impl Closed {
    /// Whether no change was left unapplied.
    pub fn is_whole(&self) -> bool {
        self.recovery.is_none() && self.sync.as_ref().is_none_or(Synced::is_whole)
    }
}

impl Recovery {
    /// Says where changes are, and what to do about them.
    #[doc(hidden)]
    pub fn advice(folder: &Path) -> String {
        format!(
            "Changes that did not reach the workspace are kept in {folder:?}. `cellkeep changes`, \
             `sync` and `discard` take that folder as --recovery."
        )
    }
}

fn line(what: &str, path: &str, why: &str) -> String {
    format!("{what:9}{}{why}\n", shown(path))
}

/// A name that could pass for several lines, or move a terminal's cursor, is quoted.
pub(super) fn shown(path: &str) -> String {
    match path.contains(char::is_control) {
        true => format!("{path:?}"),
        false => path.into(),
    }
}
