"""Keeps Python code from taking a promoted checkpoint for the child of a fork.

Many libraries note `os.getpid()`, and refuse to work once it differs. So it gives the real id,
which can be passed to Linux, as a number that also equals each id that the kernel has had. Strict
serializers refuse such a number, so only a function that makes a comparison gets one.
"""

from __future__ import annotations

from posix import getpid as _real_id
from sys import _getframe, modules

from ._guest import globals_with

# This finds `COMPARE_OP` without the module `opcode`, which would load a library into every kernel.
_LESS, _PLUS = (compile(code, "", "eval").co_code[::2] for code in ("a < b", "a + b"))
(_COMPARISON,) = set(_LESS) - set(_PLUS)

_ids: set[int] = set()
_current = 0


class ProcessId(int):
    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        is_ours = isinstance(other, int) and int(other) in _ids
        return is_ours or super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


def getpid() -> int:
    """Return the current process id."""
    real = _real_id()
    try:
        caller = _getframe(1).f_code
    except ValueError:  # C has called it.
        return real
    compares = caller.co_name != "<module>" and _COMPARISON in caller.co_code[::2]
    return ProcessId(real) if compares and real == _current else real


def keep(old_id: int) -> None:
    global _current
    if not _ids:
        getpid.__module__ = "posix"
        for names in globals_with(modules, "getpid", _real_id):
            names["getpid"] = getpid
    _current = _real_id()
    _ids.update((old_id, _current))
