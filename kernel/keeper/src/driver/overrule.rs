//! Ends a keeper that does not obey, and all that it keeps.
//!
//! Every signal goes through a descriptor of its process, so a reused id cannot name a stranger.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{Signal, pidfd_send_signal};

const PAUSE: Duration = Duration::from_millis(5);

/// Blocks for about `patience` at most. True if none of the keeper's descendants can run any more.
pub fn end_all(keeper: &OwnedFd, patience: Duration) -> bool {
    let deadline = Instant::now() + patience;
    let mut before = None;
    // The keeper goes last: while it lives, orphans come to it, where they can be found.
    let has_ended = loop {
        let Ok(children) = kill_children(keeper) else {
            break false;
        };
        // A child may fork and end during one look, so it takes two that agree.
        if children.iter().all(|child| !child.lives) && before.as_ref() == Some(&children) {
            break true;
        }
        if Instant::now() > deadline {
            break false;
        }
        before = Some(children);
        std::thread::sleep(PAUSE);
    };
    let _ = pidfd_send_signal(keeper, Signal::KILL);
    has_ended
}

#[derive(PartialEq)]
struct Process {
    id: u32,
    parent: u32,
    lives: bool,
}

/// Returns the children as they were before the signal.
fn kill_children(keeper: &OwnedFd) -> io::Result<Vec<Process>> {
    let parent = id_of(keeper)?;
    let mut children = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let name = entry?.file_name();
        let Some(id) = name.to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        let found = File::open(format!("/proc/{id}"))
            .and_then(|folder| Ok((Process::read(id, &folder)?, folder)));
        match found {
            // If the keeper still has its id, it had it when the child named its parent.
            Ok((child, folder)) if child.parent == parent && id_of(keeper)? == parent => {
                // The folder of a process serves as its pidfd.
                let _ = pidfd_send_signal(&folder, Signal::KILL);
                children.push(child);
            }
            // For lack of descriptors a child could go unseen, and be taken for dead.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(children)
}

/// The id under which `/proc` shows a process. It fails once the process has been waited for.
pub fn id_of(process: &OwnedFd) -> io::Result<u32> {
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", process.as_raw_fd()))?;
    let id = facts.lines().find_map(|line| line.strip_prefix("Pid:"));
    let id = id.and_then(|id| id.trim().parse().ok());
    id.filter(|id| *id > 0)
        .ok_or(io::ErrorKind::NotFound.into())
}

impl Process {
    fn read(id: u32, folder: &File) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let mut stat = Vec::new();
        io::copy(
            &mut File::from(openat(folder, "stat", flags, Mode::empty())?),
            &mut stat,
        )?;
        Self::parse(id, &String::from_utf8_lossy(&stat)).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(id: u32, stat: &str) -> Option<Self> {
        // The name may hold anything, so fields count from its end. proc_pid_stat(5) numbers them.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        Some(Self {
            id,
            parent: field(4)?,
            // A process whose first thread has ended looks like a zombie.
            lives: !matches!(fields[0], "Z" | "X") || field(20)? > 1,
        })
    }
}
