//! Hosts that are known to get in the sandbox's way. The name only chooses the words of a refusal.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// gVisor gives this date of build with every release number that it claims.
const GVISOR_BUILD: &str = "#1 smp sun jan 10 15:06:54 pst 2016";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Platform {
    /// Docker Desktop for Windows runs on this too.
    Wsl,
    DockerDesktop,
    Gvisor,
    Other,
}

pub(crate) static PLATFORM: LazyLock<Platform> = LazyLock::new(|| {
    let version = std::fs::read_to_string("/proc/version").unwrap_or_default();
    let marks = [
        ("microsoft", Platform::Wsl),
        ("linuxkit", Platform::DockerDesktop),
        ("gvisor", Platform::Gvisor),
        (GVISOR_BUILD, Platform::Gvisor),
    ];
    let version = version.to_lowercase();
    let found = marks.into_iter().find(|(mark, _)| version.contains(mark));
    found.map_or(Platform::Other, |(_, platform)| platform)
});

impl Platform {
    pub fn remedy_for_landlock(self) -> &'static str {
        match self {
            Self::Gvisor => "this is gVisor, which has no Landlock: use a runtime such as runc",
            Self::Wsl => "this is WSL: use WSL 2 and run `wsl --update`",
            _ => "use Linux 5.13 or newer with `landlock` in its `lsm=` boot option",
        }
    }

    pub fn remedy_for_listener(self) -> &'static str {
        match self {
            Self::Wsl => {
                "this is WSL, whose mirrored networking holds the one listener that Linux allows: \
                 set `networkingMode=nat` in .wslconfig and run `wsl --shutdown`"
            }
            _ => {
                "run outside any container that listens to seccomp itself, as Linux allows one \
                 listener only"
            }
        }
    }

    pub fn remedy_for_denied_grant(self) -> &'static str {
        match self {
            Self::Wsl => {
                "this is WSL, where Landlock fails on Windows drives such as /mnt/c, and on Docker \
                 Desktop's bind mounts of them: move the folder to Linux's own disk or a named volume"
            }
            Self::DockerDesktop => {
                "this is Docker Desktop, where Landlock fails on bind mounts: move the folder to a \
                 named volume"
            }
            _ => "move the folder to a local disk, and run outside any other sandbox",
        }
    }
}
