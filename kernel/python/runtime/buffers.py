"""Flushes Python's file objects before a checkpoint, so that no rollback writes a byte again."""

from __future__ import annotations

import gc
from _io import BufferedRandom, BufferedWriter, FileIO, TextIOWrapper
from _weakref import ref
from os import readlink

from ._guest import instances

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A subclass could run a cell's code, and a flush changes what a compressor writes.
_LAYERS = (TextIOWrapper, BufferedWriter, BufferedRandom, FileIO)
_REMEMBERED_AT_MOST = 1024


class Buffers:
    """Finding them takes a walk over every object, so that is done once for each new file."""

    def __init__(self) -> None:
        self._files: dict[int, ref[Any]] = {}
        self._native: set[tuple[int, str]] = set()

    def flush(self, descriptors: list[int]) -> list[int]:
        """Returns those of the descriptors that have a file object."""
        # A new object on an old descriptor is most likely among the youngest.
        self._note(instances(gc, _LAYERS, "youngest"))
        unknown = set(map(_identity, set(descriptors) - self._open().keys())) - self._native
        if unknown:
            self._note(instances(gc, _LAYERS, "tracked"))
        found = self._open()
        if len(self._native) > _REMEMBERED_AT_MOST:
            self._native.clear()
        self._native.update(it for it in unknown if it[0] not in found)
        for descriptor in descriptors:
            for file in found.get(descriptor, ()):
                try:  # noqa: SIM105 - contextlib is slow to import
                    file.flush()
                except (OSError, ValueError):
                    pass  # The disk is full, or a thread has closed it.
        return list(found)

    def _note(self, files: list[Any]) -> None:
        self._files.update((id(file), ref(file)) for file in files if type(file) in _LAYERS)

    def _open(self) -> dict[int, list[Any]]:
        found: dict[int, list[Any]] = {}
        for key, reference in list(self._files.items()):
            file = reference()
            if (descriptor := _descriptor(file)) is None:
                del self._files[key]
            else:
                found.setdefault(descriptor, []).append(file)
        return found


def _descriptor(file: Any) -> int | None:
    """None unless it is open, and of Python's own layers all the way down."""
    try:
        while type(file) in _LAYERS:
            if type(file) is FileIO:
                return file.fileno()
            file = file.buffer if type(file) is TextIOWrapper else file.raw
    except (AttributeError, ValueError):
        pass
    return None


def _identity(descriptor: int) -> tuple[int, str]:
    try:
        return descriptor, readlink(f"/proc/self/fd/{descriptor}")
    except OSError:  # A thread has closed it.
        return descriptor, ""
