//! Bounds on what one cell hands back. Kernels stay under them; the manager cuts what does not.

/// A value, an error's message and its traceback, each.
pub const TEXT_BYTES: usize = 64 * 1024;
/// One display, as encoded.
pub const DISPLAY_BYTES: usize = 8 * 1024 * 1024;
/// All displays of one cell.
pub const DISPLAYS_BYTES: usize = 16 * 1024 * 1024;
pub const DISPLAY_COUNT: usize = 100;
pub const LATE_OUTPUT_BYTES: usize = 16 * 1024;
/// The arguments of one host tool call, as JSON.
pub const TOOL_ARGUMENT_BYTES: usize = 8 * 1024 * 1024;
/// Host tool calls that one cell may have under way.
pub const OPEN_TOOL_CALLS: usize = 256;
/// A cell's result as JSON.
pub const JSON_BYTES: usize = 16 * 1024 * 1024;
/// The end of a cell's standard error that is kept, where streams are split.
pub const STDERR_BYTES: usize = 64 * 1024;
/// The names that one answer to `variables` lists.
pub const VARIABLES: usize = 1000;
