//! `fork`, `restore` and `undo`, on a session of any running manager.

use cellkeep::{Restored, Undone};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::exit_codes::EXITS;
use super::managers::Scoped;
use crate::console::Failure;
use crate::console::terminal::safe_line;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open a new session with copies of a session's variables
    ///
    /// The original is the current folder's session, or the one named with -s. Use the fork with
    /// `eval -s NAME`, or leave it as a snapshot for `restore`.
    #[command(after_help = EXITS)]
    Fork {
        /// The new session's name
        name: String,
        /// With own, nobody else sees its changes to files
        #[arg(long, value_name = "WHOSE", value_parser = ["shared", "own"])]
        files: Option<String>,
        #[command(flatten)]
        target: Scoped,
    },
    /// Replace a session's variables with those of its fork or another relative
    #[command(after_help = EXITS)]
    Restore {
        /// The relative
        from: String,
        #[command(flatten)]
        target: Scoped,
    },
    /// Put a session's variables back to before its last cell
    ///
    /// The session must have been opened with --undo-depth.
    #[command(after_help = EXITS)]
    Undo {
        /// The kernel: py, js or bash
        #[arg(short, long, value_name = "LANG", default_value = "py")]
        language: String,
        #[command(flatten)]
        target: Scoped,
    },
}

impl Command {
    pub async fn run(self) -> Result<u8, Failure> {
        let noted = |done: &str, note: Option<&str>| [done, note.unwrap_or_default()].join(" ");
        match self {
            Self::Fork {
                name,
                files,
                target,
            } => {
                let done = format!("Session {name:?} is open.");
                let words = |forked: &Value| noted(&done, forked["note"].as_str());
                let params = json!({ "as": name, "files": files });
                target.ask("session.fork", params, words).await
            }
            Self::Restore { from, target } => {
                let done = format!("The variables are as in session {from:?}.");
                let words = |restored: &Restored| noted(&done, restored.note.as_deref());
                target
                    .ask("session.restore", json!({ "from": from }), words)
                    .await
            }
            Self::Undo { language, target } => {
                let params = json!({ "language": language });
                target.ask("undo", params, Undone::describe).await
            }
        }
    }
}

impl Scoped {
    async fn ask<T: DeserializeOwned + serde::Serialize>(
        self,
        method: &str,
        params: Value,
        words: impl FnOnce(&T) -> String,
    ) -> Result<u8, Failure> {
        let answer: T = self.scope.ask_open_session(method, params).await?;
        let text = || safe_line(words(&answer).trim_end()) + "\n";
        self.printer.show(&answer, text).await.map(|()| 0)
    }
}
