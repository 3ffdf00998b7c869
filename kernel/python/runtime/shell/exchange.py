"""A cell's inputs, and its result as data."""

from __future__ import annotations

import os
import sys

from .limits import JSON_BYTES, bounded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .runner import Shell

_TOO_LARGE = f"its JSON passes {JSON_BYTES >> 20} MiB; write it to a file"


class Finish(BaseException):
    """Ends a cell that called `finish`. `except Exception` lets it pass."""


class Exchange:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._wants_json = False
        self.finished: tuple[object] | None = None

    def names(self) -> dict[str, object]:
        return {"finish": self.finish, "to_data": self.to_data}

    def finish(self, value: object = None) -> NoReturn:
        """Ends the cell at once as completed, and gives the caller this value as data."""
        ending = Finish(value)
        # Noted now, it counts even if the cell swallows the exception. Another thread or a task may
        # be an earlier cell's, so there it counts only if the exception reaches this cell.
        asyncio = sys.modules.get("asyncio")
        if self._shell.is_main_thread() and not (asyncio and asyncio._get_running_loop()):
            self.is_finished_by(ending)
        raise ending

    def is_finished_by(self, error: BaseException) -> bool:
        """Takes an exception that is leaving the cell. A task group may have wrapped a `Finish`."""
        inner = error.exceptions if type(error).__name__ == "BaseExceptionGroup" else ()  # type: ignore[attr-defined]
        for each in (error, *inner):
            if isinstance(each, Finish) and self.finished is None and not self._shell.is_forked():
                self.finished = (each.args[0],)
                self._send(each.args[0], is_finished=True)
        return self.finished is not None or isinstance(error, Finish)

    def to_data(self, value: object) -> Any:
        """The value as the plain data that a caller or a tool would get."""
        from . import data

        return data.loads(data.dumps(value))

    def begin(self) -> None:
        self._wants_json, self.finished = False, None

    def bind(self, text: str | None) -> None:
        """`text` is the kernel crate's `Bindings`, as JSON."""
        if text is None:
            return self._shell.tools.begin_cell([])
        from . import data

        bindings = data.loads(text)
        self._wants_json = bindings["wantsJson"]
        self._shell.tools.begin_cell(bindings["bareTools"])
        loaded = [(name, self._unpickle(name, path)) for name, path in bindings["pickles"]]
        self._shell.namespace.update(bindings["inputs"] + loaded)

    def _unpickle(self, name: str, path: str) -> object:
        import pickle

        path = self._shell.helpers.resolve(path)
        with open(path, "rb") as file:
            os.remove(path)
            try:
                return pickle.load(file)
            except Exception as error:
                raise pickle.UnpicklingError(f"the input {name!r} did not load: {error}") from error

    @property
    def gives_data(self) -> bool:
        return self._wants_json or self.finished is not None

    def conclude(self, value: object) -> None:
        """Takes the value of the cell's last expression."""
        if self._wants_json and self.finished is None:
            self._send(value, is_finished=False)

    def _send(self, value: object, *, is_finished: bool) -> None:
        from . import data

        try:
            # Each item of an array takes two bytes at least, and converting them all is slow.
            items = getattr(value, "size", 0) if hasattr(type(value), "shape") else 0
            if isinstance(items, int) and items > JSON_BYTES // 2:
                raise ValueError(_TOO_LARGE)
            is_json, text = True, data.dumps(value)
            if len(text.encode()) > JSON_BYTES:
                raise ValueError(_TOO_LARGE)
        except Exception as error:
            is_json, text = False, bounded(str(error) or type(error).__name__)
        self._shell.host.send_data(is_json, text, is_finished)
