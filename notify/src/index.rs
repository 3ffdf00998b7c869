//! What is active and what is pending, across the manager and by session.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

/// A scope is one session's name, or `None` for all of them.
pub struct NoticeIndex<T> {
    all: Entries<T>,
    by_session: HashMap<String, Entries<T>>,
    session_of: HashMap<u64, String>,
}

struct Entries<T> {
    /// By hold number, which is the order of detaching.
    active: BTreeMap<u64, T>,
    /// By `seq`.
    pending: BTreeMap<u64, T>,
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self {
            active: BTreeMap::new(),
            pending: BTreeMap::new(),
        }
    }
}

impl<T: Clone> NoticeIndex<T> {
    /// Work that still owes its notice, oldest first.
    pub fn active(&self, scope: Option<&str>) -> impl Iterator<Item = &T> {
        self.entries(scope)
            .into_iter()
            .flat_map(|entries| entries.active.values())
    }

    /// Unacknowledged notices with a `seq` above `after`, in order.
    pub fn pending(&self, scope: Option<&str>, after: u64) -> impl Iterator<Item = &T> {
        let later = (Bound::Excluded(after), Bound::Unbounded);
        let entries = self.entries(scope).into_iter();
        entries.flat_map(move |entries| entries.pending.range(later).map(|(_, subject)| subject))
    }

    pub fn pending_count(&self, scope: Option<&str>) -> usize {
        self.entries(scope)
            .map_or(0, |entries| entries.pending.len())
    }

    /// Notices that are unacknowledged or still to come.
    pub fn owed(&self, scope: Option<&str>) -> usize {
        self.entries(scope)
            .map_or(0, |entries| entries.active.len() + entries.pending.len())
    }

    pub fn is_pending(&self, seq: u64) -> bool {
        self.all.pending.contains_key(&seq)
    }

    pub(crate) fn new() -> Self {
        Self {
            all: Entries::default(),
            by_session: HashMap::new(),
            session_of: HashMap::new(),
        }
    }

    pub(crate) fn activate(&mut self, session: &str, hold: u64, subject: &T) {
        for entries in self.both(session) {
            entries.active.insert(hold, subject.clone());
        }
    }

    pub(crate) fn publish(&mut self, session: &str, hold: Option<u64>, seq: u64, subject: &T) {
        for entries in self.both(session) {
            if let Some(hold) = hold {
                entries.active.remove(&hold);
            }
            entries.pending.insert(seq, subject.clone());
        }
        self.session_of.insert(seq, session.to_owned());
    }

    /// Returns the notice's session and subject, if it was pending.
    pub(crate) fn acknowledge(&mut self, seq: u64) -> Option<(String, T)> {
        let session = self.session_of.remove(&seq)?;
        let [subject, _] = self
            .both(&session)
            .map(|entries| entries.pending.remove(&seq));
        if self.owed(Some(&session)) == 0 {
            self.by_session.remove(&session);
        }
        Some((session, subject?))
    }

    fn entries(&self, scope: Option<&str>) -> Option<&Entries<T>> {
        scope.map_or(Some(&self.all), |session| self.by_session.get(session))
    }

    fn both(&mut self, session: &str) -> [&mut Entries<T>; 2] {
        [
            &mut self.all,
            self.by_session.entry(session.to_owned()).or_default(),
        ]
    }
}
