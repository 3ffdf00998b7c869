//! Reads a date as Node does, and rewrites it in the one form that the standard fixes.
//!
//! The standard leaves all other forms to the engine, and ours makes a date of `555-1234`.

/// No longer text is a date.
const MAX_BYTES: usize = 1024;
const MONTHS: [&[u8]; 12] = [
    b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec",
];

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// Its value, cut to nine digits, and how many were written.
    Number(i64, usize),
    /// The punctuation that has a meaning.
    Mark(u8),
    Month(i64),
    /// The hours that `am` or `pm` adds.
    HalfDay(i64),
    /// A zone's name, as hours east of UTC.
    Zone(i64),
    Z,
    T,
    Word,
    Space,
    /// Other punctuation, and what stands in brackets.
    Ignored,
    End,
}

fn word(letters: &[u8]) -> Token {
    let letters = letters.to_ascii_lowercase();
    if let Some((number, _)) = (1..).zip(MONTHS).find(|(_, it)| letters.starts_with(it)) {
        return Token::Month(number);
    }
    match &letters[..] {
        b"am" => Token::HalfDay(0),
        b"pm" => Token::HalfDay(12),
        b"ut" | b"utc" | b"gmt" => Token::Zone(0),
        b"edt" => Token::Zone(-4),
        b"est" | b"cdt" => Token::Zone(-5),
        b"cst" | b"mdt" => Token::Zone(-6),
        b"mst" | b"pdt" => Token::Zone(-7),
        b"pst" => Token::Zone(-8),
        b"z" => Token::Z,
        b"t" => Token::T,
        _ => Token::Word,
    }
}

/// The tokens that are yet to be read, last first.
struct Tokens(Vec<Token>);

impl Tokens {
    fn of(text: &str) -> Self {
        let mut tokens = Vec::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let until = |ends: fn(char) -> bool| rest.find(ends).unwrap_or(rest.len());
            let (token, len) = match first {
                '0'..='9' => {
                    let len = until(|it| !it.is_ascii_digit());
                    let digits = rest[..len].trim_start_matches('0');
                    let value = digits[..digits.len().min(9)].parse().unwrap_or(0);
                    (Token::Number(value, len), len)
                }
                ':' | '-' | '+' | '.' | ')' => (Token::Mark(first as u8), 1),
                '(' => {
                    let mut depth = 0;
                    let last = rest.bytes().position(|byte| {
                        depth += i32::from(byte == b'(') - i32::from(byte == b')');
                        depth == 0
                    });
                    (Token::Ignored, last.map_or(rest.len(), |last| last + 1))
                }
                _ if first.is_whitespace() => (Token::Space, until(|it| !it.is_whitespace())),
                'A'.. => {
                    let len = until(|it| it < 'A' || it.is_whitespace());
                    (word(&rest.as_bytes()[..len]), len)
                }
                _ => (Token::Ignored, 1),
            };
            tokens.push(token);
            rest = &rest[len..];
        }
        tokens.reverse();
        Self(tokens)
    }

    fn peek(&self) -> Token {
        self.0.last().copied().unwrap_or(Token::End)
    }

    fn take(&mut self) -> Token {
        self.0.pop().unwrap_or(Token::End)
    }

    fn skip(&mut self, mark: u8) -> bool {
        self.0.pop_if(|it| *it == Token::Mark(mark)).is_some()
    }

    fn sign(&mut self) -> Option<i64> {
        [(b'+', 1), (b'-', -1)]
            .into_iter()
            .find_map(|(mark, sign)| self.skip(mark).then_some(sign))
    }

    /// Takes a number of exactly `len` digits, if it lies in the range.
    fn digits(&mut self, len: usize, range: std::ops::RangeInclusive<i64>) -> Option<i64> {
        match self.peek() {
            Token::Number(value, written) if written == len && range.contains(&value) => {
                self.take();
                Some(value)
            }
            _ => None,
        }
    }

    fn milliseconds(&mut self) -> Option<i64> {
        let Token::Number(value, len) = self.take() else {
            return None;
        };
        Some(value * 1000 / 10_i64.pow(len.min(9) as u32))
    }
}

/// What has been read so far.
#[derive(Default)]
struct Fields {
    /// Up to three numbers, in the order written.
    date: Vec<i64>,
    named_month: Option<i64>,
    /// From the hour to the millisecond.
    time: Vec<i64>,
    half_day: Option<i64>,
    /// Minutes east of UTC.
    offset: Option<i64>,
    /// The sign of an offset whose minutes are yet to come.
    open_offset: Option<i64>,
    is_iso: bool,
}

impl Fields {
    /// Reads as much as has the standard's form. `None` if no other form could follow from there.
    fn read_iso(&mut self, tokens: &mut Tokens) -> Option<()> {
        let year = match tokens.sign() {
            Some(sign) => (tokens.digits(6, i64::from(sign < 0)..=999_999)).map(|it| it * sign),
            None => tokens.digits(4, 0..=9999),
        };
        let Some(year) = year else {
            return Some(());
        };
        self.date.push(year);
        for most in [12, 31] {
            if !tokens.skip(b'-') {
                break;
            }
            match tokens.digits(2, 1..=most) {
                Some(number) => self.date.push(number),
                None => return Some(()),
            }
        }
        match tokens.peek() {
            Token::End => self.offset = Some(0),
            Token::T => self.read_iso_time(tokens)?,
            _ => return Some(()),
        }
        self.is_iso = true;
        Some(())
    }

    fn read_iso_time(&mut self, tokens: &mut Tokens) -> Option<()> {
        tokens.take();
        self.time.push(tokens.digits(2, 0..=24)?);
        while self.time.len() < 3 && tokens.skip(b':') {
            self.time.push(tokens.digits(2, 0..=59)?);
        }
        if self.time.len() == 3 && tokens.skip(b'.') {
            self.time.push(tokens.milliseconds()?);
        }
        if let Some(sign) = tokens.sign() {
            let (hours, minutes) = match tokens.digits(4, 0..=2359) {
                Some(both) => (both / 100, both % 100),
                None => {
                    let hours = tokens.digits(2, 0..=23).filter(|_| tokens.skip(b':'))?;
                    (hours, tokens.digits(2, 0..=59)?)
                }
            };
            self.offset = Some((minutes < 60).then_some(sign * (hours * 60 + minutes))?);
        } else if tokens.peek() == Token::Z {
            tokens.take();
            self.offset = Some(0);
        }
        (self.time.len() > 1 && tokens.peek() == Token::End).then_some(())
    }

    /// Reads the older forms, in which words before the first number are passed over.
    fn read_rest(&mut self, tokens: &mut Tokens) -> Option<()> {
        let mut has_number = !self.date.is_empty();
        loop {
            match tokens.take() {
                Token::End => return Some(()),
                Token::Number(number, _) => {
                    has_number = true;
                    self.read_number(number, tokens)?;
                }
                Token::HalfDay(hours) if !self.time.is_empty() => self.half_day = Some(hours),
                Token::Month(month) => {
                    self.named_month = Some(month);
                    tokens.skip(b'-');
                }
                Token::Z if has_number => (self.offset, self.open_offset) = (Some(0), None),
                Token::Zone(hours) if has_number => {
                    (self.offset, self.open_offset) = (Some(hours * 60), None);
                }
                Token::HalfDay(_) | Token::Zone(_) | Token::Z | Token::T | Token::Word
                    if has_number || matches!(tokens.peek(), Token::Number(..)) =>
                {
                    return None;
                }
                Token::Mark(mark @ (b'+' | b'-'))
                    if self.offset == Some(0) || !self.time.is_empty() =>
                {
                    self.read_offset(if mark == b'+' { 1 } else { -1 }, tokens)?;
                }
                Token::Mark(b'+' | b'-' | b')') if has_number => return None,
                _ => {}
            }
        }
    }

    fn read_number(&mut self, number: i64, tokens: &mut Tokens) -> Option<()> {
        let fits_time = matches!((self.time.len(), number), (1 | 2, ..60) | (3, ..1000));
        if tokens.skip(b':') {
            self.time.push(number);
            if tokens.skip(b':') {
                (self.time.len() == 1).then(|| self.time.push(0))?;
            } else {
                tokens.skip(b'.');
            }
        } else if tokens.skip(b'.') && fits_time {
            self.time.extend([number, tokens.milliseconds()?]);
            self.time.resize(4, 0);
        } else if let Some(sign) = self.open_offset.take_if(|_| number < 60) {
            self.offset = self.offset.map(|hours| hours + sign * number);
        } else if fits_time {
            self.time.push(number);
            self.time.resize(4, 0);
            let next = tokens.peek();
            matches!(
                next,
                Token::End | Token::Space | Token::Z | Token::Mark(b'+' | b'-')
            )
            .then_some(())?;
        } else {
            self.date.push(number);
            tokens.skip(b'-');
        }
        (self.date.len() <= 3 && self.time.len() <= 4).then_some(())
    }

    fn read_offset(&mut self, sign: i64, tokens: &mut Tokens) -> Option<()> {
        let (number, len) = match tokens.0.pop_if(|it| matches!(it, Token::Number(..))) {
            Some(Token::Number(number, len)) => (number, len),
            _ => (0, 0),
        };
        self.open_offset = (tokens.peek() == Token::Mark(b':')).then_some(sign);
        let minutes = match len {
            _ if self.open_offset.is_some() => number * 60,
            1 | 2 => number * 60,
            3 | 4 => number / 100 * 60 + number % 100,
            _ => return None,
        };
        self.offset = Some(sign * minutes);
        Some(())
    }

    fn write(&self) -> Option<String> {
        let first = *self.date.first()?;
        let [second, third] = [1, 2].map(|index| self.date.get(index).copied().unwrap_or(1));
        let is_year_first = self.is_iso || !(1..=31).contains(&first);
        let (year, month, day) = match (self.named_month, is_year_first) {
            (None, true) => (first, second, third),
            (None, false) => (third, first, second),
            (Some(month), true) => (first, month, second),
            (Some(month), false) => (second, month, first),
        };
        let year = match year {
            0..50 if !self.is_iso => year + 2000,
            50..100 if !self.is_iso => year + 1900,
            _ => year,
        };
        let time = [0, 1, 2, 3].map(|index| self.time.get(index).copied().unwrap_or(0));
        let [hour, minute, second, millisecond] = time;
        let hour = match self.half_day {
            Some(added) => (hour <= 12).then_some(hour % 12 + added)?,
            None => hour,
        };
        let zone = (self.offset).map_or(String::new(), |minutes| format!("Z {minutes}"));
        let is_time = (hour < 24 && minute < 60 && second < 60 && millisecond < 1000)
            || time == [24, 0, 0, 0];
        (is_time && year < 1_000_000 && (1..=12).contains(&month) && (1..=31).contains(&day)).then(
            || {
                let time = format!("{hour:02}:{minute:02}:{second:02}.{millisecond:03}");
                format!("{year:+07}-{month:02}-{day:02}T{time}{zone}")
            },
        )
    }
}

/// `None` for what is no date. Unless it is in local time, the result ends in `Z`, a space, and
/// the minutes to take from it.
pub(super) fn to_iso(text: &[u8]) -> Option<String> {
    // Node stops reading at a NUL.
    let text = str::from_utf8(text.split(|byte| *byte == 0).next()?)
        .ok()
        .filter(|it| it.len() <= MAX_BYTES)?;
    let (mut fields, mut tokens) = (Fields::default(), Tokens::of(text));
    fields.read_iso(&mut tokens)?;
    fields.read_rest(&mut tokens)?;
    fields.write()
}
