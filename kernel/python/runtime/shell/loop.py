"""The event loop behind top-level await. It lasts, and knows which cell started what."""

from __future__ import annotations

import asyncio
import selectors
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from .imports import in_library
from .streams import say

# Tasks and callbacks inherit this, so what an older task starts belongs to the older cell.
_owner: ContextVar[object] = ContextVar("cell", default=None)

_CLEANUP_SECONDS = 0.25
_CANCEL_ROUNDS = 20


class Task(asyncio.Task[Any]):
    owner: object = None

    def cancel(self, msg: Any = None) -> bool:
        loop: Any = self.get_loop()
        # Cancelling a stopped cell must not spread to an older task that it awaits.
        if loop.ending and _owner.get() is loop.cell and self.owner is not loop.cell:
            return False
        return super().cancel(msg)


class _Executor(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(thread_name_prefix="asyncio")
        self.jobs: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        job = super().submit(function, *arguments, **options)
        self.jobs.add(job)
        job.add_done_callback(self.jobs.discard)
        return job


class _Transports(WeakValueDictionary[int, Any]):
    """Each connection enters the loop's table as it is made, and is marked with its cell."""

    def __setitem__(self, descriptor: int, transport: Any) -> None:
        transport._cellkeep_cell = _owner.get()
        super().__setitem__(descriptor, transport)


class Loop(asyncio.SelectorEventLoop):
    # asyncio offers no public way to what is scheduled.
    _ready: Any
    _scheduled: Any
    _selector: Any
    _default_executor: Any

    def __init__(self, describe: Callable[[BaseException], tuple[str, str, str]]) -> None:
        # An epoll set would add to the cost of every checkpoint.
        super().__init__(selectors.PollSelector())
        self._transports = _Transports()
        self._describe = describe
        self.ending = False
        self.in_cell: Coroutine[Any, Any, object] | None = None
        """Set while the loop runs for a top-level await, rather than because a cell ran it."""
        self._interruption: BaseException | None = None
        self.begin_cell()

    def begin_cell(self) -> None:
        self.cell = object()
        _owner.set(self.cell)

    def end_cell(self) -> None:
        """The next cell's `asyncio.to_thread` gets threads of its own, which its stop can end."""
        executor = self._default_executor
        if isinstance(executor, _Executor) and all(job.done() for job in list(executor.jobs)):
            self._default_executor = None
            executor.shutdown()

    def create_task(self, coro: Any, **options: Any) -> Any:
        if self.get_task_factory() is not None or self.is_closed():
            return super().create_task(coro, **options)
        task = Task(coro, loop=self, **options)
        task.owner = _owner.get()
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if executor is None and self._default_executor is None:
            self._default_executor = _Executor()
        return super().run_in_executor(executor, func, *args)

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error is None:
            super().default_exception_handler(context)
        elif not isinstance(error, KeyboardInterrupt | SystemExit):  # These ended a cell already.
            say(f"{context['message']}\n{self._describe(error)[2]}".rstrip())

    def run_cell(self, cell: Coroutine[Any, Any, object]) -> object:
        outcome: list[tuple[object, BaseException | None, Context]] = []

        async def watched() -> None:
            try:
                outcome.append((await cell, None, copy_context()))
            except BaseException as error:
                outcome.append((None, error, copy_context()))
            self.stop()

        self._interruption = None
        task = Task(watched(), loop=self, name="cell")
        task.owner = self.cell
        task.add_done_callback(lambda _: cell.close())  # It may be cancelled before it starts.
        try:
            self.in_cell = cell
            while not task.done():
                if self._interruption:
                    raise self._interruption
                self.run_forever()
        except BaseException:
            self.end_work_of_cell()
            raise
        finally:
            self.in_cell = self._interruption = None
        value, error, context = outcome.pop()
        # The cell ran in a copy of the context, where decimal and numpy keep their settings.
        for variable, setting in context.items():
            variable.set(setting)
        if error:
            raise error
        return value

    def interrupt(self, error: BaseException, frame: FrameType | None) -> bool:
        """Stops the running loop. True if the cell's own code runs, and must be raised in."""
        if self.ending:
            return False
        self._interruption = error
        self.call_soon_threadsafe(self.stop)
        if _owner.get() is not self.cell:
            return False
        while frame and frame.f_code is not Loop.run_cell.__code__:
            if frame.f_globals is not globals() and not in_library(frame.f_code.co_filename):
                return True
            frame = frame.f_back
        return False

    def suspended_frames(self) -> list[FrameType]:
        """The chain of awaits that the cell waits in, if it does."""
        frames = []
        step: Any = self.in_cell
        while (frame := getattr(step, "cr_frame", None)) and not step.cr_running:
            frames.append(frame)
            step = step.cr_await
        return frames

    def end_work_of_cell(self) -> bool:
        """Cancels the last cell's tasks, lets them clean up, and drops its timers and callbacks."""
        self.ending = True
        try:
            self._cancel_handles(self._scheduled)
            for _ in range(_CANCEL_ROUNDS):
                tasks = [task for task in asyncio.all_tasks(self) if self._owns(task)]
                for task in tasks:
                    self._cancel(task)
                self._run_until_done(tasks)
                self._close_connections()
                if not any(self._owns(task) for task in asyncio.all_tasks(self)):
                    self._drop_callbacks()
                    return True
            return False
        finally:
            self.ending = False

    def _close_connections(self) -> None:
        """Only a protocol written in a cell would call its code. Other connections stay usable."""
        for transport in list(self._transports.values()):
            protocol = transport.get_protocol()
            protocol = getattr(protocol, "_app_protocol", protocol)  # Behind TLS.
            if transport._cellkeep_cell is self.cell and type(protocol).__module__ == "__main__":
                transport.abort()
                # `connection_lost` runs in the next turn, or behind TLS in the one after.
                for _ in range(2):
                    self.stop()
                    self.run_forever()

    def _owns(self, task: asyncio.Task[Any]) -> bool:
        if isinstance(task, Task):
            return task.owner is self.cell
        return hasattr(task, "get_context") and self._is_cells(task.get_context())

    def _is_cells(self, context: Context) -> bool:
        return context.get(_owner) is self.cell

    def _cancel(self, task: Any) -> None:
        awaited = task._fut_waiter
        task.cancel()
        if awaited is None or awaited.done():
            return
        # What it awaits goes on, so it is woken as if that had been cancelled.
        for callback, context in list(awaited._callbacks or ()):
            if getattr(callback, "__self__", None) is task:
                awaited.remove_done_callback(callback)
                cancelled = self.create_future()
                cancelled.cancel()
                self.call_soon(callback, cancelled, context=context)

    def _run_until_done(self, tasks: list[asyncio.Task[Any]]) -> None:
        if not tasks:
            return
        deadline = self.time() + _CLEANUP_SECONDS
        timer = self.call_at(deadline, self.stop)
        for task in tasks:
            task.add_done_callback(self._note_ending)
        while self.time() < deadline and not all(task.done() for task in tasks):
            with suppress(KeyboardInterrupt, SystemExit):
                self.run_forever()
        timer.cancel()

    def _note_ending(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()
        self.stop()

    def _drop_callbacks(self) -> None:
        self._cancel_handles(self._scheduled)
        self._cancel_handles(self._ready)
        for task in asyncio.all_tasks(self):
            for callback, context in list(task._callbacks or ()):
                if self._is_cells(context):
                    task.remove_done_callback(callback)
        for key in list(self._selector.get_map().values()):
            reader, writer = key.data
            if reader and self._is_cells_own(reader):
                self.remove_reader(key.fd)
            if writer and self._is_cells_own(writer):
                self.remove_writer(key.fd)

    def _cancel_handles(self, handles: Any) -> None:
        for handle in list(handles):
            if self._is_cells_own(handle):
                handle.cancel()

    def _is_cells_own(self, handle: Any) -> bool:
        """Connections and the loop's wake-up may serve older cells, whoever last touched them."""
        target = getattr(handle._callback, "__self__", None)
        shared = isinstance(target, asyncio.BaseTransport) or (
            target is self and handle._callback.__name__ == "_read_from_self"
        )
        return not shared and self._is_cells(handle._context)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Lets `asyncio.run` work inside a cell that awaits. This loop stands still meanwhile."""
        task = asyncio.current_task()
        if task:
            asyncio._leave_task(self, task)
        asyncio._set_running_loop(None)
        try:
            yield
        finally:
            asyncio._set_running_loop(self)
            if task:
                asyncio._enter_task(self, task)
