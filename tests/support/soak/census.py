"""Counts what a daemon and all its processes hold."""

import contextlib
import ctypes
import os
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.client import eventually
from support.processes import children, descendants, is_alive, name, status_kib

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_CHILD_SUBREAPER, CLONE_FS, CLONE_NEWNS = 36, 0x200, 0x20000
NAMESPACE = re.compile(r"(cgroup|ipc|mnt|net|pid|time|user|uts):\[\d+\]")
# The daemon's pools keep an idle thread for some seconds.
POOL_THREADS = "javascript", "tokio-rt-worker", "tokio-runtime-w", "gateway"


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Family:
    """All that is started from now on. This process adopts the orphans, so that none can hide."""

    def __init__(self):
        checked(LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
        self.strangers = set(children(os.getpid()))

    def close(self):
        checked(LIBC.prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0))

    def heads(self):
        return set(children(os.getpid())) - self.strangers

    def members(self):
        return [it for child in self.heads() for it in (child, *descendants(child))]

    def orphans(self, daemon):
        """Those that live, by name. The others are reaped."""
        adopted = self.heads() - {daemon}
        return {pid: name(pid) for pid in adopted if not os.waitpid(pid, os.WNOHANG)[0]}


def role(pid, daemon):
    """A process's name changes as it is copied or promoted, but its program does not."""
    if pid == daemon:
        return "the daemon"
    if not is_alive(pid):
        return "zombies"
    program = Path(os.readlink(f"/proc/{pid}/exe")).name.split()[0]
    return f"keepers in {program}" if name(pid) == "kernel-keeper" else program


def mounts_in(namespace):
    """A namespace that only a descriptor holds has no process to ask, so a thread joins it."""

    def read(proc, held):
        checked(LIBC.unshare(CLONE_FS))
        checked(LIBC.setns(held.fileno(), CLONE_NEWNS))
        with open(os.open("thread-self/mountinfo", os.O_RDONLY, dir_fd=proc)) as table:
            return table.readlines()

    proc = os.open("/proc", os.O_PATH)
    try:
        with open(namespace) as held, ThreadPoolExecutor(1) as thread:
            return thread.submit(read, proc, held).result()
    finally:
        os.close(proc)


def mounts_on_host(folders):
    lines = Path("/proc/self/mountinfo").read_text().splitlines()
    return [line for line in lines if any(str(folder) in line for folder in folders)]


def count(family, daemon, folders):
    """By kind and holder. None while some thread is at work, and may hold a thing in passing."""
    found, namespaces = Counter(), {}
    for pid in family.members():
        holder, top = role(pid, daemon), Path(f"/proc/{pid}")
        found["processes", holder] += 1
        for thread in (top / "task").iterdir():
            title, _, rest = (thread / "stat").read_text().partition("(")[2].rpartition(") ")
            if rest[0] in "RD":
                return None
            is_pooled = pid == daemon and title in POOL_THREADS
            found["pool threads" if is_pooled else "threads", holder] += 1
        found["descriptors", holder] += len(descriptors := list((top / "fd").iterdir()))
        for link in [*descriptors, *(top / "ns").iterdir()]:
            with contextlib.suppress(FileNotFoundError):
                if NAMESPACE.fullmatch(target := os.readlink(link)):
                    namespaces[target] = link
                    found["namespace descriptors", holder] += link in descriptors
    for own in Path("/proc/thread-self/ns").iterdir():
        namespaces.pop(os.readlink(own), None)
    for target, link in namespaces.items():
        found["namespaces", kind := target.partition(":")[0]] += 1
        found["mounts", "in other namespaces"] += len(mounts_in(link)) if kind == "mnt" else 0
    found["mounts", "on the host"] = len(mounts_on_host(folders))
    return +found


def count_at_rest(family, daemon, folders):
    """A kernel replaces its checkpoint after its reply, so this looks until two looks agree."""

    def look():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            first = count(family, daemon, folders)
            time.sleep(0.1)
            return first == count(family, daemon, folders) and first

    return eventually(look, "the daemon's rest")


def memory_kib(family, daemon):
    """What is not backed by a file on a disk, for the largest process of each role."""
    found = Counter()
    for pid in family.members():
        holder = role(pid, daemon)
        found[holder] = max(found[holder], status_kib(pid, "RssAnon") + status_kib(pid, "RssShmem"))
    return found


def paths_in(folder):
    found = (f"{top}/{it}" for top, inner, files in os.walk(folder) for it in inner + files)
    return {os.path.relpath(path, folder) for path in found}
