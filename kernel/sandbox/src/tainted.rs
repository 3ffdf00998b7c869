//! Every path that a confined cell of this process could ever write, in any session.
//!
//! What one session plants must not be trusted by the next, so nothing is forgotten.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

fn roots() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    static ROOTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    ROOTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn record<'a>(writable: impl Iterator<Item = &'a PathBuf>) {
    roots().extend(writable.cloned());
}

/// Whether a cell could have written `real` itself.
pub fn covers(real: &Path) -> bool {
    let roots = roots();
    real.ancestors().any(|folder| roots.contains(folder))
}

/// Whether a cell could have written `real` or anything beneath it.
pub fn touches(real: &Path) -> bool {
    // Paths sort by component, so what lies beneath a folder follows it directly.
    let from_here = (Bound::Included(real), Bound::Unbounded);
    let next = roots().range::<Path, _>(from_here).next().cloned();
    next.is_some_and(|root| root.starts_with(real)) || covers(real)
}
