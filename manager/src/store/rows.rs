//! Rows that end in a checksum, since SQLite does not notice a changed value.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params_from_iter};
use serde_json::{Value, json};

use super::Failure;

/// Adds a row, in place of any that has its key.
pub(super) fn put(
    connection: &Connection,
    table: &str,
    fields: &[ValueRef],
) -> Result<(), Failure> {
    let sql = format!(
        "INSERT OR REPLACE INTO {table} VALUES ({}?)",
        "?, ".repeat(fields.len())
    );
    let row = fields.iter().copied().chain([checksum(fields)]);
    connection.execute(&sql, params_from_iter(row))?;
    Ok(())
}

pub(super) fn fields<'row>(row: &'row Row) -> Vec<ValueRef<'row>> {
    (0..).map_while(|index| row.get_ref(index).ok()).collect()
}

/// Whether a row is as [`put`] wrote it.
pub(super) fn is_intact(row: &[ValueRef]) -> bool {
    row.split_last()
        .is_some_and(|(stored, fields)| *stored == checksum(fields))
}

/// A row for a person to read, whatever is in it.
pub(super) fn describe(row: &[ValueRef]) -> Value {
    let describe = |field: &ValueRef| match *field {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => json!(number),
        ValueRef::Real(number) => json!(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => json!(String::from_utf8_lossy(bytes)),
    };
    row.iter().map(describe).collect()
}

fn checksum(fields: &[ValueRef]) -> ValueRef<'static> {
    let mut sum = crc32fast::Hasher::new();
    for field in fields {
        let (kind, bytes): (u8, &[u8]) = match *field {
            ValueRef::Integer(number) => (1, &number.to_le_bytes()),
            ValueRef::Text(text) => (2, text),
            _ => (0, &[]),
        };
        sum.update(&[kind]);
        sum.update(&(bytes.len() as u64).to_le_bytes());
        sum.update(bytes);
    }
    ValueRef::Integer(sum.finalize().into())
}
