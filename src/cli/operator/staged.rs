//! `changes`, `sync`, `discard` and `recoveries`, on a staged session or a recovery folder.

use std::path::PathBuf;

use cellkeep::{Change, Recovery, Staged, Synced};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::exit_codes::EXITS;
use super::managers::Scope;
use super::table::duration;
use crate::console::{Failure, Printer, lines, remark};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what cells have changed in a staged workspace
    #[command(after_help = EXITS)]
    Changes {
        /// Show how each file differs from the real one
        #[arg(long)]
        diff: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Apply a staged workspace's changes to the real folder
    #[command(
        after_help = "Exit codes: 0 all was applied; 1 something was held, rejected or in conflict, \
        or it could not be done; 2 bad usage."
    )]
    Sync(Paths),
    /// Drop a staged workspace's changes
    #[command(after_help = EXITS)]
    Discard(Paths),
    /// List the folders that keep what ended sessions did not apply
    #[command(after_help = EXITS)]
    Recoveries {
        #[command(flatten)]
        printer: Printer,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Paths {
    /// Files or folders, from the workspace [default: all]
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Target {
    /// A recovery folder, in place of the current folder's session
    #[arg(long, value_name = "FOLDER", conflicts_with = "session")]
    recovery: Option<PathBuf>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Serialize, Deserialize)]
struct Changes {
    changes: Vec<Change>,
}

impl Command {
    pub async fn run(self) -> Result<u8, Failure> {
        let named = |paths: Vec<String>| Some(paths).filter(|it| !it.is_empty());
        match self {
            Self::Changes { diff, target } => {
                let listed = match target.recovery()? {
                    Some(staged) if diff => Changes {
                        changes: staged.diffs().await?,
                    },
                    Some(staged) => Changes {
                        changes: staged.changes().await?,
                    },
                    None => {
                        target
                            .ask("workspace.changes", json!({ "diff": diff }))
                            .await?
                    }
                };
                let text = || {
                    lines(
                        &listed
                            .changes
                            .iter()
                            .map(Change::describe)
                            .collect::<String>(),
                    )
                };
                target.printer.show(&listed, text).await.map(|()| 0)
            }
            Self::Sync(Paths { paths, target }) => {
                let synced: Synced = match target.recovery()? {
                    Some(staged) => staged.sync(named(paths)).await?,
                    None => {
                        target
                            .ask("workspace.sync", json!({ "paths": named(paths) }))
                            .await?
                    }
                };
                target
                    .printer
                    .show(&synced, || lines(&synced.describe()))
                    .await?;
                Ok(u8::from(!synced.is_whole()))
            }
            Self::Discard(Paths { paths, target }) => {
                let done: Value = match target.recovery()? {
                    Some(staged) => staged.discard(named(paths)).await.map(|()| json!({}))?,
                    None => {
                        target
                            .ask("workspace.discard", json!({ "paths": named(paths) }))
                            .await?
                    }
                };
                let text = || "The changes are discarded.\n".into();
                target.printer.show(&done, text).await.map(|()| 0)
            }
            Self::Recoveries { printer, scope } => {
                let mut all = cellkeep_manager::recoveries(scope.managers()?.folder.path());
                all.retain(|it| {
                    scope
                        .session
                        .as_ref()
                        .is_none_or(|name| *name == it.session)
                });
                let text = || lines(&all.iter().map(describe).collect::<String>());
                printer.show(&json!({ "recoveries": all }), text).await?;
                if all.is_empty() && !printer.json {
                    remark("No changes are waiting to be recovered.").await;
                }
                Ok(0)
            }
        }
    }
}

impl Target {
    /// No manager need run for these.
    fn recovery(&self) -> Result<Option<Staged>, Failure> {
        let Some(folder) = &self.recovery else {
            return Ok(None);
        };
        Ok(Some(Staged::recovery(
            self.scope.managers()?.folder.path(),
            folder,
            tokio::runtime::Handle::current(),
        )))
    }

    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, Failure> {
        let mut answer = self.scope.ask_open_session(method, params).await;
        if let Err(failure) = &mut answer
            && !cellkeep_manager::recoveries(self.scope.managers()?.folder.path()).is_empty()
        {
            failure.message += " `cellkeep recoveries` lists the changes that ended sessions left.";
        }
        answer
    }
}

fn describe(recovery: &Recovery) -> String {
    let now = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64;
    format!(
        "{}\n  for {:?}, from session {:?}, opened {} ago\n",
        recovery.folder.display(),
        recovery.workspace,
        recovery.session,
        duration(now.saturating_sub(recovery.opened_at_ms)),
    )
}
