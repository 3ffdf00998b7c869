//! What a terminal would be left showing of some output.

use vte::{Params, Parser, Perform};

/// The farthest that the cursor goes past the end of a line, so that little text cannot make much.
const COLUMNS: usize = 200;

/// `text` without its escape codes, and without what later text has overwritten.
pub fn screen(text: &str) -> String {
    if !text.contains(['\r', '\x08', '\x1b']) {
        return text.into();
    }
    let mut screen = Screen {
        lines: vec![Vec::new()],
        row: 0,
        column: 0,
    };
    for line in text.split('\n') {
        // A code that is never finished swallows no more than its line.
        Parser::new().advance(&mut screen, line.as_bytes());
        screen.next_line();
    }
    // The last step down was ours, and a progress bar may have wiped the lines beneath its own.
    while screen.lines.len() > screen.row && screen.lines.last().is_some_and(|it| is_blank(it)) {
        screen.lines.pop();
    }
    let lines = screen.lines.iter().map(|line| line.iter().collect());
    lines.collect::<Vec<String>>().join("\n")
}

fn is_blank(line: &[char]) -> bool {
    line.iter().all(|character| *character == ' ')
}

struct Screen {
    lines: Vec<Vec<char>>,
    row: usize,
    column: usize,
}

impl Screen {
    fn next_line(&mut self) {
        (self.row, self.column) = (self.row + 1, 0);
        if self.row == self.lines.len() {
            self.lines.push(Vec::new());
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        let line = &mut self.lines[self.row];
        if line.len() <= self.column {
            line.resize(self.column + 1, ' ');
        }
        line[self.column] = character;
        self.column += 1;
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\r' => self.column = 0,
            b'\x08' => self.column = self.column.saturating_sub(1),
            b'\x07' => {}
            _ => self.print(control.into()),
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, _: &[u8], _: bool, action: char) {
        let given = parameters
            .iter()
            .flatten()
            .next()
            .map_or(0, |it| usize::from(*it));
        let (steps, last_row) = (given.max(1), self.lines.len() - 1);
        let line = &mut self.lines[self.row];
        let last_column = line.len().max(COLUMNS);
        match (action, given) {
            ('A' | 'F', _) => self.row = self.row.saturating_sub(steps),
            ('B' | 'E', _) => self.row = last_row.min(self.row + steps),
            ('C', _) => self.column = last_column.min(self.column + steps),
            ('D', _) => self.column = self.column.saturating_sub(steps),
            ('G', _) => self.column = last_column.min(steps - 1),
            ('K' | 'J', 0) => line.truncate(self.column),
            ('K', 1) => line
                .iter_mut()
                .take(self.column.min(COLUMNS) + 1)
                .for_each(|it| *it = ' '),
            ('K', _) => {
                line.clear();
                self.column = self.column.min(COLUMNS);
            }
            // Colours show nothing. Nor is a whole screen wiped, since that would hide output.
            _ => {}
        }
        match (action, given) {
            ('A' | 'B', _) => self.column = self.column.min(COLUMNS),
            ('E' | 'F', _) => self.column = 0,
            ('J', 0) => self.lines.truncate(self.row + 1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::screen;

    #[test]
    fn only_what_is_left_shows() {
        for (written, left) in [
            ("a\n\nb\n", "a\n\nb\n"),
            ("a\r\n\r\nb\r\n", "a\n\nb\n"),
            ("\r 1%\r50%\r99%\ndone", "99%\ndone"),
            ("longer\rab", "abnger"),
            ("longer\r\x1b[Kab\x08c", "ac"),
            ("\x1b[1;31mred\x1b[0m\t\x1b]8;;link\x1b\\é\x07", "red\té"),
            ("a 1\nb 1\n\x1b[2Aa 2\n\x1b[2Kb 2\n", "a 2\nb 2\n"),
            ("outer\n\rinner\r     \x1b[A\rOUTER\n", "OUTER\n     "),
            ("a\nb\n\x1b[2F\x1b[Jc\x1b[3Gd", "c d"),
            ("kept\n\x1b[2J\x1b]never ends\nshown", "kept\n\nshown"),
        ] {
            assert_eq!(screen(written), left, "{written:?}");
        }
    }

    #[test]
    fn little_text_cannot_make_much() {
        let far = "\x1b[60000Cx\x1b[60000B\x1b[60000Gx\n".repeat(100);
        assert!(screen(&far).len() < 100 * 210);
    }
}
