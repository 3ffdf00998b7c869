//! A scan without recursion that decides whether source is safe to hand to the recursive parser.
//!
//! Whether `/` starts a regular expression cannot be known for certain without parsing, and a
//! scanner that disagreed with the parser could be made to overlook any amount of nesting. So the
//! parser never gets to disagree: it reads an outline, in which strings, templates, comments and
//! regular expressions are blank and no `/` is left. The engine gets the real text.

use oxc_span::Span;
use oxc_syntax::identifier::{is_identifier_part, is_irregular_whitespace};
use oxc_syntax::line_terminator::is_line_terminator;

use super::nesting::{Bracket, Nesting, Syntax, is_keyword};
use super::syntax_error::Fault;

pub(crate) struct Outline {
    /// Has the offsets of the source. It ends early at a literal that never closes.
    pub(crate) text: String,
    /// The braces that end the source, if they stand where a statement could start.
    pub(crate) last_braces: Option<Span>,
}

/// Operators that must not be read as shorter ones, longest first.
const LONG_OPERATORS: [&str; 18] = [
    "...", "===", "!==", ">>>", "==", "!=", "=>", "<=", ">=", ">>", "<<", "&&", "||", "??", "?.",
    "++", "--", "**",
];

pub(crate) fn of(code: &str, syntax: Syntax) -> Result<Outline, Fault> {
    let mut scanner = Scanner {
        code,
        text: String::with_capacity(code.len()),
        nesting: Nesting::new(syntax),
    };
    if code.starts_with("#!") {
        scanner.copy(2);
        scanner.blank(line_length(scanner.rest()));
    }
    loop {
        let offset = scanner.text.len();
        let Some(first) = scanner.rest().chars().next() else {
            break;
        };
        let closed = scanner
            .token(first)
            .map_err(|message| Fault::new(message, offset))?;
        scanner
            .nesting
            .check()
            .map_err(|message| Fault::new(message, offset))?;
        if closed.is_none() {
            return Ok(Outline {
                text: scanner.text,
                last_braces: None,
            });
        }
    }
    Ok(Outline {
        text: scanner.text,
        last_braces: scanner.nesting.last_braces(),
    })
}

struct Scanner<'a> {
    code: &'a str,
    /// Its length is the position in `code`.
    text: String,
    nesting: Nesting<'a>,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        &self.code[self.text.len()..]
    }

    fn copy(&mut self, length: usize) {
        self.text.push_str(&self.rest()[..length]);
    }

    fn blank(&mut self, length: usize) {
        self.text.extend(std::iter::repeat_n(' ', length));
    }

    /// Takes one token. `None` means that it never closes: only its opening is in the outline then,
    /// for the parser to complain about.
    fn token(&mut self, first: char) -> Result<Option<()>, &'static str> {
        let rest = self.rest();
        let offset = self.text.len() as u32;
        match first {
            ' ' | '\t' => self.text.push(first),
            '/' if rest.starts_with("//") => self.blank(line_length(rest)),
            '<' if rest.starts_with("<!--") => self.blank(line_length(rest)),
            '/' if rest.starts_with("/*") => return Ok(self.block_comment()),
            '/' if self.nesting.expects_operand() => return Ok(self.regex()),
            '/' => {
                self.text.push('%');
                self.nesting.operator("%");
            }
            '"' | '\'' => return Ok(self.string(first)),
            '`' => {
                self.nesting.template();
                return Ok(self.template_text());
            }
            '(' | '[' | '{' => {
                self.text.push(first);
                self.nesting.open(first, offset);
            }
            ')' | ']' | '}' => match self.nesting.close(offset) {
                Some(Bracket::Substitution) => return Ok(self.template_text()),
                _ => self.text.push(first),
            },
            '@' => return Err("Decorators are not supported"),
            '0'..='9' => {
                self.copy(
                    rest.find(|c| !(is_identifier_part(c) || c == '.'))
                        .unwrap_or(rest.len()),
                );
                self.nesting.literal();
            }
            _ if is_line_terminator(first) => {
                self.text.push(first);
                self.nesting.line_break();
            }
            _ if is_irregular_whitespace(first) => self.text.push(first),
            _ if is_identifier_part(first) || matches!(first, '#' | '\\') => self.word()?,
            _ => {
                let long = LONG_OPERATORS
                    .into_iter()
                    .find(|operator| rest.starts_with(operator));
                let operator = long.unwrap_or(&rest[..first.len_utf8()]);
                self.text.push_str(operator);
                self.nesting.operator(operator);
            }
        }
        Ok(Some(()))
    }

    fn word(&mut self) -> Result<(), &'static str> {
        const BAD_ESCAPE: &str = "Invalid escape in a name";
        let rest = self.rest();
        let plain_end = |from: usize| {
            rest[from..]
                .find(|c| !is_identifier_part(c))
                .map_or(rest.len(), |end| from + end)
        };
        let mut length = plain_end(usize::from(rest.starts_with('#')));
        if rest[length..].starts_with('\\') {
            let mut spelled = rest[..length].to_owned();
            while rest[length..].starts_with('\\') {
                let (letter, width) = unicode_escape(&rest[length..]).ok_or(BAD_ESCAPE)?;
                let end = plain_end(length + width);
                spelled.push(letter);
                spelled.push_str(&rest[length + width..end]);
                length = end;
            }
            if is_keyword(&spelled) {
                return Err("A keyword cannot be written with escapes");
            }
        }
        self.copy(length);
        self.nesting.word(&rest[..length]);
        Ok(())
    }

    fn block_comment(&mut self) -> Option<()> {
        let rest = self.rest();
        let Some(inside) = rest[2..].find("*/") else {
            self.copy(2);
            return None;
        };
        if rest[2..2 + inside].contains(is_line_terminator) {
            self.text.push('\n');
            self.nesting.line_break();
        } else {
            self.text.push(' ');
        }
        self.blank(inside + 3);
        Some(())
    }

    fn string(&mut self, quote: char) -> Option<()> {
        self.text.push(quote);
        let (length, end) =
            find_unescaped(self.rest(), |rest| rest.starts_with([quote, '\n', '\r']))?;
        if end != quote {
            return None;
        }
        self.blank(length);
        self.text.push(quote);
        self.nesting.literal();
        Some(())
    }

    /// Starts at a backquote, or at the brace that closes a substitution.
    fn template_text(&mut self) -> Option<()> {
        self.copy(1);
        let (length, end) = find_unescaped(self.rest(), |rest| {
            rest.starts_with('`') || rest.starts_with("${")
        })?;
        self.blank(length);
        if end == '`' {
            self.copy(1);
        } else {
            self.copy(2);
            self.nesting.open_substitution();
        }
        Some(())
    }

    /// A string stands in for it.
    fn regex(&mut self) -> Option<()> {
        let rest = self.rest();
        let (mut in_class, mut escaped) = (false, false);
        let mut line = rest
            .char_indices()
            .skip(1)
            .take_while(|&(_, c)| !is_line_terminator(c));
        let end = line.find(|&(_, c)| {
            if std::mem::take(&mut escaped) {
                return false;
            }
            escaped = c == '\\';
            in_class = c == '[' || (in_class && c != ']');
            c == '/' && !in_class
        });
        let Some((slash, _)) = end else {
            self.text.push('/');
            return None;
        };
        let flags = &rest[slash + 1..];
        self.text.push('"');
        self.blank(
            slash - 1
                + flags
                    .find(|c| !is_identifier_part(c))
                    .unwrap_or(flags.len()),
        );
        self.text.push('"');
        self.nesting.literal();
        Some(())
    }
}

fn line_length(text: &str) -> usize {
    text.find(is_line_terminator).unwrap_or(text.len())
}

/// The first place that `is_end` accepts and no backslash protects, and the character there.
fn find_unescaped(text: &str, is_end: impl Fn(&str) -> bool) -> Option<(usize, char)> {
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        if character == '\\' {
            characters.nth(usize::from(text[offset..].starts_with("\\\r\n")));
        } else if is_end(&text[offset..]) {
            return Some((offset, character));
        }
    }
    None
}

/// The letter that `\u0061` or `\u{61}` spells, and the length of the escape.
fn unicode_escape(text: &str) -> Option<(char, usize)> {
    let body = text.strip_prefix("\\u")?;
    let (digits, length) = match body.strip_prefix('{') {
        Some(braced) => braced
            .split_once('}')
            .map(|(digits, _)| (digits, digits.len() + 4))?,
        None => (body.get(..4)?, 6),
    };
    let number = u32::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    char::from_u32(number)
        .filter(|&letter| is_identifier_part(letter))
        .map(|letter| (letter, length))
}
