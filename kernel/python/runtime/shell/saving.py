"""Writes the cells' variables as the Python part of a save, and reads them back.

The part is a preface, and then one pickle for each variable. All of those have one memo, so that
an object which two variables share is written once. docs/saving.md has the format.
"""

from __future__ import annotations

import gc
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import data
from .definitions import Pickler
from .limits import bounded
from .salvage import Salvager, explain

if TYPE_CHECKING:
    from .runner import Shell

# The interpreter and the shell put these into the namespace.
_NOT_THE_USERS = (
    *("__annotate__", "__annotations__", "__builtins__", "__conditional_annotations__", "__doc__"),
    *("__loader__", "__name__", "__package__", "__spec__", "__warningregistry__", "get_ipython"),
)
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.5


class Saving:
    """The manager's hidden cells call `save` and `load`, and get a report as their data."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def save(self, request: str) -> None:
        """Appends to the file. `leaveOut` has the names at which earlier tries hung or crashed."""
        asked = data.loads(request)
        values = {
            name: value
            for name, value in self._shell.namespace.copy().items()
            if type(name) is str and name not in _NOT_THE_USERS and name not in asked["leaveOut"]
            if not self._shell.tools.is_bare(name, value)
        }
        # A collection would write to every page that this copy shares with its kernel.
        with _no_collection():
            skipped = self._try_each(values)
            good = {name: value for name, value in values.items() if name not in skipped}
            with open(asked["path"], "ab") as file:
                pickle.dump(self._preface(good), file, protocol=5)
                pickler = Pickler(_Outlet(self._shell, file))
                for name in self._announced(good):
                    pickler.dump(good[name])
        self._report(good, skipped)

    def load(self, request: str) -> None:
        asked, namespace = data.loads(request), self._shell.namespace
        set_up = namespace.copy()
        with open(asked["path"], "rb") as file, _no_collection():
            file.seek(asked["offset"])
            preface = pickle.load(file)
            self._follow(preface)
            start, names = file.tell(), preface["names"]
            skipped: dict[str, str] | None = None
            with suppress(Exception, SystemExit):
                self._read(pickle.Unpickler(file), names)
                skipped = {}
            if skipped is None:
                self._unbind(names, set_up)
                file.seek(start)
                self._read(salvager := Salvager(file), names)
                skipped = self._try_each({name: namespace[name] for name in names}, salvager.broken)
        self._unbind(skipped, set_up)
        self._report((name for name in names if name not in skipped), skipped)

    def _unbind(self, names: Iterable[str], earlier: dict[str, object]) -> None:
        for name in names:
            self._shell.namespace.pop(name, None)
            if name in earlier:
                self._shell.namespace[name] = earlier[name]

    def _read(self, unpickler: pickle.Unpickler | Salvager, names: list[str]) -> None:
        # Each is bound at once, since a later one's `__setstate__` or `__hash__` may use it.
        for name in self._announced(names):
            self._shell.namespace[name] = unpickler.load()

    def _try_each(
        self, values: dict[str, object], broken: dict[int, tuple[object, str]] | None = None
    ) -> dict[str, str]:
        """Why each of those that cannot be pickled cannot."""
        failures, pickler = {}, None
        for name in self._announced(values):
            # One that has failed would take the half-written object for done.
            pickler = pickler or Pickler(_Outlet(self._shell), broken)
            try:
                pickler.dump(values[name])
            except (Exception, SystemExit) as error:
                failures[name], pickler = bounded(explain(error)[:500]), None
        return failures

    def _announced(self, names: Iterable[str]) -> Iterator[str]:
        """Tells the manager which name to blame if the kernel hangs or dies."""
        for name in names:
            self._shell.host.phase(bounded(f"at {name}"))
            yield name
        self._shell.host.phase("at ")

    def _preface(self, values: dict[str, object]) -> dict[str, Any]:
        packages = tuple(f"{it.__name__}." for it in values.values() if isinstance(it, ModuleType))
        folder = self._shell.host.workspace
        with suppress(OSError):
            folder = os.getcwd()
        added = (it for it in sys.path if type(it) is str and it not in self._shell.first_path)
        return {
            "names": list(values),
            "folder": self._portable(folder),
            "path": [self._portable(entry) for entry in added],
            # `import xml.dom` binds only `xml`.
            "submodules": [name for name in sys.modules.copy() if name.startswith(packages)],
        }

    def _portable(self, path: str) -> tuple[bool, str]:
        """Whether it lies in the workspace, and its way from there or else itself."""
        inside = os.path.join(self._shell.host.workspace, "")
        is_inside = os.path.join(path, "").startswith(inside)
        return is_inside, path[len(inside) :] if is_inside else path

    def _follow(self, preface: dict[str, Any]) -> None:
        def here(is_inside: bool, path: str) -> str:
            return os.path.join(self._shell.host.workspace, path) if is_inside else path

        with suppress(OSError):
            os.chdir(here(*preface["folder"]))
        added = [here(*entry) for entry in preface["path"]]
        sys.path += [entry for entry in added if entry not in sys.path]
        for name in preface["submodules"]:
            # A variable that needs it fails later, with the reason.
            with suppress(Exception):
                __import__(name)

    def _report(self, done: Iterable[str], skipped: dict[str, str]) -> None:
        report = {"done": list(done), "skipped": list(skipped.items())}
        self._shell.host.send_data(True, data.dumps(report), False)


class _Outlet:
    """Takes a pickle, for a file or for nowhere, and tells the manager that it is moving."""

    def __init__(self, shell: Shell, file: Any = None) -> None:
        self._phase, self._file, self._last_sign = shell.host.phase, file, monotonic()

    def write(self, piece: bytes, /) -> None:
        if self._file:
            try:
                self._file.write(piece)
            except OSError:
                self._phase("at ")  # A full disk is no variable's fault.
                raise
        if monotonic() - self._last_sign > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            self._phase("moving")
            self._last_sign = monotonic()


@contextmanager
def _no_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
