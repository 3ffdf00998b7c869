//! `save` and `load`: a session's variables to a file, and back.

use std::path::{Path, PathBuf};

use cellkeep::{ErrorKind, SaveReport, SkippedVariable};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::eval::{enter, folder_session};
use super::managers::Scope;
use crate::config::SettingsArgs;
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer, remark};
use crate::daemon::connection::CallError;

#[derive(clap::Args)]
pub struct Save {
    /// The file to write or replace
    file: PathBuf,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Load {
    /// What `cellkeep save` wrote
    file: PathBuf,
    /// The session [default: the current folder's own]
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub async fn save(args: Save) -> Result<u8, Failure> {
    let params = json!({ "path": absolute(&args.file)? });
    let saving = args.scope.ask_open_session("session.save", params);
    let report: SaveReport = saving.await.map_err(no_bad_usage)?;
    tell("Not saved", &report.skipped).await;
    let text = || format!("Variables saved: {}.\n", report.saved.len());
    args.printer.show(&report, text).await.map(|()| 0)
}

pub async fn load(args: Load) -> Result<u8, Failure> {
    #[derive(Serialize, Deserialize)]
    struct Loaded {
        session: String,
        skipped: Vec<SkippedVariable>,
    }
    let session = args.session.map_or_else(folder_session, Ok)?;
    let path = absolute(&args.file)?;
    let mut entry = enter(&args.settings.load()?, &session).await?;
    let params = json!({ "session": session, "settings": entry.opening, "from": path });
    let loading = async {
        entry
            .daemon
            .connection()
            .await?
            .call("session.open", &params)
            .await
    };
    let loaded: Loaded = match loading.await {
        Ok(loaded) => loaded,
        Err(error) => {
            // That refusal means that the session has variables, which closing would cost.
            if !CallError::is_refusal(&error, ErrorKind::SessionConflict) {
                entry.withdraw().await;
            }
            return Err(no_bad_usage(error));
        }
    };
    tell("Missing", &loaded.skipped).await;
    args.printer.show(&loaded, String::new).await.map(|()| 0)
}

/// The manager has another current folder.
fn absolute(file: &Path) -> Result<String, Failure> {
    let path = std::path::absolute(file)?.into_os_string().into_string();
    path.map_err(|path| Failure::usage(format!("The path {path:?} is not UTF-8. Use another.")))
}

/// A file that is missing or unfit is no bad usage.
fn no_bad_usage(error: impl Into<Failure>) -> Failure {
    Failure {
        exit_code: 1,
        ..error.into()
    }
}

async fn tell(label: &str, skipped: &[SkippedVariable]) {
    for it in skipped {
        let line = format!("{label}: {} ({}): {}", it.name, it.language, it.why);
        remark(&safe_line(&line)).await;
    }
}
