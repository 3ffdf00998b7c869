//! The levels of confinement, and what each of them does.

use serde::{Deserialize, Serialize};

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
    /// `Strict` inside a virtual machine, whose monitor is itself confined as under `Strict`.
    Vm,
}

/// What a level does. Code asks this and never compares levels, so a new one has to answer for itself.
struct Means {
    name: &'static str,
    confines: bool,
    has_namespaces: bool,
    has_machine: bool,
}

impl Level {
    #[doc(hidden)]
    pub const ALL: [Self; 4] = [Self::Off, Self::Basic, Self::Strict, Self::Vm];

    fn means(self) -> Means {
        match self {
            Self::Off => Means {
                name: "off",
                confines: false,
                has_namespaces: false,
                has_machine: false,
            },
            Self::Basic => Means {
                name: "basic",
                confines: true,
                has_namespaces: false,
                has_machine: false,
            },
            Self::Strict => Means {
                name: "strict",
                confines: true,
                has_namespaces: true,
                has_machine: false,
            },
            Self::Vm => Means {
                name: "vm",
                confines: true,
                has_namespaces: true,
                has_machine: true,
            },
        }
    }

    /// The level's name in settings.
    pub fn as_str(self) -> &'static str {
        self.means().name
    }

    /// Whether a cell is held to its grants.
    #[doc(hidden)]
    pub fn confines(self) -> bool {
        self.means().confines
    }

    /// Whether a kernel has its own file tree and process ids, and its own loopback if it is offline.
    #[doc(hidden)]
    pub fn has_namespaces(self) -> bool {
        self.means().has_namespaces
    }

    /// Whether kernels run in a virtual machine. The other answers then hold for its monitor.
    #[doc(hidden)]
    pub fn has_machine(self) -> bool {
        self.means().has_machine
    }

    /// Whether a cell is confined among the host's own files and processes, so that its keeper has
    /// to judge the calls that namespaces would have made harmless.
    #[doc(hidden)]
    pub fn needs_judge(self) -> bool {
        self.confines() && !self.has_namespaces()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_level_does_all_that_a_lower_one_does() {
        for [lower, higher] in Level::ALL.array_windows() {
            assert!(lower < higher);
            assert!(lower.confines() <= higher.confines());
            assert!(lower.has_namespaces() <= higher.has_namespaces());
        }
    }
}
