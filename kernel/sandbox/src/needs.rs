//! What a confined program needs beyond its session's grants, whatever its language.

use std::path::PathBuf;

use crate::paths::Link;

/// The default suits a program that lies in the system's folders.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Needs {
    /// The files that the kernel is started from, which must open whoever owns them.
    pub programs: Vec<PathBuf>,
    pub reach: Reach,
    /// Folders to put first on `PATH`.
    pub path: Vec<PathBuf>,
    /// Variables to set, or with `None` to remove.
    pub variables: Vec<(String, Option<String>)>,
}

/// Paths to read, and what must exist around them in a private file tree.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reach {
    pub readable: Vec<PathBuf>,
    /// Folders mounted whole for the sake of readable parts, since one mount is quicker than many.
    pub shown: Vec<PathBuf>,
    pub links: Vec<Link>,
}
