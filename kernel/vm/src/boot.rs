//! What the manager tells a machine's first process. Both crates compile this file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The argument that makes this program a machine's first process.
pub const INIT: &str = "init";
/// Where the initramfs has a [`Boot`], as JSON.
pub const FILE: &str = "boot.json";
/// The 9p tags of two views of one tree. Only the first may be cached, and only the second written.
pub const FIXED: &str = "fixed";
pub const LIVE: &str = "live";
/// The name by which cellkeep knows that it is the agent. Its one argument is the manager's version.
pub const AGENT: &str = "cellkeep-agent";
/// A folder in the machine's memory, for the agent alone.
pub const CACHE: &str = "/dev/cache";

#[derive(Serialize, Deserialize)]
pub struct Boot {
    /// Files of the initramfs.
    pub modules: Vec<String>,
    /// The paths whose files may change while the machine runs, each after those that it lies in.
    pub live: Vec<PathBuf>,
    /// A folder to cover with one in the machine's memory.
    pub temporary: PathBuf,
    pub agent: PathBuf,
    pub version: String,
    pub environment: Vec<(String, String)>,
    pub host_name: String,
    pub user: u32,
    pub group: u32,
}
