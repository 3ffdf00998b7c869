//! What a rollback could not bring back.

use std::ffi::OsString;

use pyo3::prelude::*;

/// How a promoted checkpoint differs from the kernel that it was: `Losses` of `_guest.pyi`.
#[derive(Default, IntoPyObject)]
pub struct Losses {
    pub dead_files: Vec<OsString>,
    pub dead_temporary_file: bool,
    pub changed_files: Vec<OsString>,
    pub connections: Vec<String>,
    pub broken_kinds: Vec<&'static str>,
    pub shared_memory: bool,
    pub is_copy: bool,
    pub old_process: i32,
    pub thread_ids: Vec<(i32, i32)>,
}
