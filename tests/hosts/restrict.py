"""Runs a command as it would run on a more restrictive host. Only that command is affected."""

import argparse
import contextlib
import ctypes
import errno
import os
import platform
import struct
import sys
from pathlib import Path

NOBODY = 65534
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
CLONE, UNSHARE, PTRACE = {"x86_64": (56, 272, 101)}.get(platform.machine(), (220, 97, 117))
SECCOMP = {"x86_64": 317}.get(platform.machine(), 277)
LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 445, 446
CLONE3, PIDFD_GETFD, LANDLOCK_CREATE_RULESET = 435, 438, 444
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def give_up_privileges():
    no_new_privileges = 38
    check(libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def hold_listener():
    """Takes the one seccomp listener that Linux allows, as WSL's mirrored networking does."""
    code = ctypes.create_string_buffer(struct.pack("HBBI", RETURN, 0, 0, ALLOW))
    set_filter, new_listener = 1, 8
    give_up_privileges()
    program = struct.pack("HP", 1, ctypes.addressof(code))
    check(listener := libc.syscall(SECCOMP, set_filter, new_listener, program))
    os.set_inheritable(listener, True)


def deny_listing(folder):
    """Has Landlock deny a folder whatever is granted later, by allowing all that lies beside it."""
    read_dir, beneath = 8, 1
    handled = struct.pack("Q", read_dir)
    check(rules := libc.syscall(LANDLOCK_CREATE_RULESET, handled, ctypes.c_size_t(8), 0))
    way = [folder, *folder.parents]
    for other in (entry for parent in folder.parents for entry in parent.iterdir()):
        if other not in way:
            with contextlib.suppress(OSError):
                held = os.open(other, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
                libc.syscall(
                    LANDLOCK_ADD_RULE, rules, beneath, struct.pack("Qi", read_dir, held), 0
                )
                os.close(held)
    give_up_privileges()
    check(libc.syscall(LANDLOCK_RESTRICT_SELF, rules, 0))


def refuse(call, code, with_flag=None):
    """Makes a system call fail from now on, or only where its first argument has a flag."""
    steps = [(RETURN, 0, 0, FAIL | code)]
    if with_flag:
        steps = [(LOAD, 0, 0, 16), (IF_ANY_BIT, 0, 1, with_flag), *steps]
    steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(steps), call), *steps, (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    set_seccomp, filtered = 22, 2
    give_up_privileges()
    check(libc.prctl(set_seccomp, filtered, struct.pack("HP", len(steps), ctypes.addressof(code))))


def forbid_namespaces():
    """What Docker's default profile does to the calls that matter here."""
    refuse(CLONE, errno.EPERM, CLONE_NEWUSER)
    refuse(UNSHARE, errno.EPERM, CLONE_NEWUSER)
    refuse(CLONE3, errno.ENOSYS)
    refuse(PIDFD_GETFD, errno.EPERM)


def mount(source, target, kind, flags, options=None):
    check(libc.mount(source, os.fsencode(target), kind, ctypes.c_ulong(flags), options))


def lend(folders):
    """Shows folders that lie in root's home at their usual paths, in a private mount namespace.

    The home folder is covered there by an empty one, so the rest of it stays out of reach.
    """
    closed = {}
    for folder in folders:
        above = [parent for parent in folder.parents if not parent.stat().st_mode & 0o001]
        if above:
            closed[folder] = above[-1]
    if not closed:
        return
    check(libc.unshare(CLONE_NEWNS))
    mount(None, "/", None, MS_REC | MS_PRIVATE)
    held = {folder: os.open(folder, os.O_PATH) for folder in sorted(closed)}
    for home in set(closed.values()):
        mount(b"tmpfs", home, b"tmpfs", 0, b"mode=755")
    for folder, descriptor in held.items():
        folder.mkdir(parents=True, exist_ok=True)
        mount(b"/proc/self/fd/%d" % descriptor, folder, None, MS_BIND | MS_REC)
    os.chdir(os.getcwd())


def become_nobody():
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.environ.update(USER="nobody", LOGNAME="nobody")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-namespaces", action="store_true")
    parser.add_argument("--no-landlock", action="store_true")
    parser.add_argument("--no-ptrace", action="store_true")
    parser.add_argument("--hold-listener", action="store_true")
    parser.add_argument("--deny-listing", type=Path)
    parser.add_argument("--unprivileged", action="store_true", help="if root, run as nobody")
    parser.add_argument("--lend", action="append", default=[], type=Path, help="a folder it needs")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.unprivileged and os.geteuid() == 0:
        lend([folder.resolve() for folder in options.lend])
        become_nobody()
    if options.no_namespaces:
        forbid_namespaces()
    if options.no_landlock:
        refuse(LANDLOCK_CREATE_RULESET, errno.ENOSYS)
    if options.no_ptrace:
        refuse(PTRACE, errno.EPERM)
    if options.hold_listener:
        hold_listener()
    if options.deny_listing:
        deny_listing(options.deny_listing)
    os.execvp(options.command[0], options.command)


if __name__ == "__main__":
    sys.exit(main())
