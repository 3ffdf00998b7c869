"""Nothing that a cell starts or stores outlives its session, or a manager that was killed."""

import os
import signal
from pathlib import Path

import pytest
from hosts.fixtures import LEVELS, value
from support.client import eventually
from support.processes import descendants, is_alive, name

pytestmark = pytest.mark.parametrize("level", [*LEVELS, "off"])

STRAYS = """
import os, signal, subprocess
deaf = lambda: [signal.signal(it, signal.SIG_IGN) for it in (signal.SIGHUP, signal.SIGTERM)]
subprocess.Popen(['sleep', '121'])
subprocess.Popen(['sleep', '121'], start_new_session=True, preexec_fn=deaf)
subprocess.run('setsid sh -c "sleep 121 &" &', shell=True)
stopped = subprocess.Popen(['sleep', '121'], start_new_session=True)
stopped.send_signal(signal.SIGSTOP)
os.makedirs(os.environ['TMPDIR'] + '/locked/in'); os.chmod(os.environ['TMPDIR'] + '/locked', 0)
print(os.environ['TMPDIR'])
"""

# One process at a time, each with a new id and session, for a minute at most.
RELAY = """
import os, time
beat = os.open('beat', os.O_WRONLY)
if not os.fork():
    end = time.monotonic() + 60
    while time.monotonic() < end and not os.fork():
        os.setsid(); time.sleep(0.001)
    os._exit(0)
os.close(beat)
"""


def sleepers(manager):
    def sleeps(pid):
        try:
            return Path(f"/proc/{pid}/cmdline").read_bytes() == b"sleep\x00121\x00"
        except OSError:
            return False

    return list(filter(sleeps, descendants(manager.process.pid)))


def start_strays(manager, **params):
    """Their ids and the session's temporary folder."""
    cell = manager.py(STRAYS, **params)
    value(cell)
    eventually(lambda: len(sleepers(manager)) == 4, "the strays to start")
    scratch = Path(cell["output"].strip())
    assert (scratch / "locked").exists()
    return sleepers(manager), scratch


def test_closing_a_session_ends_its_processes_and_its_folder(serve, level):
    manager = serve("--sandbox", level)
    value(manager.py("import subprocess; mine = subprocess.Popen(['sleep', '60'])"))
    strays, scratch = start_strays(manager, session="closing")

    manager.call("session.close", session="closing")

    assert list(filter(is_alive, strays)) == []
    eventually(lambda: not scratch.exists(), "the folder to go")
    assert value(manager.py("mine.poll() is None")) == "True"


def test_a_reset_ends_the_old_kernels_processes(serve, level):
    manager = serve("--sandbox", level)
    strays, _ = start_strays(manager)
    value(manager.py("1", reset=True))
    eventually(lambda: not any(map(is_alive, strays)), "the strays to end")


def test_the_end_of_the_manager_leaves_nothing(serve, level):
    manager = serve("--sandbox", level)
    strays, scratch = start_strays(manager)
    everyone = descendants(manager.process.pid)

    assert manager.close() == 0

    assert list(filter(is_alive, strays)) == []
    assert not scratch.exists()
    eventually(lambda: not any(map(is_alive, everyone)), "every process to end")


def test_killing_all_that_is_named_cellkeep_leaves_no_process(serve, level):
    manager = serve("--sandbox", level)
    start_strays(manager)
    everyone = [*descendants(manager.process.pid), manager.process.pid]

    for pid in [pid for pid in everyone if "cellkeep" in name(pid)]:
        os.kill(pid, signal.SIGKILL)

    eventually(lambda: not any(map(is_alive, everyone)), "every process to end")


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_a_killed_manager_leaves_no_process_and_the_next_removes_its_folder(serve, level, busy):
    manager = serve("--sandbox", level)
    _, scratch = start_strays(manager)
    if busy:
        spin = "import time; end = time.time() + 120; print('on')\nwhile time.time() < end: pass"
        manager.until_output(manager.py(spin, timeout=0), "on")
    everyone = descendants(manager.process.pid)

    manager.process.kill()

    eventually(lambda: not any(map(is_alive, everyone)), "every process to end")
    assert scratch.exists()
    serve().call("info")
    eventually(lambda: not scratch.exists(), "the folder to go")


def test_a_process_that_keeps_changing_its_id_is_caught(serve, workspace, level):
    os.mkfifo(workspace / "beat")
    with open(os.open(workspace / "beat", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as beat:
        manager = serve("--sandbox", level)
        value(manager.py(RELAY))
        # A FIFO reads as empty while anyone can write it, and as ended once nobody can.
        assert beat.read(1) is None
        manager.call("session.close")
        assert beat.read(1) == b""
