//! `health`: whether the daemon answers. Unlike `status`, it never falls back on the store.

use std::time::Duration;

use cellkeep::Status;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::managers::Managers;
use crate::config::SettingsArgs;
use crate::config::duration::seconds;
use crate::console::{Failure, Printer};
use crate::daemon::connection::CallError;

const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Give a daemon that is starting this long to listen
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    wait: f64,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs<false>,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let mut daemon = Managers::new(args.settings.load()?, None)?.daemon();
    let deadline = Instant::now() + Duration::from_secs_f64(args.wait);
    let status: Status = loop {
        let params = json!({ "all": true });
        match daemon.ask_within(PATIENCE, "status", params).await {
            Err(CallError::Absent) if Instant::now() < deadline => sleep(RETRY).await,
            Err(CallError::Absent) => {
                return Err(Failure::new(format!("{} is not running.", daemon.address)));
            }
            answer => break answer?,
        }
    };
    let (active, pending) = (status.active_count, status.pending_notices);
    let health = json!({ "ok": true, "activeCount": active, "pendingNotices": pending });
    let text =
        || format!("The daemon answers. Active cells: {active}. Pending notices: {pending}.\n");
    args.printer.show(&health, text).await?;
    Ok(0)
}
