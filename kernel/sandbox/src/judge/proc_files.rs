//! Opens the files of its own processes for a kernel that shares `/proc` with the host.
//!
//! Landlock can grant only what exists when it is applied, and so not the folders of later children
//! and checkpoints. It grants no process's, which makes it safe to let any call go ahead.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::processes::is_callers;
use super::{Call, Caller, Judge, Ruling};
use crate::paths::{hold, within};

pub(super) fn judge(judge: &Judge, call: &Call, flags_place: usize) -> io::Result<Ruling> {
    let caller = Caller { thread: call.pid };
    let flags = OFlags::from_bits_retain(call.data.args[flags_place] as u32);
    let path = match caller.path_at(call.data.args[flags_place - 1]) {
        // The one link into `/proc` that programs commonly open.
        Ok(path) if path == Path::new("/etc/mtab") => "/proc/mounts".into(),
        Ok(path) => path,
        Err(_) => return Ok(Ruling::Proceed),
    };
    let Ok(inside) = path.strip_prefix("/proc") else {
        return Ok(Ruling::Proceed);
    };
    let mut steps = inside.iter();
    let first = steps.next().and_then(OsStr::to_str).unwrap_or_default();
    let is_by_id = first.parse::<u32>().is_ok();
    let (process, rest) = match first {
        "self" => (caller.process()?.to_string(), steps.as_path()),
        "thread-self" => (format!("{0}/task/{0}", call.pid), steps.as_path()),
        "mounts" | "net" => (call.pid.to_string(), inside),
        _ if is_by_id => (first.to_owned(), steps.as_path()),
        _ => return Ok(Ruling::Proceed),
    };
    // Every process's `net` lists the connections of the whole host.
    if !judge.plan.network && rest.iter().any(|name| name == "net") {
        return Ok(Ruling::Proceed);
    }

    // Held from before the check, the folder stays that process's even if its id is reused.
    let Ok(folder) = hold(format!("/proc/{process}")) else {
        return Ok(Ruling::Proceed);
    };
    if is_by_id && !is_callers(call, first)? {
        // `ps` and psutil pass over a process that has gone, where a denial would end their walk.
        let granted = within(&path, &judge.plan.readable);
        return granted.then_some(Ruling::Proceed).ok_or(Errno::SRCH.into());
    }
    // Landlock itself judges what lies behind `..` or a link such as `fd/3`.
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let ours = OFlags::RDONLY | OFlags::CLOEXEC | (flags & OFlags::NONBLOCK);
    let opened = openat2(folder, rest, ours, Mode::empty(), resolve);
    Ok(opened.map_or(Ruling::Proceed, |file| {
        Ruling::Opened(file, flags & OFlags::CLOEXEC)
    }))
}
