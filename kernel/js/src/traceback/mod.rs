//! Frames as text, with their source lines and without the prelude's own.

mod spinning_loop;

use std::fmt::Write;
use std::sync::Arc;

use crate::engine::{Frame, TOP_LEVEL};
use crate::host::{Host, Js};
use crate::prelude;

const SHOWN_FRAMES: usize = 30;
const SHOWN_COLUMNS: usize = 200;

fn source(host: &Host, file: &str) -> Option<Arc<str>> {
    let of_module = || host.handles.modules.source(host.session.as_ref()?, file);
    host.sources
        .get(file)
        .or_else(|| of_module().map(Arc::from))
}

/// The frames of an error's `stack` that have a position.
pub(crate) fn parse(stack: &str) -> impl Iterator<Item = Frame> {
    stack.lines().filter_map(|line| {
        let line = line.strip_prefix("    at ")?;
        let (function, place) = (line.strip_suffix(')'))
            .and_then(|line| line.split_once(" ("))
            .unwrap_or((TOP_LEVEL, line));
        let (place, column) = place.rsplit_once(':')?;
        let (file, line) = place.rsplit_once(':')?;
        Some(Frame {
            function: function.to_owned(),
            file: file.to_owned(),
            line: line.parse().ok()?,
            column: column.parse().ok()?,
        })
    })
}

/// Each frame begins with a line break, to follow a heading.
pub(crate) fn render(host: &Host, frames: impl IntoIterator<Item = Frame>) -> String {
    let frames: Vec<Frame> = (frames
        .into_iter()
        .filter(|it| !it.file.starts_with(prelude::SCHEME)))
    .collect();
    let runs: Vec<&[Frame]> = frames.chunk_by(Frame::eq).collect();
    let mut text = String::new();
    for (index, run) in runs.iter().enumerate() {
        // The outermost frame is the cell's own, and always worth showing.
        if index >= SHOWN_FRAMES && index + 1 < runs.len() {
            if index == SHOWN_FRAMES {
                text += "\n    ...";
            }
            continue;
        }
        let frame = &run[0];
        let place = format!("{}:{}:{}", frame.file, frame.line, frame.column);
        let _ = match frame.function.as_str() {
            TOP_LEVEL | "<anonymous>" | "" => write!(text, "\n    at {place}"),
            function => write!(text, "\n    at {function} ({place})"),
        };
        if let Some(line) = source(host, &frame.file).and_then(|code| excerpt(&code, frame)) {
            let _ = write!(text, "\n        {line}");
        }
        if run.len() > 1 {
            text += "\n    ... the same frame, repeated";
        }
    }
    text
}

/// The frame's line, or as much of a long one as lies around its column.
fn excerpt(code: &str, frame: &Frame) -> Option<String> {
    let line = code.lines().nth((frame.line as usize).checked_sub(1)?)?;
    if line.trim().chars().count() <= SHOWN_COLUMNS {
        return Some(line.trim().to_owned()).filter(|line| !line.is_empty());
    }
    let skipped = (frame.column as usize).saturating_sub(SHOWN_COLUMNS / 2);
    let part: String = line.chars().skip(skipped).take(SHOWN_COLUMNS).collect();
    Some(format!("{}{part}…", if skipped > 0 { "…" } else { "" }))
}

/// The calls under way, which stay readable after a trap.
pub(crate) fn running_frames(js: &mut Js<'_>) -> String {
    let frames: Vec<Frame> = js.heap().running_frames().collect();
    render(js.host(), frames)
}

/// The `await`s at which the cell's async functions stand, newest first.
pub(crate) fn waiting_frames(js: &mut Js<'_>) -> String {
    let Some(owner) = js.host().cell.as_ref().map(|cell| cell.owner) else {
        return String::new();
    };
    let mut frames: Vec<Frame> = js.heap().waiting_frames(owner).collect();
    frames.reverse();
    frames.sort_by_key(Frame::is_top_level);
    render(js.host(), frames)
}

pub(crate) fn running_stack(js: &mut Js<'_>, is_looping: bool) -> String {
    let mut frames: Vec<Frame> = js.heap().running_frames().collect();
    if is_looping
        && let Some(frame) = frames.first_mut()
        && let Some(code) = source(js.host(), &frame.file)
    {
        spinning_loop::move_into_loop(frame, &code);
    }
    let mut text = render(js.host(), frames);
    if text.is_empty() {
        text = waiting_frames(js);
    }
    format!("Running, innermost call first:{text}")
}

pub(crate) fn waiting_stack(js: &mut Js<'_>) -> String {
    let handles = &js.host().handles;
    let cause = match (handles.tool_calls.is_empty(), handles.requests.is_empty()) {
        (false, _) => "a host tool",
        (true, false) => "the network",
        (true, true) => "a timer",
    };
    format!("Waiting for {cause}{}", waiting_frames(js))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_gives_the_frames_that_have_a_position() {
        let stack =
            "Error: x\n    at map (native)\n    at f (/a (copy)/m.js:3:14)\n    at <cell c1>:1:2\n";
        let found: Vec<_> = parse(stack)
            .map(|frame| (frame.function, frame.file, frame.line, frame.column))
            .collect();
        let wanted = [
            ("f".to_owned(), "/a (copy)/m.js".to_owned(), 3, 14),
            (TOP_LEVEL.to_owned(), "<cell c1>".to_owned(), 1, 2),
        ];
        assert_eq!(found, wanted);
    }
}
