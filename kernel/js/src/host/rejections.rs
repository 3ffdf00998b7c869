//! Promises that were rejected with nobody listening.

use std::collections::HashMap;

use crate::engine::Value;

/// Rejected promises without a handler, each with a reference.
#[derive(Default, Clone)]
pub(crate) struct Rejections {
    unhandled: HashMap<Value, u64>,
    count: u64,
}

impl Rejections {
    pub fn add(&mut self, promise: Value) {
        self.count += 1;
        self.unhandled.insert(promise, self.count);
    }

    /// Returns the promise's reference, if it was on the list.
    pub fn remove(&mut self, promise: Value) -> Option<Value> {
        self.unhandled.remove(&promise).map(|_| promise)
    }

    pub fn len(&self) -> usize {
        self.unhandled.len()
    }

    /// Oldest first.
    pub fn take(&mut self) -> Vec<Value> {
        let mut strays: Vec<_> = std::mem::take(&mut self.unhandled).into_iter().collect();
        strays.sort_unstable_by_key(|(_, order)| *order);
        strays.into_iter().map(|(promise, _)| promise).collect()
    }
}
