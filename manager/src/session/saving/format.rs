//! A save file: a first line, the kernels' parts, an index, and a last line with a checksum.
//!
//! The manager reads no part. docs/saving.md describes the format, and fixtures/saves has a sample.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

const MAGIC: &str = "cellkeep save ";
pub(super) const FIRST_LINE: &str = "cellkeep save 1\n";
/// `\nend LENGTH CHECKSUM\n`: the index's length and the CRC-32 of all before, as 8 hex digits each.
const LAST_LINE_BYTES: u64 = 23;
const INDEX_BYTES: u64 = 32 << 20;
const MOST_PARTS: usize = 256;
const READ_BYTES: usize = 256 << 10;
/// A thread takes at least this much of a checksum's work.
const SHARE_BYTES: u64 = 64 << 20;
const MOST_THREADS: u64 = 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Index {
    pub saved_at_ms: u64,
    /// Whether the cells that made it ran in a sandbox.
    pub was_confined: bool,
    pub parts: Vec<Part>,
    /// The language, the name and the reason.
    pub skipped: Vec<(String, String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Part {
    pub language: String,
    pub offset: u64,
    pub length: u64,
}

/// What to append to a file that has its first line and its parts.
pub(super) fn ending(file: &File, index: &Index) -> io::Result<Vec<u8>> {
    let mut ending = serde_json::to_vec(index)?;
    if ending.len() as u64 > INDEX_BYTES {
        return Err(io::Error::other("it would name too many skipped variables"));
    }
    let mut sum = checksum(file, file.metadata()?.len())?;
    sum.update(&ending);
    ending.extend(format!("\nend {:08x} {:08x}\n", ending.len(), sum.finalize()).bytes());
    Ok(ending)
}

/// Checks the whole file. The error continues a sentence that starts with its path.
pub(super) fn read_index(file: &File) -> Result<Index, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let size = file.metadata().map_err(unreadable)?.len();
    let text = |offset: u64, length: u64| {
        let mut bytes = vec![0; length.min(size - offset) as usize];
        file.read_exact_at(&mut bytes, offset).map_err(unreadable)?;
        Ok::<_, String>(String::from_utf8_lossy(&bytes).into_owned())
    };
    check_first_line(&text(0, 64)?)?;

    let end = size.saturating_sub(LAST_LINE_BYTES);
    let (length, sum) = parse_last_line(&text(end, LAST_LINE_BYTES)?)
        .ok_or("is cut short, or has something added at its end. Copy it again, as binary data")?;
    let damaged = || "is damaged: its checksum does not match. Copy it again, or use another save";
    if checksum(file, end).map_err(unreadable)?.finalize() != sum {
        return Err(damaged().into());
    }
    let start = end.checked_sub(length).filter(|_| length <= INDEX_BYTES);
    let start = start.ok_or_else(damaged)?;
    let index: Index = serde_json::from_str(&text(start, length)?)
        .map_err(|error| format!("has an index that cannot be read: {error:.200}"))?;
    let fits = |part: &Part| part.offset.saturating_add(part.length) <= start;
    if index.parts.len() > MOST_PARTS || !index.parts.iter().all(fits) {
        return Err("has an index that does not fit its contents".into());
    }
    Ok(index)
}

fn check_first_line(start: &str) -> Result<(), String> {
    let version = (start.strip_prefix(MAGIC)).and_then(|rest| Some(rest.split_once('\n')?.0));
    Err(match version {
        _ if start.starts_with(FIRST_LINE) => return Ok(()),
        _ if start.is_empty() => "is empty, so it is not a cellkeep save".into(),
        _ if FIRST_LINE.starts_with(start) => "is cut short. Copy it again".into(),
        Some(version) if version.parse::<u32>().is_ok() => format!(
            "is a save of format {version}, and this release reads only format 1. Use a newer cellkeep"
        ),
        _ if start.contains(FIRST_LINE.trim_end()) => {
            "was changed as if it were text. Copy it again, as binary data".into()
        }
        _ => "is not a cellkeep save. Give a file that session.save wrote".into(),
    })
}

fn parse_last_line(line: &str) -> Option<(u64, u32)> {
    let fields = line.strip_prefix("\nend ")?.strip_suffix('\n')?;
    let (length, sum) = fields.split_once(' ')?;
    (u64::from_str_radix(length, 16).ok()).zip(u32::from_str_radix(sum, 16).ok())
}

/// Of the file's first `length` bytes.
fn checksum(file: &File, length: u64) -> io::Result<Hasher> {
    let share = length.div_ceil(MOST_THREADS).max(SHARE_BYTES);
    let of_share = |start: u64| {
        let (mut sum, mut buffer) = (Hasher::new(), vec![0; READ_BYTES]);
        let end = length.min(start + share);
        for offset in (start..end).step_by(READ_BYTES) {
            let piece = &mut buffer[..READ_BYTES.min((end - offset) as usize)];
            file.read_exact_at(piece, offset)?;
            sum.update(piece);
        }
        io::Result::Ok(sum)
    };
    std::thread::scope(|scope| {
        let starts = (share..length).step_by(share as usize);
        let spawn =
            |start| std::thread::Builder::new().spawn_scoped(scope, move || of_share(start));
        let others = starts.map(spawn).collect::<io::Result<Vec<_>>>()?;
        let mut sum = of_share(0)?;
        for other in others {
            sum.combine(&other.join().expect("reading does not panic")?);
        }
        Ok(sum)
    })
}
