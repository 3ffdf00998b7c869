//! The languages of cells: cellkeep's own, and those that a program adds.

use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const ADDED_LANGUAGES: usize = 256;
const NAME_BYTES: usize = 40;

/// Names are kept for the life of the process, so that a [`Language`] can be `Copy`.
static ADDED: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());

/// A language that cells are written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Language {
    /// The user's own CPython; `py` on the wire.
    Python,
    /// QuickJS; `js` on the wire.
    JavaScript,
    /// A lasting bash; `bash` on the wire.
    Bash,
    /// The JavaScript kernel, with types stripped; `ts` on the wire.
    TypeScript,
    /// One that [`Language::named`] made.
    #[non_exhaustive]
    Added(&'static str),
}

impl Language {
    /// The language of this name, which is added if it is new. From then on the name parses.
    ///
    /// A name has up to 40 ASCII letters, digits and `+-._#`, and its case does not count.
    /// A process can add 256.
    pub fn named(name: &str) -> Result<Self, String> {
        let name = name.to_ascii_lowercase();
        let mut added = ADDED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = Self::among(&name, &added) {
            return Ok(known);
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+-._#".contains(&byte);
        if !(1..=NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(format!(
                "a language's name has 1 to {NAME_BYTES} letters, digits and `+-._#`"
            ));
        }
        if added.len() == ADDED_LANGUAGES {
            return Err(format!("{ADDED_LANGUAGES} languages were added already"));
        }
        Ok(Self::Added(added.push_mut(name.leak())))
    }

    fn among(name: &str, added: &[&'static str]) -> Option<Self> {
        match name {
            "py" | "python" => Some(Self::Python),
            "js" | "javascript" => Some(Self::JavaScript),
            "bash" | "sh" | "shell" => Some(Self::Bash),
            "ts" | "typescript" => Some(Self::TypeScript),
            _ => added
                .iter()
                .copied()
                .find(|it| *it == name)
                .map(Self::Added),
        }
    }

    /// Its name on the wire, such as `py`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Python => "py",
            Self::JavaScript => "js",
            Self::Bash => "bash",
            Self::TypeScript => "ts",
            Self::Added(name) => name,
        }
    }

    /// The name that people use.
    pub fn title(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::JavaScript => "JavaScript",
            Self::Bash => "Bash",
            Self::TypeScript => "TypeScript",
            Self::Added(name) => name,
        }
    }

    /// Whether its kernel lives inside the manager, and so has no processes and no standard input.
    #[doc(hidden)]
    pub fn is_embedded(self) -> bool {
        match self {
            Self::JavaScript | Self::TypeScript => true,
            Self::Python | Self::Bash | Self::Added(_) => false,
        }
    }

    /// Reads the language of a cell that a manager ran, which this process may not have added.
    #[doc(hidden)]
    pub fn deserialize_reported<'de, D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Self::named(&String::deserialize(source)?).map_err(D::Error::custom)
    }
}

impl FromStr for Language {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let added = ADDED.lock().unwrap_or_else(PoisonError::into_inner);
        Self::among(&name.to_ascii_lowercase(), &added).ok_or_else(|| {
            let shown: String = name.chars().take(NAME_BYTES).collect();
            let more: String = added.iter().map(|name| format!(" or {name:?}")).collect();
            format!("unknown language {shown:?}; use \"py\" or \"js\" or \"bash\" or \"ts\"{more}, or install its Jupyter kernel and restart cellkeep")
        })
    }
}

impl TryFrom<String> for Language {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl<'de> Deserialize<'de> for Language {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source)?
            .parse()
            .map_err(D::Error::custom)
    }
}

impl Serialize for Language {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}
