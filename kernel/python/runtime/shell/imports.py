"""Keeps the workspace from shadowing the standard library, finds bytecode, and adapts modules."""

from __future__ import annotations

import os
import sys
from _frozen_importlib import FrozenImporter
from _frozen_importlib_external import PathFinder, SourceFileLoader

from . import bytecode, patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Adapter = Callable[[Any], None]

LIBRARY = os.path.dirname(os.__file__)
"""The standard library's folder."""


def in_library(path: str) -> bool:
    return path.startswith(LIBRARY) and "-packages" not in path[len(LIBRARY) :]


_get_data = SourceFileLoader.get_data


def _data_getter(note_compiled: Callable[[str], None]) -> Callable[[Any, str], bytes]:
    def get_data(loader: Any, path: str) -> bytes:
        if not str(path).endswith(".pyc"):
            return _get_data(loader, path)
        if not (in_library(path) or "-packages/" in path):
            return _current_bytecode(loader, path)
        try:
            return _get_data(loader, path)
        except FileNotFoundError:
            if _is_plain_bytecode(loader, path):
                folder = os.environ.get("CELLKEEP_BYTECODE")
                if entry := folder and bytecode.look_up(folder, loader.path):
                    return entry
                if not sys.dont_write_bytecode:
                    note_compiled(loader.path)
            raise

    return get_data


def _current_bytecode(loader: Any, path: str) -> bytes:
    """Python tells versions of a module apart by size and the second, and cells are quicker."""
    source = os.stat(loader.path)
    # `%autoreload` compares this with the file later.
    loader.source_version = source.st_mtime_ns, source.st_size
    if path != loader.path and 0 <= source.st_mtime - os.stat(path).st_mtime < 1:
        raise OSError("the bytecode may be older than its source")
    return _get_data(loader, path)


def _is_plain_bytecode(loader: Any, path: str) -> bool:
    """Whether it is that of the loader's own module, as Python compiles it by default."""
    # `-O`, and the packages that rewrite code as it loads, give their bytecode other names.
    name = f"{str(loader.path).rpartition('/')[2][:-3]}.{sys.implementation.cache_tag}.pyc"
    return type(loader) is SourceFileLoader and path.rpartition("/")[2] == name


class Finder:
    """Stands before the interpreter's own finders, but after any that a package put first."""

    def __init__(self, adapters: dict[str, Adapter], note_compiled: Callable[[str], None]) -> None:
        self._adapters = adapters
        self._get_data = _data_getter(note_compiled)
        self._watched = {*adapters, *patches.PRIVATE_NAMES}
        self._library = [folder for folder in sys.path if in_library(folder)]

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(FrozenImporter), self)
        SourceFileLoader.get_data = self._get_data  # type: ignore[method-assign, assignment]
        # As in a notebook, the current folder comes before installed packages.
        after_library = sys.path.index(self._library[-1]) + 1 if self._library else 0
        sys.path.insert(after_library, "")
        for name in self._watched.intersection(sys.modules):
            self._adapt(name, sys.modules[name])

    def _adapt(self, name: str, module: Any) -> None:
        try:
            if adapt := self._adapters.get(name):
                adapt(module)
            patches.check_names(name, module)
        except (AttributeError, KeyError) as error:
            # A file in the workspace may merely have the name of a library.
            is_installed = "-packages/" in str(getattr(module, "__file__", ""))
            if is_installed or name.partition(".")[0] in sys.stdlib_module_names:
                patches.report(name, repr(error))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in sys.stdlib_module_names:
            path = self._library
        elif name not in self._watched:
            return None
        spec = FrozenImporter.find_spec(name) or PathFinder.find_spec(name, path, target)
        if spec and spec.loader and name in self._watched:
            spec.loader = _AdaptingLoader(spec.loader, lambda module: self._adapt(name, module))  # type: ignore[assignment]
        return spec


class _AdaptingLoader:
    def __init__(self, loader: Any, adapt: Adapter) -> None:
        self._loader = loader
        self._adapt = adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._adapt(module)
