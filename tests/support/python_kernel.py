"""Shorthands for the tests of how Python cells stop, crash and come back."""

from pathlib import Path
from textwrap import dedent

from support.processes import descendants, is_alive, name

# No signal handler runs during this, so only a kill ends it.
STUCK_IN_C = "sum(range(10**13))"
# All in one call, so that no interrupt can land between the word and the loop.
READY_THEN_STUCK = (
    "import itertools, os; sum(itertools.chain(map(os.write, [1], [b'ready']), range(10**13)))"
)
PLAIN_NOTE = (
    "Variables are as they were before this cell; "
    "its changes to files and other outside effects stand."
)


def value(manager, code, **params):
    cell = manager.py(dedent(code), **params)
    assert cell["state"] == "completed", cell
    return cell.get("value")


def start(manager, code, **params):
    """Returns the detached cell once it has printed `ready`."""
    return manager.until_output(manager.py(dedent(code), timeout=0, **params), "ready")


def stop(manager, code, **params):
    cell = manager.call("stop", cellId=start(manager, code, **params)["runId"])
    assert (cell["state"], cell["cause"]) == ("cancelled", "stop"), cell
    return cell


def crash(manager, before="", expect="rolledBack"):
    cell = manager.py(dedent(before) + "\nimport os; os.abort()")
    assert (cell["state"], cell["cause"], cell["kernelState"]) == ("failed", "crash", expect), cell
    return cell


def note_of_crash(manager, before=""):
    """What the note says beyond what every rollback's does."""
    note = crash(manager, before)["interruptNote"]
    assert note.startswith(PLAIN_NOTE), note
    return note.removeprefix(PLAIN_NOTE).strip()


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
    except OSError:
        return ""


def running(manager, command):
    """The manager's live descendants with this command line."""
    found = descendants(manager.process.pid)
    return [pid for pid in found if command_line(pid) == command and is_alive(pid)]


def keepers(manager):
    return [pid for pid in descendants(manager.process.pid) if name(pid) == "kernel-keeper"]


def kernel_pid(manager):
    """Of the only kernel, as the test sees it. Until a rollback, it is the keeper's first child."""
    [keeper] = keepers(manager)
    return descendants(keeper)[0]
