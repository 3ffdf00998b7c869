//! The store's file format.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::batch::{Batch, SessionChange};
use super::records::StoredSettings;
use super::{Failure, Progress, SavedCell, rows};
use crate::limits::REMEMBERED_CELLS;
use crate::{Error, Result, Settings, parse_deep, wording};

const FORMAT: i64 = 2;
const TABLES: [&str; 4] = ["cells", "progress", "sessions", "counters"];
/// Larger displays leave the store when their notice is acknowledged.
const ACKNOWLEDGED_DISPLAY_BYTES: usize = 64 * 1024;
/// "ckdb", in SQLite's header.
const APPLICATION_ID: i64 = 0x636B_6462;

pub(super) struct Database {
    connection: Connection,
    stored: Counters,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub(super) struct Counters {
    pub last_seq: u64,
    pub generation_ceiling: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    /// In order of `seq`, then of writing; each with whether its notice is acknowledged.
    pub cells: Vec<(SavedCell, bool)>,
    pub progress: HashMap<String, Progress>,
    /// `None` where the settings are lost.
    pub sessions: Vec<(String, Option<Settings>)>,
    /// `None` if the store is new, or their row is damaged.
    pub counters: Option<Counters>,
    /// What could not be read, each with its `why`.
    pub losses: Vec<Value>,
    /// Whether the store is new, of an earlier format, or damaged.
    pub must_start_over: bool,
}

impl Database {
    /// Reads all of the store and writes nothing, so a refused one stays untouched.
    pub fn open(path: &Path) -> Result<(Self, Contents)> {
        let refused = |cause: Failure| {
            let code = cause
                .downcast_ref()
                .and_then(rusqlite::Error::sqlite_error_code);
            let remedy = match code {
                Some(ErrorCode::DatabaseBusy) => "start again once the other program lets go of it",
                _ => "move it away to start with an empty one",
            };
            Error::unavailable(format!(
                "Cannot use the store {path:?}: {cause}. It was left untouched; {remedy}."
            ))
        };
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path);
        drop(file.map_err(|error| refused(error.into()))?);
        let connection = Connection::open(path).map_err(|error| refused(error.into()))?;
        let contents = read(&connection).map_err(refused)?;
        let stored = contents.counters.unwrap_or_default();
        Ok((Self { connection, stored }, contents))
    }

    /// From now on another program's lock, such as a backup's, delays a write and never fails it.
    pub fn wait_out_locks(&self) {
        let _ = (self.connection).busy_timeout(Duration::from_millis(i32::MAX as u64));
    }

    /// Commits all of the batch or none.
    pub fn write(&mut self, batch: &Batch) -> Result<(), Failure> {
        if batch.len() == 0 {
            return Ok(());
        }
        // SQLite does not wait for a lock on behalf of a transaction that has already read.
        let writing = TransactionBehavior::Immediate;
        let transaction = self.connection.transaction_with_behavior(writing)?;
        if batch.starts_over {
            start_over(&transaction)?;
        }
        apply(&transaction, batch)?;
        let counters = Counters {
            last_seq: self.stored.last_seq.max(batch.last_seq),
            generation_ceiling: (batch.generation_ceiling)
                .unwrap_or(self.stored.generation_ceiling),
        };
        if batch.starts_over || counters != self.stored {
            transaction.execute("DELETE FROM counters", [])?;
            let row = [
                integer(counters.last_seq)?,
                integer(counters.generation_ceiling)?,
            ];
            rows::put(&transaction, "counters", &row)?;
        }
        transaction.commit()?;
        self.stored = counters;
        Ok(())
    }
}

fn read(connection: &Connection) -> Result<Contents, Failure> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let text = |sql| connection.query_row(sql, [], |row| row.get::<_, String>(0));
    let application = number("PRAGMA application_id")?;
    let format = number("PRAGMA user_version")?;
    let mut contents = Contents {
        must_start_over: format != FORMAT,
        ..Contents::default()
    };
    if (application, format) == (0, 0) && number("SELECT count(*) FROM sqlite_schema")? == 0 {
        return Ok(contents);
    } else if format > FORMAT {
        let newer = "a newer cellkeep wrote it, so upgrade to use it";
        return Err(format!(
            "it has format {format} and this release reads up to {FORMAT}: {newer}"
        )
        .into());
    } else if application != APPLICATION_ID || format < 1 {
        return Err("it is not a cellkeep store".into());
    }
    let check = text("PRAGMA quick_check(1)")?;
    if check != "ok" {
        return Err(format!("it is damaged ({})", wording::one_line(&check, 200)).into());
    }
    for table in TABLES {
        if (format, table) == (1, "progress") {
            continue;
        }
        let mut all = connection.prepare(&format!("SELECT * FROM {table} ORDER BY rowid"))?;
        let mut all = all.query([])?;
        while let Some(row) = all.next()? {
            let row = rows::fields(row);
            let taken = if format == 1 || rows::is_intact(&row) {
                contents.take(table, &row)
            } else {
                Err("its checksum is wrong".into())
            };
            if let Err(why) = taken {
                contents.set_aside(table, &row, &why);
            }
        }
    }
    // Only this check compares the indexes with their tables, and starting over makes them anew.
    let check = text("PRAGMA integrity_check(1)")?;
    if check != "ok" && contents.losses.is_empty() {
        let why = format!("the store was damaged ({check}), so a row may be missing");
        contents.losses.push(json!({ "why": why }));
    }
    contents.must_start_over |= !contents.losses.is_empty();
    let cells = &mut contents.cells;
    cells.sort_by_key(|(saved, _)| saved.cell.notice_seq.unwrap_or(u64::MAX));
    Ok(contents)
}

impl Contents {
    fn take(&mut self, table: &str, row: &[ValueRef]) -> Result<(), Failure> {
        match (table, row) {
            ("cells", [_, _, acknowledged, record, ..]) => self
                .cells
                .push((parse_deep(record.as_bytes()?)?, acknowledged.as_i64()? != 0)),
            ("progress", [run_id, record, ..]) => {
                let progress = serde_json::from_slice(record.as_bytes()?)?;
                self.progress.insert(run_id.as_str()?.into(), progress);
            }
            ("sessions", [name, settings, ..]) => {
                let stored: Option<StoredSettings> = serde_json::from_slice(settings.as_bytes()?)?;
                let settings = stored.map(StoredSettings::read).transpose()?;
                self.sessions.push((name.as_str()?.into(), settings));
            }
            ("counters", [last_seq, generation_ceiling, ..]) => {
                self.counters = Some(Counters {
                    last_seq: last_seq.as_i64()?.try_into()?,
                    generation_ceiling: generation_ceiling.as_i64()?.try_into()?,
                });
            }
            _ => return Err("it has too few columns".into()),
        }
        Ok(())
    }

    fn set_aside(&mut self, table: &str, row: &[ValueRef], why: &Failure) {
        let why = format!("a row of `{table}` was set aside, as it cannot be read: {why}");
        self.losses
            .push(json!({ "why": why, "row": rows::describe(row) }));
        // Without a trace, the session would open again with the defaults, perhaps less confined.
        if let ("sessions", Some(Ok(name))) = (table, row.first().map(ValueRef::as_str)) {
            self.sessions.push((name.into(), None));
        }
    }
}

fn start_over(connection: &Connection) -> rusqlite::Result<()> {
    for table in TABLES {
        connection.execute(&format!("DROP TABLE IF EXISTS {table}"), [])?;
    }
    connection.execute_batch(&format!(
        "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {}",
        include_str!("schema.sql")
    ))
}

fn apply(connection: &Connection, batch: &Batch) -> Result<(), Failure> {
    for (run_id, saved) in &batch.cells {
        let seq = saved.cell.notice_seq.map_or(Ok(ValueRef::Null), integer)?;
        let record = serde_json::to_string(saved)?;
        let row = [text(run_id), seq, ValueRef::Integer(0), text(&record)];
        rows::put(connection, "cells", &row)?;
        connection.execute("DELETE FROM progress WHERE run_id = ?1", [run_id])?;
    }
    for (run_id, progress) in &batch.progress {
        let record = serde_json::to_string(progress)?;
        rows::put(connection, "progress", &[text(run_id), text(&record)])?;
    }
    for seq in &batch.acknowledged {
        acknowledge(connection, *seq)?;
    }
    if !batch.acknowledged.is_empty() {
        connection.execute(
            "DELETE FROM cells WHERE acknowledged = 1 AND seq <=
             (SELECT seq FROM cells WHERE acknowledged = 1 ORDER BY seq DESC LIMIT 1 OFFSET ?1)",
            [REMEMBERED_CELLS as i64],
        )?;
    }
    for (name, change) in &batch.sessions {
        if let SessionChange::Keep(settings) = change {
            // Settings that have no JSON count as lost, and do not hold up the other writes.
            let stored = settings.as_deref().and_then(StoredSettings::new);
            let settings = serde_json::to_string(&stored)?;
            rows::put(connection, "sessions", &[text(name), text(&settings)])?;
        } else {
            connection.execute("DELETE FROM sessions WHERE name = ?1", [name])?;
        }
    }
    Ok(())
}

fn acknowledge(connection: &Connection, seq: u64) -> Result<(), Failure> {
    let mut found = connection.prepare("SELECT * FROM cells WHERE seq = ?1")?;
    let mut rows = found.query([i64::try_from(seq)?])?;
    let row = rows.next()?.map(rows::fields).unwrap_or_default();
    // A damaged row gets no new checksum, so the next start sets it aside.
    let (true, [run_id, _, _, record, _]) = (rows::is_intact(&row), &row[..]) else {
        return Ok(());
    };
    let run_id = run_id.as_str()?.to_owned();
    let record = without_large_displays(record.as_str()?)?;
    drop(rows);
    let row = [text(&run_id), integer(seq)?, integer(1)?, text(&record)];
    rows::put(connection, "cells", &row)
}

/// It works on the text, since parsed displays take many times the room.
fn without_large_displays(record: &str) -> serde_json::Result<String> {
    type Fields<'a> = IndexMap<&'a str, &'a RawValue>;
    let mut saved: Fields = serde_json::from_str(record)?;
    let mut cell: Fields = serde_json::from_str(saved["cell"].get())?;
    if (cell.get("displays")).is_none_or(|it| it.get().len() <= ACKNOWLEDGED_DISPLAY_BYTES) {
        return Ok(record.to_owned());
    }
    let forgotten = to_raw_value(&wording::forgotten_displays())?;
    cell.insert("displays", &forgotten);
    let cell = to_raw_value(&cell)?;
    saved.insert("cell", &cell);
    serde_json::to_string(&saved)
}

fn text(text: &str) -> ValueRef<'_> {
    text.into()
}

fn integer(number: u64) -> Result<ValueRef<'static>, Failure> {
    Ok(ValueRef::Integer(number.try_into()?))
}
