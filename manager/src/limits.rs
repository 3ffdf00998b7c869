//! The protocol's fixed limits.

pub const REQUEST_BYTES: usize = 16 * 1024 * 1024;
pub const CODE_BYTES: usize = 4 * 1024 * 1024;
/// The JSON of one run's inputs together.
pub const INPUT_BYTES: usize = 12 * 1024 * 1024;
pub const QUEUED_CELLS: usize = 64;
/// Those of one session that are live.
pub const SCRATCH_CELLS: usize = 64;
/// Each generation of forks takes one of Landlock's 16 layers, and a scratch cell one more.
pub const FORK_DEPTH: u32 = 12;
pub const OPEN_SESSIONS: usize = 4096;
pub const UNACKNOWLEDGED_NOTICES: usize = 1000;
pub const ID_BYTES: usize = 256;
pub const REMEMBERED_CELLS: usize = 1000;
pub const SUMMARY_CHARS: usize = 80;
/// The displays of a session's remembered cells; the oldest go first.
pub const REMEMBERED_DISPLAY_BYTES: usize = 64 * 1024 * 1024;
/// The displays that a session's unacknowledged notices hold, where displays are kept as text.
pub const UNACKNOWLEDGED_DISPLAY_BYTES: usize = 256 * 1024 * 1024;
/// The displays of all cells together, as they are sent.
pub const ALL_DISPLAY_BYTES: usize = 1024 * 1024 * 1024;
/// Entries in one cell's `toolCalls`.
pub const RECORDED_TOOL_CALLS: usize = 1000;
/// The arguments of the host tool calls that are under way, as JSON: of one cell, and of all.
pub const CELL_ARGUMENT_BYTES: usize = 64 * 1024 * 1024;
pub const ALL_ARGUMENT_BYTES: usize = 512 * 1024 * 1024;
/// Closed sessions whose settings and kernel generations are remembered.
pub const PAST_SESSIONS: usize = 10_000;
pub const DEFAULT_PAGE_BYTES: usize = 64 * 1024;
pub const PAGE_BYTES: usize = 4 * 1024 * 1024;
/// What one read of a file returns, and what one request may have attached.
pub const FILE_PIECE_BYTES: u64 = 16 * 1024 * 1024;
pub const FOLDER_ENTRIES: usize = 50_000;
pub const PATH_BYTES: usize = 4095;
/// The files and folders of a staged workspace, on both sides together.
pub const STAGED_ENTRIES: usize = 1_000_000;
/// What a private copy of a workspace takes from the host at once.
pub const COPIED_ENTRIES: usize = 200_000;
pub const COPIED_BYTES: u64 = 4 << 30;
/// A file that gets a diff, and the diffs of one list of changes.
pub const DIFFED_FILE_BYTES: u64 = 1 << 20;
pub const DIFF_BYTES: usize = 8 << 20;
/// Of one session.
pub const SAVES_AT_ONCE: usize = 4;
/// The variables of one kernel that a save leaves out because they hang or crash it.
pub const FATAL_VARIABLES: usize = 16;

pub(crate) fn check_id(what: &str, id: &str) -> crate::Result<()> {
    match id.len() {
        0 => Err(crate::Error::invalid(format!(
            "{what} is empty; give at least one character."
        ))),
        1..=ID_BYTES => Ok(()),
        bytes => Err(crate::Error::limit(format!(
            "{what} has {bytes} bytes; give at most {ID_BYTES}."
        ))),
    }
}

/// Refuses what could not be the name of a variable. It may end up in a shell's code.
pub(crate) fn check_name(what: &str, name: &str) -> crate::Result<()> {
    check_id(&format!("{what}'s name"), name)?;
    let is_plain = name.chars().all(|it| it.is_alphanumeric() || it == '_');
    if !is_plain || name.starts_with(char::is_numeric) {
        return Err(crate::Error::invalid(format!(
            "{what} is named {name:?}; use letters, digits and _, with no digit first."
        )));
    }
    Ok(())
}
