//! `cellkeep serve`: the front end for programs, which speak JSON-RPC.

use cellkeep::{Info, Settings};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, SettingsArgs};
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer, stdio};
use crate::daemon::client::Client;
use crate::daemon::{self, OperatorSocket, Place, StateFolder, launch, visit};
use crate::protocol;
use crate::upstream::{Approver, Upstreams};

#[derive(clap::Args)]
#[command(
    after_help = "The settings are the defaults of every session. SIGINT and SIGTERM stop \
    the cells and end the manager; a second signal ends it at once.\n\n\
    Exit codes: 0 it was shut down, 1 it could not start, a daemon runs already or \
    staged changes were left, 2 bad usage."
)]
pub struct Args {
    /// Be a private manager on standard input and output, which ends with its input
    #[arg(long, conflicts_with = "background")]
    stdio: bool,
    /// Start the daemon in the background unless one runs, and return once it listens
    #[arg(long)]
    background: bool,
    /// With --background, print the daemon's `info` and `socket` as one line of JSON
    #[arg(long, requires = "background")]
    json: bool,
    /// Allow the tools of other MCP servers whose approval is `ask`
    #[arg(long)]
    auto: bool,
    /// The starter's settings as JSON, for the background daemon itself
    #[arg(long, hide = true, value_parser = |json: &str| serde_json::from_str::<Settings>(json).map(Box::new))]
    launched_with: Option<Box<Settings>>,
    #[command(flatten)]
    settings: SettingsArgs,
}

/// `visited` serves those of the daemon's callers that speak another protocol.
pub async fn run(args: Args, visited: visit::Serve) -> Result<u8, Failure> {
    let mut config = args.settings.load()?;
    let approver = if args.auto {
        Approver::Auto
    } else {
        Approver::Nobody
    };
    if args.background {
        launch::ensure(&config, if args.auto { &["--auto"] } else { &[] }).await?;
        introduce_daemon(&config, Printer { json: args.json }).await?;
    } else if args.stdio {
        serve_private(&config, approver).await?;
    } else {
        // A handler, unlike ignoring, is not inherited. It stays when its stream is dropped.
        drop(signal(SignalKind::hangup())?);
        let mut place = Place::Foreground;
        if let Some(settings) = args.launched_with {
            let _ = rustix::process::setsid();
            (place, config.settings) = (Place::Background, settings.or(config.settings));
        }
        daemon::serve(&config, place, approver, visited, stop_on_signals()?).await?;
    }
    Ok(0)
}

async fn serve_private(config: &Config, approver: Approver) -> Result<(), Failure> {
    let stop = stop_on_signals()?;
    let (input, output) = stdio::streams()?;
    let manager = config.builder().start()?;
    let upstreams = Upstreams::start(config, &manager, approver)?;
    let socket = OperatorSocket::open(&manager, config);
    protocol::serve_private(manager.clone(), input, output, stop).await;
    tokio::join!(socket.close(), upstreams.close());
    Ok(manager.check_synced()?)
}

/// Prints where the running daemon is.
async fn introduce_daemon(config: &Config, printer: Printer) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Introduction {
        #[serde(flatten)]
        info: Info,
        socket: String,
    }
    let mut daemon = Client::of_daemon(&StateFolder::of(config)?);
    let info: Info = daemon.ask("info", serde_json::json!({})).await?;
    let socket = daemon.address.socket.display().to_string();
    let text = format!(
        "The daemon, process {}, listens on {}.\n",
        info.pid,
        safe_line(&socket)
    );
    printer.show(&Introduction { info, socket }, || text).await
}

/// The first signal cancels the token, and the second ends the process.
fn stop_on_signals() -> Result<CancellationToken, Failure> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => 130,
                _ = terminate.recv() => 143,
            }
        };
        next().await;
        stopping.cancel();
        std::process::exit(next().await);
    });
    Ok(stop)
}
