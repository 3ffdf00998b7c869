"""Threads that libraries keep for later work. A stop waits for them only while they have some.

They are recognised by private names. Where a name changes, its thread counts as any other, and
`shell/patches.py` says so.
"""

from __future__ import annotations

from _queue import Empty
from sys import modules
from threading import Semaphore
from threading import enumerate as active_threads

from .shell.patches import assign, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

_LOCK_SECONDS = 0.05


def of(thread: Any) -> Pool | None:
    target = getattr(thread, "_target", None)
    if target is None:
        target = type(thread)
    try:
        kind = _KINDS[target.__module__.rpartition("externals.")[2], target.__name__]
    except (AttributeError, LookupError):
        return None
    try:
        return kind(thread)
    except (AttributeError, LookupError, StopIteration) as error:
        # A thread drops its target and then its arguments as it ends.
        if hasattr(thread, "_target"):
            report(target.__module__, repr(error))
        return None


def terminate_process_pools(is_cells: Callable[[Any], bool]) -> None:
    """Left alone, a pool would replace its workers as they are killed."""
    for pool in process_pools():
        if is_cells(pool._worker_handler):
            if hasattr(pool._inqueue, "_rlock"):
                _kill_workers(pool)
            pool.terminate()


def _kill_workers(pool: Any) -> None:
    """`terminate` would wait for ever for a lock that an interrupted worker took with it."""
    assign(pool._worker_handler, _state="TERMINATE")
    pool._change_notifier.put(None)
    pool._worker_handler.join()
    for worker in pool._pool:
        worker.kill()
        worker.join()
    for lock in (pool._inqueue._rlock, pool._outqueue._wlock):
        lock.acquire(timeout=_LOCK_SECONDS)
        lock.release()


def process_pools() -> list[Any]:
    finalizers = list(modules["multiprocessing.util"]._finalizer_registry.values())
    owners = (reference() for f in finalizers if (reference := getattr(f, "_weakref", None)))
    return [pool for pool in owners if hasattr(pool, "_worker_handler")]


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


class Pool:
    """One thread's part in its pool."""

    def __init__(self, thread: Any) -> None:
        self.thread = thread

    def is_idle(self, frame: FrameType) -> bool:
        """Whether it has no work, though it may not have gone back to sleep yet."""
        return True

    def runs_cell_code(self, frame: FrameType) -> bool:
        return False

    def cancel(self) -> None:
        """Drops the work that has not started."""

    def recover(self) -> None:
        """Called after the thread was interrupted, which it may not have survived."""


class _ExecutorWorker(Pool):
    def __init__(self, thread: Any) -> None:
        super().__init__(thread)
        self._executor = thread._args[0]
        self._queue = next(part for part in thread._args if hasattr(part, "get_nowait"))

    def is_idle(self, frame: FrameType) -> bool:
        executor = self._executor()
        # A pool that is closing passes a marker from worker to worker.
        is_open = executor is not None and not executor._shutdown
        return not self.runs_cell_code(frame) and (self._queue.empty() or not is_open)

    def runs_cell_code(self, frame: FrameType) -> bool:
        for caller in _outwards(frame):
            module = caller.f_globals.get("__name__", "")
            if module == "concurrent.futures.thread" and caller.f_code.co_name == "run":
                future = getattr(caller.f_locals.get("self"), "future", None)
                if future is not None and future._state == "RUNNING":
                    return True
            elif not module.startswith(("concurrent.futures", "threading", "asyncio", "weakref")):
                return True
        return False

    def cancel(self) -> None:
        markers = 0
        try:
            while True:
                if item := self._queue.get_nowait():
                    item.future.cancel()
                else:
                    markers += 1
        except Empty:
            for _ in range(markers):
                self._queue.put(None)

    def recover(self) -> None:
        if executor := self._executor():
            executor._threads.intersection_update(active_threads())
            assign(executor, _idle_semaphore=Semaphore(0))


class _AnyioWorker(Pool):
    def __init__(self, thread: Any) -> None:
        super().__init__(thread)
        self._queue = thread.queue

    def is_idle(self, frame: FrameType) -> bool:
        # The order to stop counts as a task.
        return bool(self._queue.unfinished_tasks <= getattr(self.thread, "stopping", 0))

    def runs_cell_code(self, frame: FrameType) -> bool:
        return not self.is_idle(frame)


class _QueueFeeder(Pool):
    def __init__(self, thread: Any) -> None:
        super().__init__(thread)
        self._buffer = thread._args[0]

    def is_idle(self, frame: FrameType) -> bool:
        return not self._buffer and not any(
            caller.f_code.co_name in ("send_bytes", "dumps") for caller in _outwards(frame)
        )


class _ProcessExecutorManager(Pool):
    def __init__(self, thread: Any) -> None:
        super().__init__(thread)
        self._pending = thread.pending_work_items

    def is_idle(self, frame: FrameType) -> bool:
        return not self._pending


class _ProcessPoolThread(Pool):
    """A handler of a `multiprocessing` pool, or a worker of its `ThreadPool`."""

    def __init__(self, thread: Any) -> None:
        super().__init__(thread)
        owners = [pool for pool in process_pools() if thread in self._threads_of(pool)]
        self._pool = owners[0] if owners else None

    @staticmethod
    def _threads_of(pool: Any) -> list[Any]:
        return [pool._worker_handler, pool._task_handler, pool._result_handler, *pool._pool]

    def is_idle(self, frame: FrameType) -> bool:
        return self._pool is not None and not self._pool._cache

    def runs_cell_code(self, frame: FrameType) -> bool:
        return any(caller.f_code.co_name == "worker" for caller in _outwards(frame))


_KINDS: dict[tuple[str, str], type[Pool]] = {
    ("anyio._backends._asyncio", "WorkerThread"): _AnyioWorker,
    ("concurrent.futures.thread", "_worker"): _ExecutorWorker,
    ("concurrent.futures.process", "_ExecutorManagerThread"): _ProcessExecutorManager,
    ("loky.process_executor", "_ExecutorManagerThread"): _ProcessExecutorManager,
    ("loky.backend.queues", "_feed"): _QueueFeeder,
    ("multiprocessing.queues", "_feed"): _QueueFeeder,
    ("multiprocessing.pool", "_handle_results"): _ProcessPoolThread,
    ("multiprocessing.pool", "_handle_tasks"): _ProcessPoolThread,
    ("multiprocessing.pool", "_handle_workers"): _ProcessPoolThread,
    ("multiprocessing.pool", "worker"): _ProcessPoolThread,
    ("tqdm._monitor", "TMonitor"): Pool,
}
