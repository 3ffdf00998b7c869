//! The text of a reply, before it is cut to the room that there is.
//!
//! All that a cell chose is quoted line by line, as in a notice, so that it cannot pass for our words.

use std::borrow::Cow;

use cellkeep_manager::{clip, quote};

/// Codex keeps 48,000 characters of a reply, and Claude Code about 50 KB.
pub const REPLY_BYTES: usize = 40_000;

#[derive(Default)]
pub struct Draft(Vec<Part>);

enum Part {
    Own(String),
    Quoted(Quotation),
}

pub struct Quotation {
    pub label: &'static str,
    pub text: String,
    /// What is shown of its start and its end if the whole reply does not fit.
    pub ends: (usize, usize),
    /// The most characters of a line that are shown then.
    pub columns: usize,
    /// Follows it if it is cut.
    pub remedy: String,
}

impl Quotation {
    pub fn new(label: &'static str, text: impl Into<String>, ends: (usize, usize)) -> Self {
        Self {
            label,
            text: text.into(),
            ends,
            columns: usize::MAX,
            remedy: String::new(),
        }
    }

    fn write(&self, to: &mut String, share: Option<f64>) {
        let shown = share.map_or(Cow::from(&self.text), |share| self.cut(share).into());
        quote(to, self.label, &shown);
        if shown != self.text && !self.remedy.is_empty() {
            to.extend([&self.remedy, "\n"]);
        }
    }

    fn cut(&self, share: f64) -> String {
        let lines = self.text.split_inclusive('\n').map(|line| {
            let end = line.char_indices().nth(self.columns);
            match end.filter(|(_, character)| *character != '\n') {
                Some((end, _)) => format!("{}…\n", &line[..end]).into(),
                None => Cow::from(line),
            }
        });
        let [head, tail] = [self.ends.0, self.ends.1].map(|bytes| (bytes as f64 * share) as usize);
        clip(&lines.collect::<String>(), head, tail).into()
    }
}

impl Draft {
    pub fn say(&mut self, line: impl Into<String>) {
        self.0.push(Part::Own(line.into()));
    }

    pub fn quote(&mut self, quotation: Quotation) {
        self.0.push(Part::Quoted(quotation));
    }

    /// Nothing is cut while all of it fits. Past that, each quotation gives up the same share.
    pub fn within(&self, room: usize) -> String {
        let shares = (0..24).map(|step| Some(0.75f64.powi(step)));
        let mut texts = std::iter::once(None).chain(shares).map(|it| self.write(it));
        let fitting = texts.find(|text| text.len() <= room);
        fitting.unwrap_or_else(|| {
            let mut shortest = self.write(Some(0.0));
            shortest.truncate(shortest.floor_char_boundary(room));
            shortest
        })
    }

    fn write(&self, share: Option<f64>) -> String {
        let mut text = String::new();
        for part in &self.0 {
            match part {
                Part::Own(line) => text.extend([line.trim_end(), "\n"]),
                Part::Quoted(quotation) => quotation.write(&mut text, share),
            }
        }
        text.truncate(text.trim_end().len());
        text
    }
}
