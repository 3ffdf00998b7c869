//! The system calls that Landlock and the namespaces leave open.

mod loader;
mod program;

use std::io;

use libc::{EACCES, ENOSYS, EOPNOTSUPP, EPERM, c_int, c_long};

use self::program::Action::{Allow, Fail, Judge};
use self::program::{Program, argument, made_from};
use crate::plan::SCOPED_ABI;
use crate::{Level, Plan};

/// The Landlock version that first governs truncation.
const TRUNCATE_ABI: i32 = 3;

// Numbers that libc lacks on some architectures, though they are the same on all of ours.
pub(crate) const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_GETXATTRAT: c_long = 464;
const SYS_LISTXATTRAT: c_long = 465;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FILE_SETATTR: c_long = 469;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCKET_TYPE_MASK: c_int = 0xf;

/// Ways into other processes, the mounts or the user's keys, and large parts of Linux that no
/// cell needs. What takes a capability on the host fails without being listed.
const FORBIDDEN: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_fanotify_init,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_ptrace,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// A filter cannot see what these are asked to do. Told that they are absent, callers fall back.
const OPAQUE: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_openat2,
];

/// Without namespaces these reach the host's queues and segments, and watch any folder.
const HOST_WIDE: &[c_long] = &[
    libc::SYS_inotify_add_watch,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
];

/// Calls that open a file, each with the place of its flags, which lie between path and mode.
pub(crate) const OPENS: &[(c_long, usize)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// Other calls that set a file's mode, each with the place of that.
const SETS_MODE: &[(c_long, usize)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (libc::SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
];

/// Calls that change a file's mode, owner or times.
pub(crate) const CHANGES_ATTRIBUTES: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
];

/// These reach any file of the user's. Programs expect that a file system may lack them.
const EXTENDED_ATTRIBUTES: &[c_long] = &[
    libc::SYS_fgetxattr,
    SYS_FILE_SETATTR,
    libc::SYS_fremovexattr,
    libc::SYS_fsetxattr,
    libc::SYS_getxattr,
    SYS_GETXATTRAT,
    libc::SYS_lgetxattr,
    libc::SYS_lremovexattr,
    libc::SYS_lsetxattr,
    libc::SYS_removexattr,
    SYS_REMOVEXATTRAT,
    libc::SYS_setxattr,
    SYS_SETXATTRAT,
];

const LISTS_ATTRIBUTES: &[c_long] = &[
    libc::SYS_flistxattr,
    libc::SYS_listxattr,
    SYS_LISTXATTRAT,
    libc::SYS_llistxattr,
];

/// Requests such as `chattr`'s, which change a file that is open only for reading.
const CHANGES_FLAGS: &[libc::Ioctl] = &[
    libc::FS_IOC_SETFLAGS,
    libc::FS_IOC_SETVERSION,
    // FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY and FS_IOC_SET_ENCRYPTION_POLICY.
    0x401c_5820,
    0x4080_6685,
    0x800c_6613,
];

/// Calls that change how a process is scheduled, each with the place of its id.
pub(crate) const SCHEDULES: &[(c_long, usize)] = &[
    (libc::SYS_ioprio_set, 1),
    (libc::SYS_sched_setaffinity, 0),
    (libc::SYS_sched_setattr, 0),
    (libc::SYS_sched_setparam, 0),
    (libc::SYS_sched_setscheduler, 0),
    (libc::SYS_setpriority, 1),
];

/// Each takes the id of its target first.
const SIGNALS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_tgkill,
    libc::SYS_tkill,
];

pub(crate) fn place_in(calls: &[(c_long, usize)], call: c_long) -> Option<usize> {
    let found = calls.iter().find(|(known, _)| *known == call);
    found.map(|(_, place)| *place)
}

pub(crate) fn for_plan(plan: &Plan) -> Program {
    let mut program = Program::new();
    files(&mut program, plan);
    sockets(&mut program, plan);
    processes(&mut program, plan);
    program.always(FORBIDDEN, Fail(EPERM));
    program.always(OPAQUE, Fail(ENOSYS));
    if plan.level == Level::Basic {
        program.always(HOST_WIDE, Fail(EPERM));
        attributes(&mut program);
    }
    program
}

/// Installs a filter with no rules on this thread, to learn whether the host allows it.
pub(crate) fn try_empty(flags: libc::c_ulong) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    match flags {
        0 => Program::new().install(),
        _ => Program::new().install_with_listener().map(drop),
    }
}

fn files(program: &mut Program, plan: &Plan) {
    // A set-user-ID file would hand the user's rights to whoever else can reach the workspace.
    let set_user_id = |place| argument(place).has_any(libc::S_ISUID as c_int);
    let creating = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
    for &(call, flags) in OPENS {
        let tests = [argument(flags).has_any(creating), set_user_id(flags + 1)];
        program.when(call, &tests, Fail(EPERM));
    }
    for &(call, mode) in SETS_MODE {
        program.when(call, &[set_user_id(mode)], Fail(EPERM));
    }
    if plan.level == Level::Basic && plan.landlock_abi < TRUNCATE_ABI {
        // What remains needs the file open for writing, which Landlock does govern.
        program.always(&[libc::SYS_truncate], Fail(EACCES));
        for &(call, flags) in OPENS {
            let flags = argument(flags).masked(libc::O_ACCMODE | libc::O_TRUNC);
            for not_writing in [libc::O_RDONLY, libc::O_ACCMODE] {
                program.when(call, &[flags.is(not_writing | libc::O_TRUNC)], Fail(EACCES));
            }
        }
    }
    if plan.judge_proc {
        // The dynamic loader wants nothing of `/proc`, and gives up if a signal ends its wait.
        if let Some(code) = loader::code() {
            program.when(libc::SYS_openat, &made_from(code), Allow);
        }
        // A filter cannot see the path. Only a plain read by an absolute one can be for the keeper.
        let special = libc::O_CREAT | libc::O_TRUNC | libc::O_DIRECTORY | libc::O_PATH;
        for &(call, flags) in OPENS {
            let mut tests = vec![argument(flags).masked(libc::O_ACCMODE | special).is(0)];
            tests.extend((call == libc::SYS_openat).then(|| argument(0).is(libc::AT_FDCWD)));
            program.when(call, &tests, Judge);
        }
    }
}

/// What read-only mounts stop under `strict`, and Landlock does not.
fn attributes(program: &mut Program) {
    program.always(CHANGES_ATTRIBUTES, Judge);
    program.always(EXTENDED_ATTRIBUTES, Fail(EOPNOTSUPP));
    // An error of 0 is an empty list, which is what such a file system gives.
    program.always(LISTS_ATTRIBUTES, Fail(0));
    for &request in CHANGES_FLAGS {
        let tests = [argument(1).is(request as c_int)];
        program.when(libc::SYS_ioctl, &tests, Fail(EOPNOTSUPP));
    }
}

fn sockets(program: &mut Program, plan: &Plan) {
    let family = |family| argument(0).is(family);
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        if plan.judge_sockets {
            // A datagram socket can send to any path without connecting.
            for kind in [libc::SOCK_STREAM, libc::SOCK_SEQPACKET] {
                let kind = argument(1).masked(SOCKET_TYPE_MASK).is(kind);
                program.when(call, &[family(libc::AF_UNIX), kind], Allow);
            }
        } else {
            program.when(call, &[family(libc::AF_UNIX)], Allow);
        }
    }
    if plan.network || plan.level == Level::Strict {
        let routes = argument(2).is(libc::NETLINK_ROUTE);
        program.when(libc::SYS_socket, &[family(libc::AF_INET)], Allow);
        program.when(libc::SYS_socket, &[family(libc::AF_INET6)], Allow);
        program.when(libc::SYS_socket, &[family(libc::AF_NETLINK), routes], Allow);
    }
    program.always(&[libc::SYS_socket, libc::SYS_socketpair], Fail(EACCES));
    if plan.judge_sockets {
        program.always(&[libc::SYS_connect], Judge);
    }
}

fn processes(program: &mut Program, plan: &Plan) {
    // Every other namespace takes a capability, which only a new user namespace would give.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        program.when(
            call,
            &[argument(0).has_any(libc::CLONE_NEWUSER)],
            Fail(EPERM),
        );
    }
    // A listener of the cell's own would be asked in place of the keeper.
    let listens = argument(1).has_any(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int);
    program.when(libc::SYS_seccomp, &[listens], Fail(EPERM));

    let only_reads = [argument(2).is(0), argument(2).high_half().is(0)];
    program.when(libc::SYS_prlimit64, &only_reads, Allow);
    program.when(libc::SYS_prlimit64, &[argument(0).is_not(0)], Fail(EPERM));

    for (call, one_process) in [
        (libc::SYS_setpriority, libc::PRIO_PROCESS as c_int),
        (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS),
    ] {
        program.when(call, &[argument(0).is_not(one_process)], Fail(EPERM));
    }
    for &(call, target) in SCHEDULES {
        match plan.level {
            Level::Strict => program.when(call, &[argument(target).is(1)], Fail(EPERM)),
            _ => program.when(call, &[argument(target).is_not(0)], Judge),
        }
    }

    if plan.level == Level::Basic && plan.landlock_abi < SCOPED_ABI {
        program.always(SIGNALS, Judge);
        // These name their target through a descriptor or a pointer, which could change once judged.
        program.always(&[libc::SYS_pidfd_send_signal], Fail(ENOSYS));
        for (call, request) in [
            (libc::SYS_fcntl, libc::F_SETOWN),
            (libc::SYS_fcntl, F_SETOWN_EX),
            (libc::SYS_ioctl, FIOSETOWN),
            (libc::SYS_ioctl, SIOCSPGRP),
        ] {
            program.when(call, &[argument(1).is(request)], Fail(EPERM));
        }
    }
}
