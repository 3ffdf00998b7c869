//! Colours on standard output, where the user wants them.

use std::io::{IsTerminal, stdout};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;
pub use anstyle::Style;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.bold();
pub const DIM: Style = PLAIN.dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Only on a terminal, and there as for `--help`, which honours `NO_COLOR` and `CLICOLOR`.
pub fn wants_colour() -> bool {
    static WANTS: LazyLock<bool> =
        LazyLock::new(|| can_redraw() && AutoStream::choice(&stdout()) != ColorChoice::Never);
    *WANTS
}

/// Whether standard output is a terminal that understands escape codes.
pub fn can_redraw() -> bool {
    stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub fn paint(style: Style, text: &str) -> String {
    if wants_colour() && !text.is_empty() {
        format!("{style}{text}{style:#}")
    } else {
        text.into()
    }
}
