//! The families of system calls that the filter treats alike.

use libc::c_long;

// Numbers that libc lacks on some architectures, though they are the same on all of ours.
pub(crate) const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_GETXATTRAT: c_long = 464;
const SYS_LISTXATTRAT: c_long = 465;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FILE_SETATTR: c_long = 469;

pub(crate) const SYS_SETRLIMIT: c_long = if cfg!(target_arch = "x86_64") {
    160
} else {
    164
};

/// Ways into other processes, the mounts or the user's keys, and large parts of Linux that no
/// cell needs. What takes a capability on the host fails without being listed.
pub(crate) const FORBIDDEN: &[c_long] = &[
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
pub(crate) const OPAQUE: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_openat2,
];

/// Without namespaces these reach the host's queues and segments, and watch any folder.
pub(crate) const HOST_WIDE: &[c_long] = &[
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
pub(crate) const SETS_MODE: &[(c_long, usize)] = &[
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
pub(crate) const EXTENDED_ATTRIBUTES: &[c_long] = &[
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

pub(crate) const LISTS_ATTRIBUTES: &[c_long] = &[
    libc::SYS_flistxattr,
    libc::SYS_listxattr,
    SYS_LISTXATTRAT,
    libc::SYS_llistxattr,
];

/// Requests such as `chattr`'s, which change a file that is open only for reading.
pub(crate) const CHANGES_FLAGS: &[libc::Ioctl] = &[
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

/// Calls that tell anyone about any process, each with the place of its id.
pub(crate) const ASKS_ABOUT: &[(c_long, usize)] = &[
    (libc::SYS_getpgid, 0),
    (libc::SYS_getpriority, 1),
    (libc::SYS_getsid, 0),
    (libc::SYS_ioprio_get, 1),
    (libc::SYS_pidfd_open, 0),
    (libc::SYS_prlimit64, 0),
    (libc::SYS_sched_getaffinity, 0),
    (libc::SYS_sched_getattr, 0),
    (libc::SYS_sched_getparam, 0),
    (libc::SYS_sched_getscheduler, 0),
    (libc::SYS_sched_rr_get_interval, 0),
];

/// Each takes a clock first, which can be the processor time of any process.
pub(crate) const USES_CLOCK: &[c_long] = &[
    libc::SYS_clock_getres,
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_timer_create,
];

/// Such a clock is negative, and holds the complement of the process's id above this many bits.
pub(crate) const CLOCK_KIND_BITS: u32 = 3;

/// Each takes the id of its target first.
pub(crate) const SIGNALS: &[c_long] = &[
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
