"""What a promoted checkpoint must forget, and what the model must be told."""

from __future__ import annotations

import threading
from sys import modules

from .shell.patches import assign

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ._guest import Losses

_NAMED_AT_MOST = 8
_KILLED = -9
_ROLLED_BACK = "its processes ended when the kernel was rolled back or copied"
_DEAD_TEMPORARY_FILE = (
    " changed a temporary file, which is now dead. Make again what it held, such as a "
    "database's temporary tables or the data that it had spilled."
)


def forget_children() -> list[str]:
    """They were killed with the kernel. Returns the kinds of pool that cannot be used again."""
    pools = sorted({*_end_process_pools(), *_end_process_executors()})
    if multiprocessing := modules.get("multiprocessing.process"):
        for child in list(multiprocessing._children):
            if child._popen and child._popen.returncode is None:
                child._popen.returncode = _KILLED
        multiprocessing._children.clear()
    # These start again on demand.
    for name in (
        "multiprocessing.resource_tracker",
        "joblib.externals.loky.backend.resource_tracker",
    ):
        if tracker := getattr(modules.get(name), "_resource_tracker", None):
            assign(tracker, _fd=None, _pid=None)
    if server := getattr(modules.get("multiprocessing.forkserver"), "_forkserver", None):
        assign(server, _forkserver_pid=None, _forkserver_alive_fd=None, _forkserver_address=None)
    return pools


def _ignore(*_: object) -> None:
    pass


def _end_process_pools() -> Iterable[str]:
    """Its new workers, and `terminate`, would wait for ever for a lock that an old one held."""
    if "multiprocessing.pool" in modules:
        from .pools import process_pools

        for pool in process_pools():
            if hasattr(pool._inqueue, "_rlock") and pool._state != "TERMINATE":
                pool._state = "TERMINATE"
                assign(pool._worker_handler, _state="TERMINATE")
                pool._terminate.cancel()
                for job in list(pool._cache.values()):
                    _fail(job)
                yield "multiprocessing pool"


def _fail(job: Any) -> None:
    """Nobody is to wait for ever for work that was under way."""
    if hasattr(job, "_event"):
        job._success, job._value = False, RuntimeError(_ROLLED_BACK)
        job._event.set()
    else:
        job._set(job._index, (False, RuntimeError(_ROLLED_BACK)))


def _end_process_executors() -> Iterable[str]:
    """Each finds out by itself, but perhaps only after the next cell has given it work."""
    for thread in threading.enumerate():
        if type(thread).__name__ != "_ExecutorManagerThread":
            continue
        executor = vars(thread).get("executor_reference", _ignore)()
        if hasattr(executor, "_flags"):
            # This one is joblib's, which makes a new one when it finds none.
            package = type(thread).__module__.rpartition(".")[0]
            vars(modules[package + ".reusable_executor"])["_executor"] = None
        elif executor is not None:
            assign(executor, _broken=_ROLLED_BACK)
            yield "ProcessPoolExecutor"


def describe(losses: Losses, pools: list[str], workspace: str) -> list[str]:
    def files(paths: list[str]) -> str:
        return _listed(repr(path.removeprefix(workspace + "/")) for path in paths)

    # What a copy finds changed is its relatives' doing.
    who = "another kernel" if losses["is_copy"] else "the cell"
    sentences = (
        ("Close and reopen {}: the old handles are dead.", files(losses["dead_files"])),
        (who.capitalize() + _DEAD_TEMPORARY_FILE, losses["dead_temporary_file"]),
        (f"Still open, with whatever {who} wrote: {{}}.", files(losses["changed_files"])),
        ("These connections were reset: {}.", _listed(losses["connections"])),
        ("Create a new {}.", " and ".join(dict.fromkeys(pools + losses["broken_kinds"]))),
        ("Shared memory keeps what the cell wrote to it.", losses["shared_memory"]),
    )
    return [sentence.format(what) for sentence, what in sentences if what]


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMED_AT_MOST
    return ", ".join(distinct[:_NAMED_AT_MOST]) + (f" and {more} more" if more > 0 else "")
