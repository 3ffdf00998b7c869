"""A keeper that is held still cannot keep its cell alive."""

import contextlib
import ctypes
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agents import GATED
from support.client import PATIENCE, eventually
from support.processes import descendants, is_alive
from support.python_kernel import keepers, running, start, value

LEVELS = ["strict", "basic", "off"]
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
# One child, and one orphan in a session of its own. All end by themselves in time.
FAMILY = """
import subprocess, time
subprocess.Popen(['sleep', '150'])
subprocess.run('sleep 150 &', shell=True, start_new_session=True)
print('ready')
time.sleep(150)
"""


@contextlib.contextmanager
def busy_family(manager):
    """Gives the cell, its keeper and its two children."""
    value(manager, "x = 1")
    cell = start(manager, FAMILY)
    eventually(lambda: len(running(manager, "sleep 150")) == 2, "both children")
    [keeper] = keepers(manager)
    handle = os.pidfd_open(keeper)
    try:
        yield cell, keeper, running(manager, "sleep 150")
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGCONT)
        os.close(handle)


def suspend(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state(pid) == "T", "the suspension")


def state(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0]


def hold_as_a_debugger(pid):
    """SIGCONT does not undo this. It lasts until the calling thread ends."""
    libc = ctypes.CDLL(None, use_errno=True)
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert libc.ptrace(request, pid, None, None) == 0, os.strerror(ctypes.get_errno())
    eventually(lambda: state(pid) == "t", "the hold")


@pytest.mark.parametrize("level", LEVELS)
def test_a_stop_wakes_a_suspended_keeper_and_keeps_the_variables(serve, level):
    manager = serve("--sandbox", level)
    with busy_family(manager) as (cell, keeper, children):
        suspend(keeper)
        assert manager.call("stop", cellId=cell["runId"])["kernelState"] == "kept"
        assert not any(map(is_alive, children))
        assert value(manager, "x") == "1"


@pytest.mark.parametrize("level", LEVELS)
def test_a_suspended_keeper_ends_everything_when_its_manager_is_killed(serve, level):
    manager = serve("--sandbox", level)
    with busy_family(manager) as (_, keeper, _):
        family = [keeper, *descendants(keeper)]
        suspend(keeper)
        manager.process.kill()
        eventually(lambda: not any(map(is_alive, family)), "the family's end")


def test_a_stop_that_reaches_the_keeper_after_the_cells_end_loses_nothing(serve, workspace):
    manager = serve("--sandbox", "off", "--interrupt-grace", 0.001)
    value(manager, "x = 1")
    cell = start(manager, f"print('ready')\n{GATED}")
    [keeper] = keepers(manager)
    before = set(descendants(keeper))
    with ThreadPoolExecutor(1) as debugger:
        for thread in os.listdir(f"/proc/{keeper}/task"):
            debugger.submit(hold_as_a_debugger, int(thread)).result()
        stopping = manager.start("stop", cellId=cell["runId"])
        assert manager.call("peek", cellId=cell["runId"])["state"] == "cancelled"
        (workspace / "go").touch()
        eventually(lambda: set(descendants(keeper)) - before, "the next checkpoint")
    assert stopping.result(PATIENCE)["kernelState"] == "kept"
    assert value(manager, "x") == "1"


@pytest.mark.slow
@pytest.mark.namespaces
def test_the_manager_overrules_a_keeper_that_cannot_be_woken(serve):
    def scene(manager, ending):
        with busy_family(manager) as (cell, keeper, _):
            family = descendants(keeper)
            value(manager, "y = 2", session="other")
            hold_as_a_debugger(keeper)
            if ending == "stop":
                assert manager.call("stop", cellId=cell["runId"])["kernelState"] == "lost"
            elif ending == "close":
                manager.call("session.close")
            else:
                assert manager.close() == 0
            assert not any(map(is_alive, family)), ending
            eventually(lambda: not is_alive(keeper), "the keeper's end")
            if ending != "exit":
                assert (value(manager, "y", session="other"), value(manager, "3")) == ("2", "3")

    # Each scene waits out the keeper's time, so they run side by side.
    cases = list(itertools.product(LEVELS, ["stop", "close", "exit"]))
    with ThreadPoolExecutor(len(cases)) as pool:
        scenes = [pool.submit(scene, serve("--sandbox", level), end) for level, end in cases]
    for played in scenes:
        played.result()
