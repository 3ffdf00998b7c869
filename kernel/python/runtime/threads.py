"""Which cell a thread belongs to, and how it is ended."""

from __future__ import annotations

import os
import threading
from _thread import _count, get_ident
from sys import _current_frames, modules
from time import monotonic, sleep

from . import _guest
from .shell.patches import assign

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .pools import Pool

_MAIN = get_ident()
_POLL_SECONDS = 0.0005
# A native library's busy threads look like new ones, and delay a stop by this much.
_BEGIN_SECONDS = 0.1

_running: dict[int, Any] = threading._active  # type: ignore[attr-defined]
_starting: dict[Any, Any] = threading._limbo  # type: ignore[attr-defined]
_any_was_started = False


def track() -> None:
    """Has each thread remember its cell. One that another thread starts belongs where that does."""
    original = threading.Thread.start

    def start(self: Any) -> None:
        global _any_was_started
        _any_was_started = True
        if getattr(self, "_ident", None) is None:
            parent = get_ident()
            self._cellkeep_cell = _guest.cell() if parent == _MAIN else owner(_running.get(parent))
        original(self)

    start.__doc__, start.__qualname__ = original.__doc__, original.__qualname__
    threading.Thread.start = start  # type: ignore[method-assign]


def owner(thread: object) -> int | None:
    return getattr(thread, "_cellkeep_cell", None)


def adopt_main_thread() -> None:
    """For a process that was copied without CPython's fork hooks."""
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]


def renumber(new_ids: dict[int, int]) -> None:
    """In a promoted checkpoint, Linux knows each thread by a new id."""
    for thread in list(_running.values()):
        assign(thread, _native_id=new_ids.get(thread.native_id, thread.native_id))
    adopt_main_thread()


def have_been_started() -> bool:
    """Whether any thread but the main one may have run Python. It may have ended since."""
    return _any_was_started or _count() > 0


def _others() -> dict[int, FrameType]:
    frames = _current_frames()
    del frames[_MAIN]
    return frames


def _child_processes() -> set[Any]:
    module = modules.get("multiprocessing.process")
    return set(module._children) if module else set()


class CellWork:
    """The threads and `multiprocessing` children of the cell that is about to start."""

    def __init__(self) -> None:
        self._cell = _guest.cell()
        self._older_threads = set(_others()) if _count() else ()
        self._older_processes = _child_processes()
        self._interrupted: dict[object, Pool | None] = {}

    def interrupt(self) -> bool:
        """Raises `SystemExit` once in each thread that runs the cell's code. True if any lives."""
        if not (_count() or _starting):
            return False
        from . import pools

        alive = any(owner(thread) == self._cell for thread in list(_starting))
        for ident, frame in _others().items():
            thread: Any = _running.get(ident)
            if not self._owns(ident, thread):
                continue
            pool, key = pools.of(thread), thread or ident
            if pool:
                pool.cancel()
                # One that was interrupted may yet die of it on the way back to its queue.
                is_calm = key not in self._interrupted or _guest.are_asleep([thread.native_id])
                if is_calm and pool.is_idle(frame):
                    continue
            alive = True
            if key not in self._interrupted and (not pool or pool.runs_cell_code(frame)):
                self._interrupted[key] = pool
                _guest.raise_in_thread(ident, SystemExit)
                _wake(frame)
        return alive

    def _owns(self, ident: int, thread: object) -> bool:
        if hasattr(thread, "_cellkeep_cell"):
            return owner(thread) == self._cell
        return ident not in self._older_threads

    def end(self) -> None:
        if "multiprocessing.pool" in modules:
            from . import pools

            pools.terminate_process_pools(lambda thread: owner(thread) == self._cell)
        # The keeper sees to most children, but a fork server's are not the kernel's.
        for process in _child_processes() - self._older_processes:
            if process.is_alive():
                process.kill()
        _let_new_threads_begin()
        while self.interrupt():
            sleep(_POLL_SECONDS)
        for pool in filter(None, self._interrupted.values()):
            pool.recover()


def _let_new_threads_begin() -> None:
    """One from `_thread.start_new_thread` is unknown to Python until it has had its first turn."""
    deadline = monotonic() + _BEGIN_SECONDS
    while monotonic() < deadline:
        known = {thread.native_id for thread in list(_running.values())}
        others = [n for n in map(int, os.listdir("/proc/self/task")) if n not in known]
        if not others or _guest.are_asleep(others):
            return
        sleep(_POLL_SECONDS)


def _wake(frame: FrameType) -> None:
    """Ends the wait that events, queues, semaphores and timers all come down to."""
    if frame.f_code is threading.Condition.wait.__code__:
        waiter = frame.f_locals.get("waiter")
        if waiter is not None and waiter.locked():
            waiter.release()
