//! Finds a kernel's process id on the host, since a `strict` keeper knows only its namespace's.

use std::fs::read_to_string;
use std::os::fd::OwnedFd;

use super::overrule::id_of;

/// The id in our `/proc` of the child that the keeper knows as `inner`.
pub fn of_child(keeper: &OwnedFd, inner: i32) -> Option<u32> {
    let keeper = id_of(keeper).ok()?;
    let children = read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).ok()?;
    let mut children = children.split(' ').filter_map(|id| id.parse().ok());
    children.find(|child| innermost_id(*child) == Some(inner))
}

fn innermost_id(process: u32) -> Option<i32> {
    let status = read_to_string(format!("/proc/{process}/status")).ok()?;
    let ids = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:"))?;
    ids.split_whitespace().last()?.parse().ok()
}
