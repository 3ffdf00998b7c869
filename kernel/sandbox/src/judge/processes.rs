//! Lets a call reach only the processes that descend from this keeper, and bear the caller's mark.

use std::io;

use rustix::io::Errno;

use super::{Call, Ruling, field, status_of};
use crate::filter::calls::{ASKS_ABOUT, CLOCK_KIND_BITS, SCHEDULES, USES_CLOCK, place_in};
use crate::kin::mark_of;

/// Bounds the walk up a family tree that may change meanwhile.
const MAX_GENERATIONS: usize = 4096;

pub(super) fn judge(call: &Call) -> io::Result<Ruling> {
    let number = libc::c_long::from(call.data.nr);
    let place = place_in(SCHEDULES, number).or(place_in(ASKS_ABOUT, number));
    let mut target = call.data.args[place.unwrap_or(0)] as i32;
    if USES_CLOCK.contains(&number) {
        target = !(target >> CLOCK_KIND_BITS);
    }
    let ours = match target {
        1.. => is_callers(call, &target.to_string())?,
        _ if number != libc::SYS_kill => return Err(Errno::INVAL.into()),
        // The caller's own group.
        0 => true,
        // Every process of the user.
        -1 => false,
        _ => is_callers(call, &member_of(target.unsigned_abs())?)?,
    };
    ours.then_some(Ruling::Proceed).ok_or(Errno::PERM.into())
}

pub(super) fn is_callers(call: &Call, process: &str) -> io::Result<bool> {
    Ok(descends(process)? && process.parse().ok().and_then(mark_of) == mark_of(call.pid as i32))
}

fn descends(process: &str) -> io::Result<bool> {
    let keeper = std::process::id().to_string();
    let mut status = status_of(process)?;
    for _ in 0..MAX_GENERATIONS {
        status = match field(&status, "PPid:")? {
            parent if parent == keeper => return Ok(true),
            "0" | "1" => break,
            // An ancestor that has just ended leaves its children to another: start again.
            parent => status_of(parent).or_else(|_| status_of(process))?,
        };
    }
    Ok(false)
}

/// One member speaks for all: a group lies within a session, and the kernel began its own.
fn member_of(group: u32) -> io::Result<String> {
    let group = group.to_string();
    let is_member = |process: &String| {
        status_of(process).is_ok_and(|status| field(&status, "NSpgid:").is_ok_and(|id| id == group))
    };
    let everyone = std::fs::read_dir("/proc")?.flatten();
    let everyone = everyone.filter_map(|entry| entry.file_name().into_string().ok());
    std::iter::once(group.clone())
        .chain(everyone.filter(|name| name.parse::<u32>().is_ok()))
        .find(is_member)
        .ok_or(Errno::SRCH.into())
}
