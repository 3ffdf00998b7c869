//! The system calls that Landlock and the namespaces leave open.

use libc::{EACCES, ENOSYS, EOPNOTSUPP, EPERM, c_int, c_long};

use crate::Plan;
use crate::filter::calls::{
    ASKS_ABOUT, CHANGES_ATTRIBUTES, CHANGES_FLAGS, CLOCK_KIND_BITS, EXTENDED_ATTRIBUTES, FORBIDDEN,
    HOST_WIDE, LISTS_ATTRIBUTES, OPAQUE, OPENS, SCHEDULES, SETS_MODE, SIGNALS, SYS_SETRLIMIT,
    USES_CLOCK,
};
use crate::filter::loader;
use crate::filter::program::Action::{Allow, Fail, Judge, Trace};
use crate::filter::program::{Program, argument, made_from};
use crate::kin::{ESCORTED, MARK};
use crate::plan::SCOPED_ABI;

/// The Landlock version that first governs truncation.
const TRUNCATE_ABI: i32 = 3;

// Numbers that libc lacks on some architectures, though they are the same on all of ours.
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCKET_TYPE_MASK: c_int = 0xf;
const CLOCK_OF_THREAD: c_int = 4;

pub(crate) fn for_plan(plan: &Plan) -> Program {
    let mut program = Program::new();
    files(&mut program, plan);
    sockets(&mut program, plan);
    processes(&mut program, plan);
    program.always(FORBIDDEN, Fail(EPERM));
    program.always(OPAQUE, Fail(ENOSYS));
    if plan.level.needs_judge() {
        program.always(HOST_WIDE, Fail(EPERM));
        attributes(&mut program);
        questions(&mut program);
    }
    program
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
    if plan.level.needs_judge() && plan.landlock_abi < TRUNCATE_ABI {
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

/// What a PID namespace hides under `strict`.
fn questions(program: &mut Program) {
    one_process_only(program, libc::SYS_getpriority, libc::SYS_ioprio_get);
    for &(call, target) in ASKS_ABOUT {
        program.when(call, &[argument(target).is_not(0)], Judge);
    }
    // Linux itself keeps a thread's clock to its process, and the id 0 means the caller.
    let (clock, id_bits) = (argument(0), !0 << CLOCK_KIND_BITS);
    let of_process = clock.masked(c_int::MIN | CLOCK_OF_THREAD).is(c_int::MIN);
    let by_id = clock.masked(id_bits).is_not(id_bits);
    for &call in USES_CLOCK {
        program.when(call, &[of_process, by_id], Judge);
    }
}

/// Calls about priority can also name a whole group or user.
fn one_process_only(program: &mut Program, for_processor: c_long, for_disks: c_long) {
    for (call, one_process) in [
        (for_processor, libc::PRIO_PROCESS as c_int),
        (for_disks, IOPRIO_WHO_PROCESS),
    ] {
        program.when(call, &[argument(0).is_not(one_process)], Fail(EPERM));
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
    if plan.network || plan.level.has_namespaces() {
        let routes = argument(2).is(libc::NETLINK_ROUTE);
        program.when(libc::SYS_socket, &[family(libc::AF_INET)], Allow);
        program.when(libc::SYS_socket, &[family(libc::AF_INET6)], Allow);
        program.when(libc::SYS_socket, &[family(libc::AF_NETLINK), routes], Allow);
    }
    if plan.only_port().is_some() {
        let stream = argument(1).masked(SOCKET_TYPE_MASK).is(libc::SOCK_STREAM);
        program.when(libc::SYS_socket, &[family(libc::AF_INET), stream], Judge);
        // This flag connects a socket with no call to `connect`.
        for (call, flags) in [
            (libc::SYS_sendto, 3),
            (libc::SYS_sendmsg, 2),
            (libc::SYS_sendmmsg, 3),
        ] {
            program.when(
                call,
                &[argument(flags).has_any(libc::MSG_FASTOPEN)],
                Fail(EACCES),
            );
        }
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

    for new_limits in [argument(2), argument(2).high_half()] {
        let tests = [argument(0).is_not(0), new_limits.is_not(0)];
        program.when(libc::SYS_prlimit64, &tests, Fail(EPERM));
    }
    // The keeper moves these soft limits, so no hard limit can hold them.
    let tasks = plan.most_tasks().map(|_| libc::RLIMIT_NPROC);
    for resource in tasks.into_iter().chain([MARK]).map(|it| it as c_int) {
        program.when(SYS_SETRLIMIT, &[argument(0).is(resource)], Fail(EPERM));
        for new_limits in [argument(2), argument(2).high_half()] {
            let tests = [argument(1).is(resource), new_limits.is_not(0)];
            program.when(libc::SYS_prlimit64, &tests, Fail(EPERM));
        }
    }
    if plan.level.has_namespaces() {
        program.when(libc::SYS_setns, &[argument(2).is(ESCORTED)], Trace);
    }

    one_process_only(program, libc::SYS_setpriority, libc::SYS_ioprio_set);
    for &(call, target) in SCHEDULES {
        match plan.judge_processes {
            true => program.when(call, &[argument(target).is_not(0)], Judge),
            false => program.when(call, &[argument(target).is(1)], Fail(EPERM)),
        }
    }

    if plan.judge_processes && plan.landlock_abi < SCOPED_ABI {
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
