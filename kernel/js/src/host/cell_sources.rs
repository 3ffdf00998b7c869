//! The code of past cells, for the source lines of tracebacks.

use std::collections::VecDeque;
use std::sync::Arc;

const KEPT_SOURCES: usize = 1000;
const KEPT_SOURCE_BYTES: usize = 1 << 20;

/// The code of the latest cells, newest last.
#[derive(Default, Clone)]
pub(crate) struct Sources {
    cells: VecDeque<(Arc<str>, Arc<str>)>,
    bytes: usize,
}

impl Sources {
    pub fn get(&self, file: &str) -> Option<Arc<str>> {
        let (_, code) = self.cells.iter().rfind(|(name, _)| &**name == file)?;
        Some(code.clone())
    }

    pub fn add(&mut self, file: &str, code: Arc<str>) {
        // A cell that defined no function cannot appear in a later cell's frames.
        let is_spent = |(_, code): &mut (Arc<str>, Arc<str>)| !code.contains(['{', '>']);
        let mut dropped = self.cells.pop_back_if(is_spent).map_or(0, |it| it.1.len());
        while (self.cells.len() >= KEPT_SOURCES || self.bytes - dropped > KEPT_SOURCE_BYTES)
            && let Some((_, oldest)) = self.cells.pop_front()
        {
            dropped += oldest.len();
        }
        self.bytes = self.bytes - dropped + code.len();
        self.cells.push_back((file.into(), code));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_stay_within_their_bounds() {
        let mut sources = Sources::default();
        for _ in 0..5000 {
            sources.add("plain", "1 + 1".into());
        }
        assert_eq!((sources.cells.len(), sources.bytes), (1, 5));
        for _ in 0..5000 {
            sources.add("function", "() => 1".into());
        }
        assert_eq!(sources.cells.len(), KEPT_SOURCES);
        for _ in 0..10 {
            sources.add("large", "{".repeat(KEPT_SOURCE_BYTES).into());
        }
        assert_eq!(sources.bytes, 2 * KEPT_SOURCE_BYTES);
    }
}
