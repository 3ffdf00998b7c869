"""Event loops on threads of their own.

All connections live on one of them, the I/O loop, and only it touches their state. That is what
makes the clients safe from any thread and any other loop.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()
_tasks: set["asyncio.Task[Any]"] = set()


def _loop(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        if name not in _loops:
            _loops[name] = asyncio.SelectorEventLoop()
            threading.Thread(target=_loops[name].run_forever, name=name, daemon=True).start()
        return _loops[name]


def _forget_threads() -> None:
    global _starting
    _starting = threading.Lock()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def io_loop() -> asyncio.AbstractEventLoop:
    return _loop("cellkeep-io")


def tool_loop() -> asyncio.AbstractEventLoop:
    """For a blocking client's async tools, so that one which blocks delays no answer."""
    return _loop("cellkeep-tools")


def block_on(work: Coroutine[Any, Any, T]) -> T:
    outcome = asyncio.run_coroutine_threadsafe(work, io_loop())
    try:
        return outcome.result()
    finally:
        # After Ctrl-C, the work must not go on unseen.
        outcome.cancel()


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def spawn(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Starts a task and holds on to it, which the loop does not."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
