//! The levels of confinement, and which of them this host can give.

use serde::{Deserialize, Serialize};

use crate::{SandboxError, host};

/// How strongly cells are confined, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// No confinement.
    Off,
    /// Landlock, seccomp and resource limits.
    Basic,
    /// `Basic` inside user, PID, mount and network namespaces.
    Strict,
}

impl Level {
    /// The level in force for `asked`, where `None` is `auto`. The host is probed once a process.
    #[doc(hidden)]
    pub fn choose(asked: Option<Level>) -> Result<Level, SandboxError> {
        let level = asked.unwrap_or_else(|| match host::missing(Self::Strict) {
            None => Self::Strict,
            Some(_) => Self::Basic,
        });
        let Some(layer) = host::missing(level) else {
            return Ok(level);
        };
        let otherwise = match host::missing(Self::Basic) {
            None => "set `sandbox` to basic",
            Some(_) if host::missing(Self::Strict).is_none() => "set `sandbox` to strict",
            Some(_) => "set `sandbox` to off to run cells unconfined",
        };
        Err(layer.refusal(&format!("the {} sandbox", level.as_str()), otherwise))
    }

    /// The level's name in settings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Basic => "basic",
            Self::Strict => "strict",
        }
    }
}
