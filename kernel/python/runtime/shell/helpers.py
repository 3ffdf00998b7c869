"""The functions that every cell has without an import."""

from __future__ import annotations

import os
import sys

from .limits import bounded
from .streams import PRINT, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from .runner import Shell

_LOCAL = "local://"


class Helpers:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def names(self) -> dict[str, object]:
        own = ("log", "phase", "display", "read", "write", "env", "parallel", "pipeline")
        return {"print": PRINT} | {name: getattr(self, name) for name in own}

    def log(self, *text: object) -> None:
        """Writes a line of progress to the cell's output."""
        say(" ".join(map(str, text)))
        if 0 < len(text) <= 2 and all(hasattr(type(each), "__pow__") for each in text):
            from .logarithm import hint_if_meant

            hint_if_meant(sys._getframe().f_back)

    def phase(self, title: object) -> None:
        """Names what the cell is doing now, for whoever looks at it."""
        self._shell.host.phase(bounded(str(title)))

    def display(self, *values: object, mime_type: str | None = None, **options: Any) -> object:
        """Shows plain data as JSON, text as Markdown, an image, a figure or a `_repr_*_` form.

        It takes Jupyter's `raw`, `include`, `exclude` and `display_id` too.
        """
        return self._shell.displays().display(*values, mime_type=mime_type, **options)

    def read(self, path: str | os.PathLike[str], offset: int = 1, limit: int | None = None) -> str:
        """The text of a UTF-8 file: `limit` lines from line `offset`, counted from 1."""
        from itertools import islice

        if offset < 1:
            raise ValueError(f"offset counts lines from 1, so it cannot be {offset}")
        if limit is not None and limit < 0:
            raise ValueError(f"limit is a number of lines, so it cannot be {limit}")
        with open(self.resolve(path), encoding="utf-8-sig") as file:
            return "".join(islice(file, offset - 1, None if limit is None else offset - 1 + limit))

    def write(self, path: str | os.PathLike[str], text: str, *, append: bool = False) -> None:
        """Writes a UTF-8 file and makes its folders. `local://x` is in the session's scratch."""
        if not isinstance(text, str):
            raise TypeError(f"write() takes text, not {type(text).__name__}")
        # Encoded first, so that bad text does not cost the file its contents.
        data, target = text.encode(), self.resolve(path)
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        with open(target, "ab" if append else "wb") as file:
            file.write(data)
        if target.endswith(".py"):
            _forget_compiled(target)

    def resolve(self, path: str | os.PathLike[str]) -> str:
        path = os.fspath(path)
        if not path.startswith(_LOCAL):
            return path
        inside = os.path.normpath(path.removeprefix(_LOCAL).lstrip("/"))
        if inside.split("/")[0] == "..":
            raise ValueError(f"{path} leads out of the session's scratch folder")
        return os.path.join(self._shell.host.scratch, inside)

    def env(self, key: str | None = None, value: object = None) -> dict[str, str] | str | None:
        """All of the kernel's environment, or one variable; with a value, sets it."""
        if key is None:
            return dict(os.environ)
        if value is None:
            return os.environ.get(key)
        os.environ[key] = str(value)
        return None

    def parallel(self, thunks: Iterable[Callable[[], Any]]) -> list[Any]:
        """Calls functions on a few threads. Once all end: their results, or the first's error."""
        from .pool import run_all

        return run_all(list(thunks), self._shell.host)

    def pipeline(self, items: Iterable[Any], *stages: Callable[[Any], Any]) -> list[Any]:
        """Passes every item through each stage in parallel; a stage ends before the next starts."""
        from functools import partial

        results = list(items)
        for stage in stages:
            results = self.parallel(partial(stage, item) for item in results)
        return results


def _forget_compiled(path: str) -> None:
    """Python tells versions of a module apart by size and the second, and a child may import it."""
    import contextlib
    import importlib.util

    with contextlib.suppress(OSError):
        os.remove(importlib.util.cache_from_source(path))
    importlib.invalidate_caches()
