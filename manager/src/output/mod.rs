//! A cell's output: its head and tail in memory, and all of it on disk once it outgrows them.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Truncated;

mod spill;
#[cfg(test)]
mod tests;
mod write_behind;

use spill::Spill;
pub(crate) use spill::Spills;

/// A notice quotes this much of the end, however small `tailBytes` is.
pub(crate) const NOTICE_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Bounds {
    pub head_bytes: usize,
    pub tail_bytes: usize,
    pub max_columns: usize,
    pub spill_bytes: u64,
}

/// A piece of a cell's unclipped output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OutputPage {
    /// Whole characters, or a line that says which bytes were not kept.
    pub text: String,
    /// Where the next page starts; `total_bytes` at the end.
    pub next_offset: u64,
    /// Bytes of output so far.
    pub total_bytes: u64,
}

/// The part of an [`Output`] that lives in memory, and that the store keeps.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HeadAndTail {
    bounds: Bounds,
    /// Empty while `tail` still holds everything.
    head: String,
    tail: String,
    total_bytes: u64,
    newlines: u64,
}

pub(crate) struct Output {
    kept: HeadAndTail,
    /// The start of a character that the next write may finish.
    unfinished: Vec<u8>,
    spill: Spill,
}

impl Output {
    pub fn new(bounds: Bounds, spills: &Arc<Spills>, run_id: &str) -> Self {
        let kept = HeadAndTail {
            bounds,
            head: String::new(),
            tail: String::new(),
            total_bytes: 0,
            newlines: 0,
        };
        Self {
            kept,
            unfinished: Vec::new(),
            spill: Spill::new(spills, run_id, bounds.spill_bytes),
        }
    }

    pub fn restore(kept: HeadAndTail, spills: &Arc<Spills>, run_id: &str) -> Self {
        // A spill that began after the cell was last stored holds nothing that it could show.
        let spill = match kept.overflows() {
            true => Spill::adopt(spills, run_id, kept.total_bytes),
            false => Spill::new(spills, run_id, 0),
        };
        Self {
            kept,
            unfinished: Vec::new(),
            spill,
        }
    }

    pub fn save(&mut self) -> HeadAndTail {
        self.spill.flush();
        self.kept.clone()
    }

    /// Appends bytes, and shows `added` the text that they made, with its offset.
    pub fn write(&mut self, bytes: &[u8], added: impl FnOnce(u64, &str)) {
        let mut bytes = Cow::Borrowed(bytes);
        if !self.unfinished.is_empty() {
            bytes = Cow::Owned([std::mem::take(&mut self.unfinished).as_slice(), &bytes].concat());
        }
        let (whole, unfinished) = bytes.split_at(bytes.len() - unfinished_suffix(&bytes));
        self.unfinished.extend(unfinished);
        self.push(&String::from_utf8_lossy(whole), added);
    }

    /// Ends the output. [`spilled`](Self::spilled) then gives the descriptor back.
    pub fn finish(&mut self, added: impl FnOnce(u64, &str)) {
        if !std::mem::take(&mut self.unfinished).is_empty() {
            self.push("\u{FFFD}", added);
        }
        self.kept.tail.shrink_to_fit();
    }

    /// Closes the spill file, if there is one. The future resolves once the file is whole.
    pub fn spilled(&self) -> Option<impl Future<Output = ()> + use<>> {
        self.spill.close()
    }

    /// The `output` and `truncated` fields of a cell.
    pub fn clipped(&mut self) -> (String, Option<Truncated>) {
        self.spill.flush();
        let kept = &self.kept;
        let mut text = String::new();
        if !kept.overflows() {
            let whole = push_clipped(&mut text, &kept.tail, kept.bounds.max_columns);
            return (text, (!whole).then(|| kept.truncated(None)));
        }
        let tail = last_bytes(&kept.tail, kept.bounds.tail_bytes);
        let omitted = kept.total_bytes - (kept.head.len() + tail.len()) as u64;
        push_clipped(&mut text, &kept.head, kept.bounds.max_columns);
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &match self.spill.shortfall() {
            None => format!("[... {omitted} bytes omitted; read them with output ...]\n"),
            Some(why) => format!("[... {omitted} bytes omitted; {why} ...]\n"),
        };
        push_clipped(&mut text, tail, kept.bounds.max_columns);
        (text, Some(kept.truncated(Some(&self.spill))))
    }

    pub fn is_behind(&self) -> bool {
        self.spill.is_behind()
    }

    pub fn kept(&self) -> &HeadAndTail {
        &self.kept
    }

    /// Up to `limit` bytes from `offset`, in whole characters, and at least one if any is left.
    pub fn page(&mut self, offset: u64, limit: usize) -> OutputPage {
        self.spill.flush();
        let kept = &self.kept;
        let total_bytes = kept.total_bytes;
        let offset = offset.min(total_bytes);
        let tail_start = total_bytes - kept.tail.len() as u64;
        // Room to skip the rest of one character and to finish another.
        let wanted = limit.saturating_add(7);
        let from =
            |text: &'_ str, start: u64| text.bytes().skip(start as usize).take(wanted).collect();
        let bytes: Vec<u8> = if offset >= tail_start {
            from(&kept.tail, offset - tail_start)
        } else if let Some(bytes) = self.spill.read(offset, wanted) {
            bytes
        } else if offset < kept.head.len() as u64 {
            from(&kept.head, offset)
        } else {
            let why = self
                .spill
                .shortfall()
                .unwrap_or_else(|| "the spill file is gone".into());
            let text = format!("\n[... {} bytes omitted; {why} ...]\n", tail_start - offset);
            return OutputPage {
                text,
                next_offset: tail_start,
                total_bytes,
            };
        };
        let skipped = bytes
            .iter()
            .take(3)
            .take_while(|byte| is_continuation(**byte))
            .count();
        let text = bytes[skipped..]
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid());
        let end = text
            .floor_char_boundary(limit)
            .max(text.ceil_char_boundary(1));
        // A damaged spill file must not hold a reader in one place.
        let taken = (skipped + end).max(bytes.len().min(1));
        OutputPage {
            text: text[..end].to_owned(),
            next_offset: offset + taken as u64,
            total_bytes,
        }
    }

    fn push(&mut self, text: &str, added: impl FnOnce(u64, &str)) {
        if text.is_empty() {
            return;
        }
        let kept = &mut self.kept;
        added(kept.total_bytes, text);
        let overflowed = kept.overflows();
        kept.total_bytes += text.len() as u64;
        kept.newlines += memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64;
        kept.tail.push_str(text);
        if overflowed {
            self.spill.append(text);
        } else if kept.overflows() {
            kept.head =
                kept.tail[..kept.tail.floor_char_boundary(kept.bounds.head_bytes)].to_owned();
            self.spill.append(&kept.tail);
        } else {
            return;
        }
        // Trimming only at twice the size keeps the cost of a write constant.
        let needed = kept.bounds.tail_bytes.max(NOTICE_BYTES);
        if kept.tail.len() > 2 * needed {
            kept.tail = last_bytes(&kept.tail, needed).to_owned();
        }
    }
}

impl HeadAndTail {
    pub fn ending(&self) -> &str {
        last_bytes(&self.tail, NOTICE_BYTES)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    fn overflows(&self) -> bool {
        self.total_bytes > (self.bounds.head_bytes + self.bounds.tail_bytes) as u64
    }

    fn truncated(&self, spill: Option<&Spill>) -> Truncated {
        Truncated {
            total_bytes: self.total_bytes,
            total_lines: self.newlines + u64::from(!self.tail.ends_with('\n')),
            dropped_bytes: spill
                .map(|spill| self.total_bytes - spill.len())
                .filter(|bytes| *bytes > 0),
            path: spill.and_then(Spill::path),
        }
    }
}

fn last_bytes(text: &str, most: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(most))..]
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// How many bytes at the end begin a character without finishing it.
fn unfinished_suffix(bytes: &[u8]) -> usize {
    let end = &bytes[bytes.len().saturating_sub(3)..];
    let Some(start) = end.iter().rposition(|byte| !is_continuation(*byte)) else {
        return 0;
    };
    match str::from_utf8(&end[start..]) {
        Err(error) if error.error_len().is_none() => end.len() - start,
        _ => 0,
    }
}

/// Appends `text` with each line cut to `columns` characters, and says whether all of it fitted.
/// A carriage return ends a line too, so that a progress bar shows its latest state.
fn push_clipped(shown: &mut String, text: &str, columns: usize) -> bool {
    let mut whole = true;
    for line in text.split_inclusive(['\n', '\r']) {
        let body = line.trim_end_matches(['\n', '\r']);
        let long = columns > 0 && body.len() > columns;
        match long.then(|| body.char_indices().nth(columns)).flatten() {
            Some((cut, _)) => {
                shown.extend([&body[..cut], "…", &line[body.len()..]]);
                whole = false;
            }
            None => shown.push_str(line),
        }
    }
    whole
}
