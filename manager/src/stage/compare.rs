//! Compares what a path holds on the two sides.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use similar::TextDiff;

use super::reports::shown;
use super::tree::{Content, SET_ID};
use crate::limits::{DIFF_BYTES, DIFFED_FILE_BYTES};

const PIECE_BYTES: u64 = 256 * 1024;
/// After this, diffs are right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn are_equal(one: &Content, other: &Content) -> io::Result<bool> {
    Ok(match (one, other) {
        (Content::Nothing, Content::Nothing) => true,
        (Content::Folder(one), Content::Folder(other)) => {
            (one.st_mode ^ other.st_mode) & !SET_ID == 0
        }
        (Content::Link(one, _), Content::Link(other, _)) => one.as_os_str() == other.as_os_str(),
        (Content::File(one, found), Content::File(other, like)) => {
            (found.st_mode, found.st_size) == (like.st_mode, like.st_size)
                && have_equal_bytes(one, other)?
        }
        _ => false,
    })
}

fn have_equal_bytes(one: &File, other: &File) -> io::Result<bool> {
    loop {
        let piece = next_bytes(one, PIECE_BYTES)?;
        if piece != next_bytes(other, PIECE_BYTES)? {
            return Ok(false);
        } else if piece.is_empty() {
            return Ok(true);
        }
    }
}

fn next_bytes(file: &File, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most as usize);
    file.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

/// Writes the diffs of one list of changes.
pub(super) struct Differ {
    room: usize,
    deadline: Instant,
}

impl Differ {
    pub fn new() -> Self {
        Self {
            room: DIFF_BYTES,
            deadline: Instant::now() + PATIENCE,
        }
    }

    pub fn diff(&mut self, path: &str, old: &Content, new: &Content) -> String {
        if self.room == 0 {
            return format!(
                "No diff: those before it came to {} MiB.\n",
                DIFF_BYTES >> 20
            );
        }
        let mut diff = match (mode(old), mode(new)) {
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        let name = |side: &str, content: &Content| match content {
            Content::Nothing => "/dev/null".into(),
            _ => shown(&format!("{side}/{path}")),
        };
        diff += &match text(old).zip(text(new)) {
            Some((before, after)) => (TextDiff::configure().deadline(self.deadline))
                .diff_lines(&before, &after)
                .unified_diff()
                .header(&name("a", old), &name("b", new))
                .to_string(),
            None => format!(
                "No diff: it is not text, or over {} MiB.\n",
                DIFFED_FILE_BYTES >> 20
            ),
        };
        self.room = self.room.saturating_sub(diff.len());
        diff
    }
}

fn mode(content: &Content) -> Option<u32> {
    match content {
        Content::Nothing => None,
        Content::Folder(found) | Content::File(_, found) | Content::Link(_, found) => {
            Some(found.st_mode)
        }
    }
}

fn text(content: &Content) -> Option<String> {
    match content {
        Content::Nothing | Content::Folder(_) => Some(String::new()),
        Content::Link(target, _) => Some(format!("link to {target:?}\n")),
        Content::File(_, found) if found.st_size as u64 > DIFFED_FILE_BYTES => None,
        Content::File(file, found) => {
            let bytes = next_bytes(file, found.st_size as u64).ok()?;
            String::from_utf8(bytes)
                .ok()
                .filter(|it| !it.contains('\0'))
        }
    }
}
