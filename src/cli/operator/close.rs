//! `close` and `shutdown`, which end a session and the daemon.

use cellkeep::{Closed, ErrorKind, Recovery};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::{Value, json};

use super::eval::folder_session;
use super::managers::Managers;
use crate::config::SettingsArgs;
use crate::console::{Failure, Printer, lines};
use crate::daemon::connection::CallError;

#[derive(clap::Args)]
pub struct Close {
    /// The session [default: the current folder's own]
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    /// Keep a staged workspace's changes in a recovery folder, and do not apply them
    #[arg(long)]
    no_sync: bool,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs<false>,
}

pub async fn close(args: Close) -> Result<u8, Failure> {
    let session = args.session.map_or_else(folder_session, Ok)?;
    let mut daemon = Managers::new(args.settings.load()?, None)?.daemon_or_store();
    let params = json!({ "session": session, "sync": args.no_sync.then_some(false) });
    let closed: Closed = match daemon.call("session.close", params).await {
        Err(CallError::Absent | CallError::Refused(_)) => {
            return Err(Failure::new(format!(
                "The daemon has no session {session:?}."
            )));
        }
        closed => closed?,
    };
    let text = || {
        let mut text = (closed.sync.as_ref())
            .map(|it| it.describe())
            .unwrap_or_default();
        text.extend((closed.recovery.as_ref()).map(|it| Recovery::advice(it) + "\n"));
        let pending = closed.notices.len();
        lines(&format!(
            "{text}The session is closed. Pending notices: {pending}."
        ))
    };
    args.printer.show(&closed, text).await?;
    Ok(u8::from(!closed.is_whole()))
}

#[derive(clap::Args)]
pub struct Shutdown {
    /// Refuse new cells and let the live ones end first; a plain `shutdown` cuts that short
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs<false>,
}

pub async fn shutdown(args: Shutdown) -> Result<u8, Failure> {
    let managers = Managers::new(args.settings.load()?, None)?;
    let mut daemon = managers.daemon();
    // The shutdown itself takes as long as the stops do, so first see that it answers at all.
    let was_running = match daemon.ask::<Value>("list", json!({ "limit": 0 })).await {
        Err(CallError::Absent) => false,
        answered => answered.map(|_| true)?,
    };
    if was_running {
        let connection = daemon.connection().await?;
        let pid = connection.pid().and_then(Pid::from_raw);
        let process = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let method = if args.drain { "drain" } else { "shutdown" };
        let loss = match connection.call::<Value>(method, &json!({})).await {
            Ok(_) | Err(CallError::Lost) => None,
            Err(error) if error.is_refusal(ErrorKind::Invalid) => {
                return Err(Failure::new(
                    "The daemon is of an older release, which cannot drain. It is still running.",
                ));
            }
            Err(CallError::Refused(loss)) => Some(loss),
            Err(error) => return Err(error.into()),
        };
        daemon.disconnect();
        if let Some(process) = process {
            let _ = rustix::io::retry_on_intr(|| {
                poll(&mut [PollFd::new(&process, PollFlags::IN)], None)
            });
        }
        if let Some(seq) = cellkeep_manager::unwritten_seq(managers.folder.path()) {
            return Err(Failure::new(format!(
                "The daemon has shut down, but its last notices, up to number {seq}, could not be \
                 stored and are lost. Make room in {:?}.",
                managers.folder.path()
            )));
        }
        if let Some(loss) = loss {
            return Err(loss.into());
        }
    }
    let text = || {
        String::from(if was_running {
            "The daemon has shut down.\n"
        } else {
            "No daemon is running.\n"
        })
    };
    args.printer
        .show(&json!({ "wasRunning": was_running }), text)
        .await?;
    Ok(0)
}
