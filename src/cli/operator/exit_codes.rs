//! What `--help` says of exit codes.

pub const EXITS: &str = "Exit codes: 0 done, 1 it could not be done, 2 bad usage.";
pub const CELL_EXITS: &str = "Exit codes: 0 the cell completed; 1 it failed, was cancelled, or could \
    not be reached; 2 bad usage; 3 it is still running; 130 Ctrl-C, which leaves it running.";
