//! Opens files of `/proc` for a kernel that shares it with the host: those of the kernel's own
//! processes, and those about the machine.
//!
//! Landlock can grant only what exists when it is applied, and so not the folders of later children
//! and checkpoints. It grants no file of `/proc`, which makes it safe to let any call go ahead.

use std::io;
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use super::processes::descends;
use super::{Call, Caller, Judge, Ruling};
use crate::paths::within;

/// None of these names a process.
const ABOUT_THE_MACHINE: &[&str] = &[
    "cgroups",
    "cpuinfo",
    "devices",
    "diskstats",
    "filesystems",
    "loadavg",
    "meminfo",
    "partitions",
    "pressure",
    "stat",
    "swaps",
    "sys/crypto",
    "sys/fs",
    "sys/kernel",
    "sys/net/core",
    "sys/vm",
    "tty/drivers",
    "uptime",
    "version",
    "vmstat",
    "zoneinfo",
];

pub(super) fn judge(judge: &Judge, call: &Call, flags_place: usize) -> io::Result<Ruling> {
    let caller = Caller { thread: call.pid };
    let flags = OFlags::from_bits_retain(call.data.args[flags_place] as u32);
    let Ok(path) = caller.path_at(call.data.args[flags_place - 1]) else {
        return Ok(Ruling::Proceed);
    };
    let Some(inside) = path
        .strip_prefix("/proc")
        .ok()
        .filter(|path| only_descends(path))
    else {
        return Ok(Ruling::Proceed);
    };
    let mut steps = inside.iter();
    let first = steps.next().and_then(|name| name.to_str());
    let (process, rest) = match first.unwrap_or_default() {
        "self" => (Some(caller.process()?.to_string()), steps.as_path()),
        "thread-self" => (Some(format!("{0}/task/{0}", call.pid)), steps.as_path()),
        "mounts" | "net" => (Some(call.pid.to_string()), inside),
        id if id.parse::<u32>().is_ok() => (Some(id.to_owned()), steps.as_path()),
        _ if within(inside, ABOUT_THE_MACHINE) => (None, inside),
        _ => return Ok(Ruling::Proceed),
    };
    // Every process's `net` lists the connections of the whole host.
    if process.is_some() && !judge.plan.network && rest.iter().any(|name| name == "net") {
        return Ok(Ruling::Proceed);
    }

    // Held from before the check, the folder stays that process's even if its id is reused.
    let folder = Path::new("/proc").join(process.as_deref().unwrap_or_default());
    let Ok(folder) = open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else {
        return Ok(Ruling::Proceed);
    };
    if let Some(id) = first.filter(|name| name.parse::<u32>().is_ok())
        && !descends(id)?
    {
        // `ps` and psutil pass over a process that has gone, where a denial would end their walk.
        let granted = within(&path, &judge.plan.readable);
        return granted.then_some(Ruling::Proceed).ok_or(Errno::SRCH.into());
    }
    // Landlock itself judges what a link such as `fd/3` leads to.
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let ours = OFlags::RDONLY | OFlags::CLOEXEC | (flags & OFlags::NONBLOCK);
    let opened = openat2(folder, rest, ours, Mode::empty(), resolve);
    Ok(opened.map_or(Ruling::Proceed, |file| {
        Ruling::Opened(file, flags & OFlags::CLOEXEC)
    }))
}

fn only_descends(path: &Path) -> bool {
    path.components().all(|step| step != Component::ParentDir)
}
