"""Stands in for the built-in functions that must know of the keeper."""

from __future__ import annotations

import posix
import sys
from errno import EAGAIN

from .hints import TOO_MANY_PROCESSES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .host import Host

_START_A_PROCESS = ("fork", "forkpty", "posix_spawn", "posix_spawnp", "system")
_JUDGED_UNDER_BASIC = ("chmod", "chown", "lchown", "utime", "getpgid", "getsid", "pidfd_open")


def adapt_os(os: Any, host: Host) -> None:
    stand_ins: list[_StandIn] = [_Starting(it, host) for it in _available(_START_A_PROCESS)]
    if host.is_judged:
        stand_ins += map(_Retrying, _available(_JUDGED_UNDER_BASIC))
    for stand_in in stand_ins:
        for module in (posix, os):
            setattr(module, stand_in.__name__, stand_in)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if stand_in.__wrapped__ in able:
                able.add(stand_in)


def _available(names: tuple[str, ...]) -> list[Any]:
    return [getattr(posix, name) for name in names if hasattr(posix, name)]


def adapt_subprocess(subprocess: Any, host: Host) -> None:
    # `multiprocessing` and joblib call this too, and import `subprocess` first.
    module: Any = sys.modules["_posixsubprocess"]
    if not isinstance(module.fork_exec, _StandIn):
        module.fork_exec = _Starting(module.fork_exec, host)
    if hasattr(subprocess, "_fork_exec"):
        subprocess._fork_exec = module.fork_exec


class _StandIn:
    """Like a built-in, and unlike a function, it does not become a method when put in a class."""

    __name__: str

    def __init__(self, original: Any) -> None:
        self.__wrapped__ = original
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, name, getattr(original, name))

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Starting(_StandIn):
    """Starts a process, or fails at `maxProcesses`."""

    def __init__(self, original: Any, host: Host) -> None:
        super().__init__(original)
        self._host = host

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        ticket = self._host.claim_process_place()
        if ticket is None:
            raise OSError(EAGAIN, TOO_MANY_PROCESSES)
        started = self.__wrapped__(*arguments, **options)
        self._host.keep_process_place(ticket)
        return started


class _Retrying(_StandIn):
    """A call that waits for the keeper can be ended by a signal, which Python does not expect."""

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                return self.__wrapped__(*arguments, **options)
            except InterruptedError:
                pass
