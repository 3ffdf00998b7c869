//! What a save or a load tells its caller.

use cellkeep_kernel::Language;
use serde::{Deserialize, Serialize};

use crate::limits::ID_BYTES;
use crate::wording;

/// What a save holds, and what it lacks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SaveReport {
    /// The variables that were written.
    pub saved: Vec<SavedVariable>,
    /// Those that were not.
    pub skipped: Vec<SkippedVariable>,
}

/// A variable in a save.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedVariable {
    /// Its kernel.
    #[serde(deserialize_with = "Language::deserialize_reported")]
    pub language: Language,
    /// As a cell writes it.
    pub name: String,
}

/// A variable that could not be saved or loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedVariable {
    /// The name of its kernel's language, which this manager may not have.
    pub language: String,
    /// As a cell writes it, or `*` for all of that kernel's.
    pub name: String,
    /// The reason, in words that a cell's code may have chosen.
    pub why: String,
}

impl SkippedVariable {
    pub(crate) fn new(language: &str, name: &str, why: &str) -> Self {
        Self {
            language: wording::one_line(language, 40),
            name: wording::cut(name.into(), ID_BYTES),
            why: wording::one_line(why, 500),
        }
    }
}
