//! Formatted text in the pieces that `formatToParts` gives.

use std::fmt::{self, Write};

use writeable::{Part, PartsWrite, Writeable};

pub(super) const LITERAL: &str = "literal";

/// Each piece's type and text.
pub(super) type Parts = Vec<(&'static str, String)>;

/// Keeps the marks of one of ICU4X's categories. All other text is of the type it starts with.
pub(super) struct Collector {
    category: &'static str,
    current: &'static str,
    pub parts: Parts,
}

impl Collector {
    pub fn new(category: &'static str, unmarked: &'static str) -> Self {
        Self {
            category,
            current: unmarked,
            parts: Vec::new(),
        }
    }

    pub fn collect(mut self, text: &impl Writeable) -> Result<Parts, fmt::Error> {
        text.write_to_parts(&mut self).map(|()| self.parts)
    }
}

impl Write for Collector {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self.parts.last_mut() {
            _ if text.is_empty() => {}
            Some((kind, earlier)) if *kind == self.current => earlier.push_str(text),
            _ => self.parts.push((self.current, text.to_owned())),
        }
        Ok(())
    }
}

impl PartsWrite for Collector {
    type SubPartsWrite = Self;

    fn with_part(
        &mut self,
        part: Part,
        mut write: impl FnMut(&mut Self) -> fmt::Result,
    ) -> fmt::Result {
        let outer = self.current;
        if part.category == self.category {
            self.current = part.value;
        }
        let written = write(self);
        self.current = outer;
        written
    }
}
