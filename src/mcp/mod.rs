//! `cellkeep mcp`: the front end for models.
//!
//! `server` speaks the protocol, `eval` does what a call asks, `reply` words the answer, and `news`
//! adds what the model has not been told yet. With `--session` all that runs in the daemon
//! (`hosted`), and this process only passes the lines on (`relay`).

mod description;
mod draft;
mod eval;
mod hosted;
mod images;
mod news;
mod relay;
mod reply;
mod request;
mod server;
mod tasks;

use std::time::Duration;

use cellkeep::{Cell, Language, Manager, Run, Settings};
pub use hosted::serve_in_daemon;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, SettingsArgs};
use crate::console::Failure;
use crate::console::stdio;
use crate::daemon::OperatorSocket;
use crate::mcp_transport;
use crate::upstream::{Approver, Upstreams};

/// Clients give up on a call after 60 s.
const FOREGROUND_LIMIT: f64 = 50.0;
/// What calls under way get once the input has ended. Clients send SIGTERM after 2 s.
const LAST_CALLS: Duration = Duration::from_secs(1);
/// Time for the calls that came just before the end of the input to start their cells.
const LAST_STARTS: Duration = Duration::from_millis(50);
const LAST_REPLIES: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "\
Add it to Claude Code:  claude mcp add cellkeep -- cellkeep mcp
Add it to Codex:        codex mcp add cellkeep -- cellkeep mcp

Unless set, --foreground-limit is 50, --head-bytes 4096, --tail-bytes 12288, --undo-depth 1
and --quiet-after 300.
Exits with 0 when its input ends or on a signal, 1 if it cannot start or leaves staged changes, 2 on bad usage.")]
pub struct Args {
    /// Keep the session in the daemon under this name, so that it outlives the client
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    /// Approve every call to another MCP server whose approval is "ask"
    #[arg(long)]
    auto: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let config = args.settings.load()?;
    let limit = (config.settings.foreground_limit).unwrap_or(FOREGROUND_LIMIT);
    let terms = eval::Terms {
        session: (args.session.clone()).unwrap_or_else(|| format!("mcp-{}", std::process::id())),
        opening: Settings::default(),
        limit: Settings::seconds("foregroundLimit", limit)?,
        is_auto: args.auto,
    };
    match args.session {
        Some(_) => relay::run(&config, defaults(), terms).await,
        None => serve_private(config, terms).await,
    }
}

/// The settings whose defaults differ under MCP.
fn defaults() -> Settings {
    let mut settings = Settings::default();
    settings.foreground_limit = Some(FOREGROUND_LIMIT);
    settings.head_bytes = Some(reply::HEAD_BYTES);
    settings.tail_bytes = Some(reply::TAIL_BYTES);
    settings.undo_depth = Some(1);
    settings.quiet_after = Some(300.0);
    settings
}

async fn serve_private(mut config: Config, terms: eval::Terms) -> Result<u8, Failure> {
    config.settings = config.settings.or(defaults());
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (input, output) = stdio::streams()?;

    let manager = config.builder().start()?;
    let upstreams = Upstreams::start(&config, &manager, Approver::Nobody)?;
    let socket = OperatorSocket::open(&manager, &config);
    let eval = eval::Eval::new(&manager, upstreams.clone(), terms, CancellationToken::new());
    let server = server::Server::new(eval, config.settings);

    let (transport, input_ended) = mcp_transport::lines(input, output);
    let mut serving = tokio::spawn(async move {
        match server.serve(transport).await {
            Ok(service) => drop(service.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(Failure::new(format!("The MCP handshake failed: {error}."))),
        }
        Ok(())
    });
    let served = tokio::select! {
        served = &mut serving => served.ok(),
        () = async { input_ended.cancelled().await; last_calls(&manager).await } => None,
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    manager.shutdown().await;
    tokio::join!(upstreams.close(), socket.close(), async {
        if !serving.is_finished() {
            let _ = timeout(LAST_REPLIES, serving).await;
        }
    });
    manager.check_synced()?;
    served.transpose().map(|_| 0)
}

/// Claude Code kills the server 0.5 s after it hangs up, so an idle Python kernel cannot wait for
/// the last calls. A reset ends it in good order, which flushes its files.
async fn last_calls(manager: &Manager) {
    sleep(LAST_STARTS).await;
    let mut resets = Vec::new();
    for session in manager.sessions() {
        let session = manager.session(session.session);
        let mut cells = session.list(None);
        cells.retain(|cell| cell.language == Language::Python);
        if !cells.is_empty() && cells.iter().all(Cell::is_settled) {
            resets.push(session.start(Run::new(Language::Python, "").reset()));
        }
    }
    sleep(LAST_CALLS - LAST_STARTS).await;
}
