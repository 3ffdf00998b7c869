//! `ps`, `peek`, `wait`, `stop` and `send`.

use std::io::IsTerminal;

use cellkeep::Cell;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::cell_text;
use super::managers::{Listed, Managers, Scope};
use super::table;
use super::transcript::Transcript;
pub use crate::config::duration::seconds;
use crate::console::{Failure, Printer, lines, remark, until_interrupted};
use crate::daemon::client::Client;
use crate::daemon::connection::CallError;

const SENT_LINE_BYTES: u64 = 1024 * 1024;

#[derive(clap::Args)]
pub struct Target {
    /// The cell's run id, as `ps` shows it
    #[arg(value_name = "RUN")]
    pub id: String,
    #[command(flatten)]
    pub printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

impl Target {
    pub async fn find(&self) -> Result<(Client, Cell), Failure> {
        self.scope.managers()?.find(&self.id).await
    }
}

pub fn left_running(cell: &Cell) -> String {
    format!(
        "Cell {0} was not stopped. Use `cellkeep stop {0}` for that.",
        cell.run_id
    )
}

#[derive(clap::Args)]
pub struct Ps {
    /// Also the cells that have ended
    #[arg(short, long)]
    all: bool,
    /// Print only the run ids, one a line
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

pub async fn ps(args: Ps) -> Result<u8, Failure> {
    let settled = if args.all { u32::MAX as usize } else { 0 };
    let listing = args.scope.managers()?.list(settled).await;
    let run_id = |listed: &Listed| lines(&listed.cell.run_id);
    let text = || match args.quiet {
        true => listing.cells.iter().map(run_id).collect(),
        false => table::text(&listing.cells),
    };
    args.printer.show(&listing, text).await?;
    remark(&listing.unreachable.join("\n")).await;
    Ok(u8::from(!listing.unreachable.is_empty()))
}

#[derive(clap::Args)]
pub struct Peek {
    /// Also show where the cell's code is now, without disturbing it
    #[arg(long)]
    stack: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn peek(Peek { stack, target }: Peek) -> Result<u8, Failure> {
    let (mut client, mut cell) = target.find().await?;
    if stack && !cell.is_settled() {
        cell = client
            .ask("peek", json!({ "cellId": cell.run_id, "stack": true }))
            .await?;
    }
    let text = || {
        let mut text = cell_text::details(&cell);
        if cell.truncated.is_some() {
            text += &cell_text::clipped(&cell);
        }
        if stack && cell.stack.is_none() && !cell.is_settled() {
            text += "Its kernel gave no stack.\n";
        }
        text + &cell_text::standing(&cell)
    };
    target.printer.show(&cell, text).await?;
    Ok(0)
}

#[derive(clap::Args)]
pub struct Wait {
    /// Give up after this long, and exit 3
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Option<f64>,
    /// Acknowledge the cell's notice, if it has ended
    #[arg(long)]
    ack: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn wait(
    Wait {
        timeout,
        ack,
        target,
    }: Wait,
) -> Result<u8, Failure> {
    let (mut client, cell) = target.find().await?;
    // A program that reads the output needs all of it.
    let transcript = (!std::io::stdout().is_terminal()).then(Transcript::default);
    if cell.is_settled() && !ack {
        return target.printer.result(&mut client, cell, transcript).await;
    }
    until_interrupted(&left_running(&cell), async {
        let params = json!({ "cellId": cell.run_id, "timeout": timeout, "ack": ack });
        let cell = client.wait("wait", params, timeout).await?;
        target.printer.result(&mut client, cell, transcript).await
    })
    .await
}

#[derive(clap::Args)]
pub struct Stop {
    /// The run ids of the cells, as `ps` shows them
    #[arg(
        value_name = "RUN",
        required_unless_present = "all",
        conflicts_with = "all"
    )]
    ids: Vec<String>,
    /// Every live cell
    #[arg(short, long)]
    all: bool,
    /// Why, for the cell's notice
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Acknowledge the notices of the stopped cells
    #[arg(long)]
    ack: bool,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    scope: Scope,
}

pub async fn stop(args: Stop) -> Result<u8, Failure> {
    let managers = args.scope.managers()?;
    let how = &json!({ "reason": args.reason, "ack": args.ack });
    let outcomes = if args.all {
        stop_all(&managers, how).await
    } else {
        join_all(args.ids.iter().map(async |id| {
            let (client, cell) = managers.find(id).await?;
            Ok(stop_with(client, &cell, how).await?)
        }))
        .await
    };
    let (mut cells, mut failures) = (Vec::new(), Vec::<Failure>::new());
    for outcome in outcomes {
        match outcome {
            Ok(cell) => cells.push(cell),
            Err(failure) => failures.push(failure),
        }
    }
    let text = || match cells.is_empty() && failures.is_empty() {
        true => "No cell is running.\n".to_owned(),
        false => cells.iter().map(cell_text::standing).collect(),
    };
    match (args.ids.len(), cells.first()) {
        (1, Some(cell)) => args.printer.show(cell, text).await?,
        (1, None) => return Err(failures.remove(0)),
        _ => {
            let mut result = json!({ "cells": cells });
            if !failures.is_empty() {
                result["errors"] = json!(failures);
            }
            args.printer.show(&result, text).await?;
        }
    }
    Ok(failures.into_iter().map(Failure::report).max().unwrap_or(0))
}

pub async fn stop_one(
    client: Client,
    cell: &Cell,
    reason: Option<&str>,
) -> Result<Cell, CallError> {
    stop_with(client, cell, &json!({ "reason": reason })).await
}

async fn stop_with(mut client: Client, cell: &Cell, how: &Value) -> Result<Cell, CallError> {
    let mut params = how.clone();
    params["cellId"] = json!(cell.run_id);
    client.call("stop", params).await
}

/// Each manager's cells are stopped as soon as it answers, whatever the others do.
async fn stop_all(managers: &Managers, how: &Value) -> Vec<Result<Cell, Failure>> {
    let stop = async |Listed { cell, address, .. }: &Listed| {
        match stop_with(Client::at(address.clone()), cell, how).await {
            // It has ended in another way since it was listed.
            Err(CallError::Absent | CallError::Refused(_)) => None,
            outcome => Some(outcome.map_err(Failure::from)),
        }
    };
    let stop_those_of = async |client| {
        let listing = managers.list_one(client, 0).await;
        // The queued ones go first, or each would get its turn as the one ahead stops.
        let (queued, running): (Vec<_>, _) = listing.cells.iter().partition(|it| it.cell.queued);
        let mut stopped = join_all(queued.into_iter().map(stop)).await;
        stopped.extend(join_all(running.into_iter().map(stop)).await);
        let missed = listing
            .unreachable
            .into_iter()
            .map(|why| Err(Failure::new(why)));
        stopped
            .into_iter()
            .flatten()
            .chain(missed)
            .collect::<Vec<_>>()
    };
    let clients = managers.running().await;
    join_all(clients.into_iter().map(stop_those_of))
        .await
        .into_iter()
        .flatten()
        .collect()
}

#[derive(clap::Args)]
pub struct Send {
    #[command(flatten)]
    target: Target,
    /// One line; `-` forwards standard input
    #[arg(required_unless_present = "eof", allow_negative_numbers = true)]
    text: Option<String>,
    /// Add no line feed to TEXT
    #[arg(short, long)]
    no_newline: bool,
    /// Then end the cell's input
    #[arg(long)]
    eof: bool,
}

/// The manager calls this invalid, but a cell that ends first is no fault in the caller's usage.
fn refuse_if_ended(cell: &Cell) -> Result<(), Failure> {
    if !cell.state.is_terminal() {
        return Ok(());
    }
    let id = &cell.run_id;
    Err(Failure::new(format!(
        "Cell {id} has ended, so it takes no more input."
    )))
}

pub async fn send(args: Send) -> Result<u8, Failure> {
    let (mut client, cell) = args.target.find().await?;
    refuse_if_ended(&cell)?;
    let mut feed = async |text: &str, eof: bool| {
        let params = json!({ "cellId": cell.run_id, "text": text, "eof": eof });
        let sent = client
            .connection()
            .await?
            .call::<Value>("send", &params)
            .await;
        if let Err(CallError::Refused(_)) = sent {
            refuse_if_ended(&client.ask("peek", json!({ "cellId": cell.run_id })).await?)?;
        }
        sent
    };
    match args.text.as_deref() {
        Some("-") => {
            let (mut input, mut line) = (BufReader::new(tokio::io::stdin()), String::new());
            let unreadable =
                |error| Failure::usage(format!("Cannot read standard input: {error}."));
            while (&mut input)
                .take(SENT_LINE_BYTES)
                .read_line(&mut line)
                .await
                .map_err(unreadable)?
                > 0
            {
                feed(&std::mem::take(&mut line), false).await?;
            }
            if args.eof {
                feed("", true).await?;
            }
        }
        Some(text) if !args.no_newline && !text.ends_with('\n') => {
            feed(&format!("{text}\n"), args.eof).await?;
        }
        text => _ = feed(text.unwrap_or_default(), args.eof).await?,
    }
    args.target.printer.show(&json!({}), String::new).await?;
    Ok(0)
}
