//! `status`, `notices` and `ack`, for pollers. They cover the daemon alone: a private manager's
//! notices are its owner's.

use std::time::Duration;

use cellkeep::{Notice, Status};
use clap::builder::NonEmptyStringValueParser;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::managers::{Managers, Scope};
use super::notice_command;
use crate::config::SettingsArgs;
use crate::config::duration::seconds;
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer, lines, remark};
use crate::daemon::connection::CallError;

/// How often a long poll looks for a daemon while there is none.
const DAEMON_POLL: Duration = Duration::from_millis(250);
const STORE_POLL: Duration = Duration::from_secs(30);
/// The pause after a command has failed, which doubles while it goes on failing.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// With `--follow`, a poll that finds nothing is made again after this many seconds.
const FOLLOWING_POLL: f64 = 3600.0;

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

pub async fn status(StatusArgs { printer, scope }: StatusArgs) -> Result<u8, Failure> {
    let managers = scope.managers()?;
    let status: Status = match managers
        .daemon_or_store()
        .ask("status", managers.scoped(json!({})))
        .await
    {
        Err(CallError::Absent) => {
            let idle =
                json!({ "source": "cellkeep", "activeCount": 0, "pendingNotices": 0, "items": [] });
            serde_json::from_value(idle).map_err(std::io::Error::from)?
        }
        status => status?,
    };
    let text = || {
        let items = status.items.iter().map(|item| {
            let line = format!(
                "{}  {}  {}  {}",
                item.run_id, item.language, item.session, item.description
            );
            safe_line(&line) + "\n"
        });
        let (active, pending) = (status.active_count, status.pending_notices);
        format!("Active cells: {active}. Pending notices: {pending}.\n")
            + &items.collect::<String>()
    };
    printer.show(&status, text).await?;
    Ok(0)
}

#[derive(clap::Args)]
pub struct NoticesArgs {
    /// If there is none, wait for one: this long, or for ever
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "inf", value_parser = seconds)]
    wait: Option<f64>,
    /// Acknowledge them, once they are printed
    #[arg(long)]
    ack: bool,
    /// Go on for ever, taking each notice as it comes
    #[arg(short, long, conflicts_with = "wait")]
    follow: bool,
    /// Run this shell command for each notice, given as JSON on its input, and acknowledge the
    /// notice if it succeeds. With --follow, a failure is tried again after a growing pause
    #[arg(long, value_name = "CMD", conflicts_with = "ack", value_parser = NonEmptyStringValueParser::new())]
    exec: Option<String>,
    /// Only those with a higher number
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// At most this many, the oldest first
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Default, Serialize, Deserialize)]
struct Notices {
    notices: Vec<Notice>,
}

pub async fn notices(mut args: NoticesArgs) -> Result<u8, Failure> {
    let managers = args.scope.managers()?;
    if !args.follow {
        let found = poll(&managers, &args).await?;
        return deliver(&managers, &mut args, &found).await.map(|()| 0);
    }
    args.wait = Some(FOLLOWING_POLL);
    let mut pause = FIRST_PAUSE;
    loop {
        let (found, before) = (poll(&managers, &args).await?, args.after);
        if found.notices.is_empty() {
            continue;
        }
        let delivered = deliver(&managers, &mut args, &found).await;
        if args.after != before {
            pause = FIRST_PAUSE;
        }
        match delivered {
            Err(failure) if args.exec.is_some() => {
                let (why, seconds) = (failure.message, pause.as_secs());
                remark(&format!("{why} Trying again in {seconds} s.")).await;
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            delivered => delivered?,
        }
    }
}

/// Moves `args.after` past each notice that has been dealt with.
async fn deliver(
    managers: &Managers,
    args: &mut NoticesArgs,
    found: &Notices,
) -> Result<(), Failure> {
    let Some(command) = &args.exec else {
        show(managers, args, found).await?;
        args.after = found.notices.last().map(|it| it.seq).or(args.after);
        return Ok(());
    };
    for notice in &found.notices {
        notice_command::run(command, notice).await?;
        acknowledge(managers, &[notice.seq]).await?;
        args.after = Some(notice.seq);
    }
    Ok(())
}

async fn show(managers: &Managers, args: &NoticesArgs, found: &Notices) -> Result<(), Failure> {
    let text = || {
        let texts = found.notices.iter().map(|notice| {
            let session = safe_line(&notice.cell.session);
            format!(
                "Notice {}, session {session}\n{}",
                notice.seq,
                lines(&notice.content)
            )
        });
        texts.collect::<Vec<_>>().join("\n")
    };
    args.printer.show(found, text).await?;
    if args.ack && !found.notices.is_empty() {
        let seqs: Vec<_> = found.notices.iter().map(|notice| notice.seq).collect();
        acknowledge(managers, &seqs).await?;
    }
    Ok(())
}

/// The wait goes on while daemons come and go.
async fn poll(managers: &Managers, args: &NoticesArgs) -> Result<Notices, Failure> {
    let deadline = Instant::now() + Duration::from_secs_f64(args.wait.unwrap_or_default());
    let mut daemon = managers.daemon_or_store();
    loop {
        let left = deadline
            .saturating_duration_since(Instant::now())
            .as_secs_f64();
        let params =
            managers.scoped(json!({ "after": args.after, "limit": args.limit, "wait": left }));
        let found: Notices = match daemon.wait("notices", params, Some(left)).await {
            Err(CallError::Absent) => Notices::default(),
            Err(CallError::Lost) if left > 0.0 => continue,
            found => found?,
        };
        if !found.notices.is_empty() || Instant::now() >= deadline {
            return Ok(found);
        }
        if !daemon.is_connected() {
            let _ = timeout_at(deadline, sign_of_daemon(managers)).await;
        }
    }
}

/// A daemon that comes and goes between two looks leaves its notices in the store, so this
/// returns now and then with none in sight.
async fn sign_of_daemon(managers: &Managers) {
    let store_is_due = Instant::now() + STORE_POLL;
    while managers.daemon().connection().await.is_err() && Instant::now() < store_is_due {
        sleep(DAEMON_POLL).await;
    }
}

#[derive(clap::Args)]
pub struct AckArgs {
    /// The notices' numbers
    #[arg(value_name = "SEQ", required = true)]
    seqs: Vec<u64>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs<false>,
}

pub async fn ack(args: AckArgs) -> Result<u8, Failure> {
    acknowledge(&Managers::new(args.settings.load()?, None)?, &args.seqs).await?;
    args.printer.show(&json!({}), String::new).await?;
    Ok(0)
}

async fn acknowledge(managers: &Managers, seqs: &[u64]) -> Result<Value, CallError> {
    managers
        .daemon_or_store()
        .ask("ack", json!({ "seqs": seqs }))
        .await
}
