//! Why source was refused, and where.

/// Why a cell cannot run.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SyntaxError {
    pub(crate) message: String,
    /// Counted from 1.
    pub(crate) line: usize,
    /// Counted from 1, in characters.
    pub(crate) column: usize,
}

/// A [`SyntaxError`] at a byte offset.
#[derive(Debug)]
pub(crate) struct Fault {
    message: String,
    offset: usize,
}

impl Fault {
    pub(crate) fn new(message: impl Into<String>, offset: usize) -> Self {
        Self {
            message: message.into(),
            offset,
        }
    }

    pub(crate) fn locate(self, code: &str) -> SyntaxError {
        // An early end of input is shown on the last line that has text.
        let before = &code[..code.floor_char_boundary(self.offset.min(code.trim_end().len()))];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        SyntaxError {
            message: self.message,
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
        }
    }
}
