"""Fuzzes what a Python kernel reads of itself in /proc, by having it hold odd things.

They must be the same after a rollback, and in a fork that has files of its own.
"""

import random
from pathlib import Path
from typing import Any

from _seeded import main, mutate, serve
from support.python_kernel import crash, value

SCRAPS = [*" \t\n\r\\()é\udcff", ") Z ", "\\012", "\nVmFlags: dc", "\nlock:"]
CELL = """
import ctypes, fcntl, mmap, os, select, threading
libc = ctypes.CDLL(None)
file = open(name, 'w+b'); file.truncate(8192)
mapped = mmap.mmap(file.fileno(), 4096, offset=4096)
locked = open(name + '.lock', 'w+b'); fcntl.lockf(locked, fcntl.LOCK_SH, length, start)
counter = os.eventfd(0); os.eventfd_write(counter, start)
watcher = select.epoll(); watcher.register(counter, select.EPOLLIN)
timer = ctypes.c_void_p(); libc.timer_create(1, None, ctypes.byref(timer))
go = threading.Event()
def work():
    libc.prctl(15, os.fsencode(name)); go.wait()
thread = threading.Thread(target=work); thread.start()

def facts():
    lock = open(f'/proc/self/fdinfo/{locked.fileno()}').read().split()[-2:]
    count = os.eventfd_read(counter); os.eventfd_write(counter, count)
    mapped[0] += 1
    with open(name, 'rb') as again:
        reaches_file = again.read()[4096] == mapped[0]
    mapped[0] -= 1
    has_timer = libc.timer_getoverrun(timer) == 0
    return lock, count, watcher.poll(0), has_timer, thread.is_alive(), reaches_file
facts()
"""


def fuzz_once(chance: random.Random, manager: Any, workspace: Path) -> None:
    start, length = (chance.getrandbits(chance.choice([1, 31, 61])) for _ in range(2))
    text = f"name, start, length = {(mutate(chance, 'a', SCRAPS) or 'a', start + 1, length)!a}"
    before = value(manager, text + CELL)
    crash(manager)
    assert value(manager, "facts()") == before
    manager.call("session.fork", files="own", **{"as": "fork"})
    assert (there := value(manager, "facts()", session="fork")) == before, (there, before)
    for session in ("fork", "default"):
        manager.call("session.close", session=session)
    for file in workspace.iterdir():
        file.unlink()


with serve() as (client, workspace):
    main(fuzz_once, client, workspace)
