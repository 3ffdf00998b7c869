//! Runs a cell in the daemon, and prints its output while the answer is awaited.

use std::time::{Duration, SystemTime};

use cellkeep::Cell;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::transcript::Transcript;
use crate::daemon::client::Client;
use crate::daemon::connection::{CallError, Connection};

/// A cell that ends sooner costs no request beside its `run`.
const POLL: Duration = Duration::from_millis(50);
/// Both of a session's queues fit in a list of this length.
const LISTED: usize = 140;
const RUN: u64 = 1;
const LIST: u64 = 2;

#[derive(Deserialize)]
struct Listed {
    cells: Vec<Cell>,
}

pub async fn run(
    daemon: &mut Client,
    params: &Value,
    transcript: &mut Transcript,
) -> Result<Cell, CallError> {
    let reader = Client::at(daemon.address.clone());
    let connection = daemon.connection().await?;
    let sent_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    connection.send(RUN, "run", params).await?;
    if let Ok(answer) = timeout(POLL, connection.receive()).await {
        return answer?.result();
    }
    // Only the answer names the run. But requests take effect in order, so this list has the cell.
    let query = json!({ "session": params["session"], "limit": LISTED });
    // If the daemon has gone, its answer to the run may still be there to read.
    let _ = connection.send(LIST, "list", &query).await;
    let first = connection.receive().await?;
    if first.id != Some(LIST) {
        // The list's answer must not be taken for that of a later request.
        daemon.disconnect();
        return first.result();
    }
    let mut cells = first.result().map_or(Vec::new(), |it: Listed| it.cells);
    cells.retain(|cell| {
        u128::from(cell.started_at_ms) >= sent_at.as_millis()
            && json!(cell.language) == params["language"]
    });
    match &cells[..] {
        [ours] => follow(connection, reader, &ours.run_id, transcript).await,
        // Cells that came at the same moment cannot be told apart, so the output has to wait.
        _ => connection.receive().await?.result(),
    }
}

async fn follow(
    connection: &mut Connection,
    mut reader: Client,
    run_id: &str,
    transcript: &mut Transcript,
) -> Result<Cell, CallError> {
    // If a page cannot be had, the answer says best what became of the cell or the daemon.
    while let Ok(page) = transcript.next_page(&mut reader, run_id).await {
        let pause = match transcript.take(page).await {
            Ok(true) => Duration::ZERO,
            Ok(false) => POLL,
            Err(failure) => {
                // Leaving now would detach the cell, and `eval | head` would leave its kernel busy.
                let _ = connection.receive().await;
                return Err(failure.into());
            }
        };
        if let Ok(answer) = timeout(pause, connection.receive()).await {
            return answer?.result();
        }
    }
    connection.receive().await?.result()
}
