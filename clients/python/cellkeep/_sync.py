"""The blocking client: each call is the asyncio client's, run on the I/O loop."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._async import AsyncManager, AsyncScope, AsyncSession, AsyncSessions, Files
from ._command import Command
from ._launch import Binary
from ._loops import block_on
from ._staged import Synced
from ._tools import Tool

P = ParamSpec("P")
T = TypeVar("T")
Self = TypeVar("Self", bound="Scope")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Scope", P], T]:
    @functools.wraps(method)
    def call(self: "Scope", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(method(self._inner, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate["Scope", P], Iterator[T]]:
    @functools.wraps(method)
    def call(self: "Scope", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._inner, *args, **kwargs)

        async def step() -> T | None:
            return await anext(items, None)

        return iter(lambda: block_on(step()), None)

    return call


class Scope:
    def __init__(self, inner: AsyncScope) -> None:
        self._inner = inner

    status = blocking(AsyncScope.status)
    cells = blocking(AsyncScope.cells)
    notices = iterating(AsyncScope.notices)
    ack = blocking(AsyncScope.ack)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        block_on(self._inner.__aexit__())


class Session(Scope):
    """One agent's kernels, from `Manager.session`. Leaving `with` closes it."""

    _inner: AsyncSession

    @property
    def name(self) -> str:
        """The session's name."""
        return self._inner.name

    @property
    def note(self) -> str | None:
        """What a fork lacks of its original, such as child processes."""
        return self._inner.note

    @property
    def synced(self) -> Synced | None:
        """What the last `close` synced, if the workspace was staged."""
        return self._inner.synced

    @property
    def recovery(self) -> str | None:
        """The folder in which the last `close` kept the changes that it did not apply."""
        return self._inner.recovery

    def fork(self, name: str | None = None, *, files: Files = "shared") -> "Session":
        return Session(block_on(self._inner.fork(name, files=files)))

    fork.__doc__ = AsyncSession.fork.__doc__
    restore = blocking(AsyncSession.restore)
    undo = blocking(AsyncSession.undo)
    run = blocking(AsyncSession.run)
    get = blocking(AsyncSession.get)
    variables = blocking(AsyncSession.variables)
    save = blocking(AsyncSession.save)
    load = blocking(AsyncSession.load)
    peek = blocking(AsyncSession.peek)
    wait = blocking(AsyncSession.wait)
    stop = blocking(AsyncSession.stop)
    detach = blocking(AsyncSession.detach)
    send = blocking(AsyncSession.send)
    output = blocking(AsyncSession.output)
    events = iterating(AsyncSession.events)
    upload = blocking(AsyncSession.upload)
    download = blocking(AsyncSession.download)
    list_files = blocking(AsyncSession.list_files)
    remove_file = blocking(AsyncSession.remove_file)
    changes = blocking(AsyncSession.changes)
    sync = blocking(AsyncSession.sync)
    discard = blocking(AsyncSession.discard)
    sweep = blocking(AsyncSession.sweep)
    close = blocking(AsyncSession.close)

    def __repr__(self) -> str:
        return f"<cellkeep.Session {self.name!r}>"


class Sessions(Scope):
    _inner: AsyncSessions

    def __init__(self, inner: AsyncSessions) -> None:
        super().__init__(inner)
        block_on(inner.__aenter__())

    def session(
        self,
        name: str | None = "default",
        *,
        tools: Iterable[Tool | Callable[..., Any]] | None = None,
        **settings: Any,
    ) -> Session:
        return Session(block_on(self._inner.session(name, tools=tools, **settings)))

    session.__doc__ = AsyncSessions.session.__doc__
    sessions = blocking(AsyncSessions.sessions)
    usage = blocking(AsyncSessions.usage)
    recoveries = blocking(AsyncSessions.recoveries)
    drain = blocking(AsyncSessions.drain)
    close = blocking(AsyncSessions.close)


class Manager(Sessions):
    """A private manager, which ends with this object or program; or, with `daemon`, the daemon.

    Settings, such as `sandbox="strict"`, are the defaults of its sessions. The daemon takes them
    only if this call has to start it. `binary` names another cellkeep than the installed one.
    `command` is any that ends in `cellkeep serve --stdio`, as by way of ssh or a container.
    A manager and its sessions may be used from any thread.
    """

    def __init__(
        self,
        *,
        daemon: bool = False,
        binary: Binary = None,
        command: Command | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(AsyncManager(daemon=daemon, binary=binary, command=command, **settings))

    info = blocking(AsyncManager.info)
