//! `events`: what happens in every manager, as it happens.

use std::collections::HashSet;
use std::time::Duration;

use cellkeep::{Event, EventKind};
use cellkeep_manager::{end_log, parse_deep};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio::time::MissedTickBehavior;

use crate::cli::operator::managers::Scoped;
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer, print, until_interrupted};
use crate::daemon::client::Address;
use crate::daemon::socket;

/// How often to look for managers that have started.
const LOOK: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Message<'a> {
    /// Only an event has these.
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

pub async fn run(Scoped { printer, scope }: Scoped) -> Result<u8, Failure> {
    let managers = scope.managers()?;
    let params = managers.scoped(json!({}));
    // The lock keeps one manager's long line from being cut by another's.
    let printer = Mutex::new(printer);
    let (mut followed, mut streams) = (HashSet::new(), FuturesUnordered::new());
    let mut look = tokio::time::interval(LOOK);
    look.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let follow_all = async {
        loop {
            tokio::select! {
                _ = look.tick() => for client in managers.running().await {
                    if followed.insert(client.address.clone()) {
                        streams.push(follow(client.address, &params, &printer));
                    }
                },
                Some(ended) = streams.next() => {
                    followed.remove(&ended?);
                }
            }
        }
    };
    until_interrupted("", follow_all).await
}

/// Gives the address back once no manager is there.
async fn follow(
    address: Address,
    params: &Value,
    printer: &Mutex<Printer>,
) -> Result<Address, Failure> {
    let stream = (socket::connect(&address.socket).await)
        .map_err(|error| Failure::new(format!("{address} cannot be reached: {error}.")))?;
    let Some(mut stream) = stream else {
        return Ok(address);
    };
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "subscribe", "params": params });
    let _ = stream.write_all(format!("{request}\n").as_bytes()).await;
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(Message {
            params: Some(event),
        }) = serde_json::from_str(&line)
        else {
            continue;
        };
        let printer = printer.lock().await;
        if printer.json {
            printer.show(&event, String::new).await?;
        } else if let Some(text) = parse_deep(event.get().as_bytes()).ok().and_then(describe) {
            print(&(safe_line(&text) + "\n")).await?;
        }
    }
    Ok(address)
}

fn describe(event: Event) -> Option<String> {
    let session = event.session;
    let what = match event.kind {
        EventKind::CellStart {
            run_id,
            language,
            summary,
            ..
        } => {
            let summary = summary.map_or_else(String::new, |it| format!(" summary={it:?}"));
            format!("start  run={run_id} session={session:?} language={language}{summary}")
        }
        EventKind::CellDetached { run_id, .. } => {
            format!("detach run={run_id} session={session:?}")
        }
        EventKind::Nudge { run_id, nudge, .. } => {
            let (seconds, doing) = (nudge.quiet_seconds, json!(nudge.activity));
            format!("nudge  run={run_id} session={session:?} quiet={seconds}s activity={doing}")
        }
        EventKind::CellEnd { cell, .. } => format!("end    {}", end_log::line(&cell)),
        EventKind::Network {
            host,
            port,
            allowed,
            ..
        } => {
            format!("net    session={session:?} host={host} port={port} allowed={allowed}")
        }
        _ => return None,
    };
    let seconds = event.timestamp / 1000;
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    Some(format!("{hour:02}:{minute:02}:{second:02}Z {what}"))
}
