"""The threads behind `parallel`. They end with the call, so they belong to its cell."""

from __future__ import annotations

from collections import deque
from contextvars import copy_context
from threading import Thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .host import Host


def run_all(thunks: list[Callable[[], Any]], host: Host) -> list[Any]:
    for index, thunk in enumerate(thunks):
        if not callable(thunk):
            raise TypeError(
                f"parallel() takes functions without arguments, such as lambda: f(x), "
                f"but item {index} is of type {type(thunk).__name__}"
            )
    results: list[Any] = [None] * len(thunks)
    errors: dict[int, BaseException] = {}
    waiting = deque(enumerate(thunks))
    context = copy_context()

    def work() -> None:
        while True:
            try:
                index, thunk = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = context.copy().run(thunk)
            except BaseException as error:
                errors[index] = error
                if host.stop_requested():
                    return

    workers: list[Thread] = []
    try:
        for number in range(min(host.parallel_width, len(thunks))):
            worker = Thread(target=work, name=f"parallel-{number}", daemon=True)
            worker.start()
            workers.append(worker)
        for worker in workers:
            worker.join()
    except BaseException:
        waiting.clear()
        # A stop ends the cell's threads by itself, and must not wait for their work.
        if not host.stop_requested():
            for worker in workers:
                worker.join()
        raise
    if errors:
        raise errors[min(errors)]
    return results
