//! The commands about whole sessions.

mod events;
pub mod list;

use cellkeep::{ErrorKind, Language, Variable};
use cellkeep_manager::render;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::json;

use super::eval::folder_session;
use super::exit_codes::EXITS;
use super::managers::{Scoped, not_open};
use crate::console::terminal::safe;
use crate::console::{Failure, remark};
use crate::daemon::client::Client;
use crate::daemon::connection::CallError;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open sessions of the daemon and of your private managers, and what they cost
    ///
    /// The figures include the processes that ended cells left running, which `sweep` kills.
    #[command(after_help = EXITS)]
    Sessions(Scoped),
    /// Kill the processes that a session's ended cells left running; its variables stay
    ///
    /// Without -s it takes the current folder's session. It sweeps that name in every manager.
    #[command(after_help = EXITS)]
    Sweep(Scoped),
    /// List the names that a session's cells have defined
    ///
    /// Without -s it takes the current folder's session.
    #[command(after_help = EXITS)]
    Vars {
        /// py, js, ts, bash, or a Jupyter kernel's name or language
        #[arg(value_parser = Language::named, short, long, value_name = "LANG", default_value = "py")]
        language: Language,
        #[command(flatten)]
        args: Scoped,
    },
    /// Print cells' starts, detaches and ends as they happen, until Ctrl-C
    ///
    /// With --json, it prints every event of the protocol, output included, one a line.
    #[command(after_help = "Exit codes: 1 it could not go on, 2 bad usage, 130 Ctrl-C.")]
    Events(Scoped),
}

impl Command {
    pub async fn run(self) -> Result<u8, Failure> {
        match self {
            Self::Sessions(args) => sessions(args).await,
            Self::Sweep(args) => sweep(args).await,
            Self::Vars { language, args } => variables(language, args).await,
            Self::Events(args) => events::run(args).await,
        }
    }
}

async fn sessions(Scoped { printer, scope }: Scoped) -> Result<u8, Failure> {
    let clients = scope.managers()?.running().await;
    let listing = list::of_all(clients, scope.session.as_deref()).await;
    printer.show(&listing, || listing.text()).await?;
    for why in &listing.unreachable {
        remark(why).await;
    }
    Ok(u8::from(!listing.unreachable.is_empty()))
}

async fn variables(language: Language, Scoped { printer, scope }: Scoped) -> Result<u8, Failure> {
    #[derive(Deserialize)]
    struct Listed {
        variables: Vec<Variable>,
    }
    let session = scope.session.clone().map_or_else(folder_session, Ok)?;
    let params = json!({ "session": session, "language": language });
    let mut variables = Vec::new();
    for mut client in scope.managers()?.running().await {
        match client.ask::<Listed>("variables", params.clone()).await {
            Ok(listed) => variables.extend(listed.variables),
            Err(CallError::Absent | CallError::Lost) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let text = || safe(&render::variables(&variables));
    printer
        .show(&json!({ "variables": variables }), text)
        .await?;
    Ok(0)
}

async fn sweep(Scoped { printer, scope }: Scoped) -> Result<u8, Failure> {
    #[derive(Deserialize)]
    struct Swept {
        killed: usize,
    }
    let session = scope.session.clone().map_or_else(folder_session, Ok)?;
    let (mut killed, mut errors) = (None, Vec::new());
    let clients = scope.managers()?.running().await;
    let params = json!({ "session": session });
    let ask = async |mut client: Client| client.ask("session.sweep", params.clone()).await;
    for outcome in join_all(clients.into_iter().map(ask)).await {
        match outcome {
            Ok(Swept { killed: more }) => *killed.get_or_insert(0) += more,
            Err(CallError::Absent | CallError::Lost) => {}
            Err(error) if error.is_refusal(ErrorKind::UnknownSession) => {}
            Err(error) => errors.push(Failure::from(error).message),
        }
    }
    if !errors.is_empty() {
        return Err(Failure::new(errors.join("\n")));
    }
    let killed = killed.ok_or_else(|| not_open(&session))?;
    let text = || format!("Processes killed: {killed}. The variables are kept.\n");
    printer.show(&json!({ "killed": killed }), text).await?;
    Ok(0)
}
