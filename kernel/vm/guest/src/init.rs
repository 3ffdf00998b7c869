//! A machine's first process: it mounts the host's files, and runs the agent as the user.

use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{chown, chroot};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_move};
use rustix::process::{Gid, Pid, Resource, Rlimit, WaitOptions, setrlimit, wait};
use rustix::system::{RebootCommand, finit_module, reboot, sethostname};
use rustix::thread::set_thread_groups;

use crate::boot::{self, Boot};

const MODULE_INIT_COMPRESSED_FILE: i32 = 4;
const NO_PRIVILEGES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
/// The group of every file whose own the monitor's namespace does not map.
const UNMAPPED_GROUP: u32 = 65534;
const DESCRIPTORS: u64 = 1 << 16;

/// What it prints goes to the console, from which the manager takes a machine's last words.
pub fn run() -> ExitCode {
    if let Err(error) = boot() {
        eprintln!("{error}");
    }
    // The monitor is told to exit on this.
    let _ = reboot(RebootCommand::Restart);
    ExitCode::FAILURE
}

fn boot() -> io::Result<()> {
    let boot: Boot = serde_json::from_slice(&fs::read(boot::FILE)?)?;
    load_modules(&boot.modules)?;
    enter_hosts_tree(&boot)?;
    // Programs look their own name up, in the host's `/etc/hosts`.
    sethostname(boot.host_name.as_bytes())?;
    let port = open_port().map_err(failed("open the port to the manager"))?;
    let most = Some(DESCRIPTORS);
    let descriptors = Rlimit {
        current: most,
        maximum: most,
    };
    setrlimit(Resource::Nofile, descriptors)?;
    // The host decides what the user's other groups allow.
    set_thread_groups(&[Gid::from_raw(UNMAPPED_GROUP)])?;
    rustix::thread::set_thread_gid(Gid::from_raw(boot.group))?;
    let user = rustix::process::Uid::from_raw(boot.user);
    let mut agent = Command::new(&boot.agent);
    agent.arg0(boot::AGENT).arg(&boot.version).stdin(port);
    agent.env_clear().envs(boot.environment);
    // SAFETY: this is one system call. `Command::uid` would also drop the groups.
    unsafe { agent.pre_exec(move || Ok(rustix::thread::set_thread_uid(user)?)) };
    let agent = Pid::from_raw(agent.spawn().map_err(failed("run the agent"))?.id() as i32);
    while wait(WaitOptions::empty())?.map(|(pid, _)| pid) != agent {}
    Ok(())
}

/// A module that needs a later one is tried again, since their order differs between releases.
fn load_modules(names: &[String]) -> io::Result<()> {
    let mut left: Vec<_> = names.iter().collect();
    loop {
        let (before, mut failure) = (left.len(), Ok(()));
        left.retain(|name| {
            let Err(error) = load_module(name) else {
                return false;
            };
            failure = Err(failed(format!("load {name}"))(error));
            true
        });
        if left.len() == before {
            return failure;
        }
    }
}

fn load_module(name: &str) -> io::Result<()> {
    let flags = match name.ends_with(".ko") {
        true => 0,
        false => MODULE_INIT_COMPRESSED_FILE,
    };
    match finit_module(File::open(name)?, c"", flags) {
        Ok(()) | Err(Errno::EXIST) => Ok(fs::remove_file(name)?),
        Err(errno) => Err(errno.into()),
    }
}

fn enter_hosts_tree(boot: &Boot) -> io::Result<()> {
    let [fixed, live] = [boot::FIXED, boot::LIVE].map(Path::new);
    // `mmap` caches only what a program maps or has open.
    for (tag, cache, flags) in [
        (boot::FIXED, "loose", MountFlags::RDONLY),
        (boot::LIVE, "mmap", MountFlags::empty()),
    ] {
        let options = format!("trans=virtio,version=9p2000.L,msize=512000,cache={cache}");
        fs::create_dir(tag)?;
        mount(
            tag,
            tag,
            "9p",
            NO_PRIVILEGES | flags,
            &*CString::new(options)?,
        )
        .map_err(failed("mount the host's files"))?;
    }
    for path in &boot.live {
        let inside = path.strip_prefix("/").unwrap_or(path);
        mount_bind(live.join(inside), fixed.join(inside))
            .map_err(failed(format!("mount {}", path.display())))?;
    }
    std::env::set_current_dir(fixed)?;
    // Linux gives no user namespace to a process whose root is not the topmost mount on `/`.
    mount_move(".", "/")?;
    chroot(".")?;
    for (kind, at) in [("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev")] {
        mount(kind, at, kind, MountFlags::NOSUID, None::<&CStr>)
            .map_err(failed(format!("mount {at}")))?;
    }
    fs::create_dir(boot::CACHE)?;
    chown(boot::CACHE, Some(boot.user), Some(boot.group))?;
    let owner = CString::new(format!("mode=700,uid={},gid={}", boot.user, boot.group))?;
    let _ = fs::create_dir(&boot.temporary);
    mount("tmpfs", &boot.temporary, "tmpfs", NO_PRIVILEGES, &*owner)
        .map_err(failed("mount a temporary folder"))
}

/// The port appears, and is then connected, some time after its driver has loaded.
fn open_port() -> io::Result<File> {
    let pause = || std::thread::sleep(Duration::from_millis(2));
    let port = loop {
        let mut devices = fs::read_dir("/dev")?.flatten();
        match devices.find(|it| it.file_name().to_string_lossy().starts_with("vport")) {
            Some(port) => break File::options().read(true).write(true).open(port.path())?,
            None => pause(),
        }
    };
    let mut watched = [PollFd::new(&port, PollFlags::HUP)];
    while poll(&mut watched, Some(&Timespec::default()))? > 0 {
        pause();
    }
    Ok(port)
}

fn failed<E: Display>(step: impl Display) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("cannot {step}: {error}"))
}
