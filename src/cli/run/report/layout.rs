//! Lays out lines for a terminal or a log. All text that passes through is made safe.

use cellkeep_manager::screen;

use crate::cli::run::stdout_writer::StdoutWriter;
use crate::console::colour::{DIM, PLAIN, Style, can_redraw, paint};
use crate::console::terminal::{safe, safe_line};

const ERASE_LINE: &str = "\r\x1b[2K";
const REDRAWN_BYTES: usize = 4096;

/// What the cursor's line holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Empty,
    Text,
    /// Text and then a carriage return, as a progress bar writes.
    Returned,
    Progress,
}

pub struct Layout {
    writer: StdoutWriter,
    line: Line,
    /// In a log, a line that is being redrawn is held until it ends.
    redrawn: String,
    is_terminal: bool,
}

impl Layout {
    pub fn new(writer: StdoutWriter) -> Self {
        Self {
            writer,
            line: Line::Empty,
            redrawn: String::new(),
            is_terminal: can_redraw(),
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// A line of our own.
    pub fn say(&mut self, pieces: &[(Style, &str)]) {
        let text = format!("{}{}\n", self.end_line(), self.paint_all(pieces));
        self.writer.write(text);
    }

    /// Indented prose, broken between words to fit a terminal.
    pub fn remark(&mut self, text: &str) {
        let size = rustix::termios::tcgetwinsize(std::io::stdout())
            .ok()
            .filter(|size| size.ws_col > 0);
        let columns = size.map_or(usize::MAX, |size| size.ws_col.into());
        let mut line = String::from(" ");
        for word in text.split_whitespace() {
            if line.len() > 1 && line.len() + 1 + word.len() > columns {
                self.say(&[(DIM, &line)]);
                line.truncate(1);
            }
            line.extend([" ", word]);
        }
        self.say(&[(DIM, &line)]);
    }

    /// A piece of a cell's output. A terminal gets a rule beside it; a pipe gets the bare lines.
    pub fn stream(&mut self, style: Style, text: &str) {
        let rule = if self.is_terminal {
            paint(DIM, "│ ")
        } else {
            String::new()
        };
        let mut shown = String::with_capacity(text.len());
        for mut piece in text.split_inclusive(['\n', '\r']) {
            let settled;
            if !self.is_terminal && (piece.ends_with('\r') || !self.redrawn.is_empty()) {
                self.redrawn += piece;
                if !piece.ends_with('\n') && self.redrawn.len() < REDRAWN_BYTES {
                    if piece.ends_with('\r') {
                        self.redrawn = screen(&self.redrawn) + "\r";
                    }
                    continue;
                }
                settled = screen(&std::mem::take(&mut self.redrawn));
                piece = &settled;
            }
            let body = piece.trim_end_matches(['\n', '\r']);
            let lead = match self.line {
                _ if piece == "\r" => None,
                Line::Empty => Some(""),
                Line::Progress => Some(ERASE_LINE),
                Line::Returned if !body.is_empty() => Some(ERASE_LINE),
                Line::Returned | Line::Text => None,
            };
            if let Some(lead) = lead {
                shown.extend([lead, &rule]);
                self.line = Line::Text;
            }
            shown.push_str(&paint(style, &safe(body)));
            if piece.ends_with('\n') {
                shown.push('\n');
                self.line = Line::Empty;
            } else if piece.ends_with('\r') && self.line == Line::Text {
                self.line = Line::Returned;
            }
        }
        self.writer.write(shown);
    }

    /// A cell's text, on lines of its own.
    pub fn quote(&mut self, style: Style, text: &str) {
        let ending = self.end_line();
        self.writer.write(ending.into());
        self.stream(style, &format!("{}\n", text.trim_end()));
    }

    /// A line that the next write replaces. With no pieces, it is erased.
    pub fn progress(&mut self, pieces: &[(Style, &str)]) {
        match self.line {
            Line::Progress if pieces.is_empty() => {
                self.line = Line::Empty;
                self.writer.write(ERASE_LINE.into());
            }
            Line::Empty | Line::Progress if !pieces.is_empty() => {
                self.line = Line::Progress;
                // Wrapping is off meanwhile, since only one row is erased.
                self.writer.write(format!(
                    "{ERASE_LINE}\x1b[?7l{}\x1b[?7h\r",
                    self.paint_all(pieces)
                ));
            }
            _ => {}
        }
    }

    fn end_line(&mut self) -> &'static str {
        if !self.redrawn.is_empty() {
            self.stream(PLAIN, "\n");
        }
        match std::mem::replace(&mut self.line, Line::Empty) {
            Line::Text | Line::Returned => "\n",
            // The terminal may have echoed ^C.
            Line::Empty | Line::Progress if self.is_terminal => ERASE_LINE,
            Line::Empty | Line::Progress => "",
        }
    }

    fn paint_all(&self, pieces: &[(Style, &str)]) -> String {
        pieces
            .iter()
            .map(|(style, text)| paint(*style, &safe_line(text)))
            .collect()
    }
}
