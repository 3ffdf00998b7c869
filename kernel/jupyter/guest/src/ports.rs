//! The five sockets of a Jupyter kernel. The library that stands in for TCP compiles this file too.

/// Port N is the Unix socket `PREFIX-N`, as Jupyter's `ipc` transport has it.
pub const PORTS: std::ops::RangeInclusive<u16> = 1..=5;
/// Gives the library that prefix.
pub const PREFIX_VARIABLE: &str = "CELLKEEP_UNIX_PORTS";
