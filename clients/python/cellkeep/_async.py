"""The asyncio client, which the blocking one wraps."""

import asyncio
import contextlib
import math
import secrets
import time
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Literal, Protocol, TypeVar

from ._command import Command
from ._errors import DisconnectedError, InvalidError, UnknownSessionError
from ._events import EventStream
from ._files import FileCalls, PathName
from ._launch import Binary, unflagged, with_absolute_paths
from ._link import Link, Start, local, remote
from ._loops import io_loop, tool_loop
from ._reports import (
    Cell,
    Event,
    Info,
    Json,
    Notice,
    OutputPage,
    SessionInfo,
    Status,
    Undone,
    Variable,
    camel_case,
    decode,
)
from ._saving import SaveReport, SkippedVariable, load, save
from ._staged import Recovery, StagedCalls, Synced, asks_for_staging
from ._tools import Tool, Toolbox
from ._variables import bound, discard, fetch

Self = TypeVar("Self", bound="AsyncScope")
Files = Literal["shared", "own"]

# Another reader may take the last notice, so a long poll must end now and then.
POLL_SECONDS = 2
NOTICE_BATCH = 64


class Named(Protocol):
    @property
    def name(self) -> str: ...


class AsyncScope:
    """What can be asked of one session, and of all."""

    def __init__(self, link: Link, **scope: Any) -> None:
        self._link, self._scope = link, scope

    async def _call(self, method: str, **params: Any) -> Json:
        return await self._link.call(method, **self._scope, **params)

    async def status(self) -> Status:
        """Counts the detached cells, and the notices that are not acknowledged."""
        return decode(Status, await self._call("status"))

    async def cells(self, *, limit: int | None = None) -> list[Cell]:
        """The remembered cells, without output: live ones first, then newest first."""
        return [decode(Cell, cell) for cell in (await self._call("list", limit=limit))["cells"]]

    async def notices(
        self, *, timeout: float | None = None, follow: bool = False, ack: bool = True
    ) -> AsyncIterator[Notice]:
        """Yields unacknowledged notices, and waits for more while any cell is detached.

        It waits no longer than `timeout` seconds from its start, so 0 gives those that are ready.
        With `follow`, it waits even while no cell is detached. With `ack`, a notice is
        acknowledged when the loop asks for the next, so one that a `break` or an exception
        leaves unhandled comes again.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        after = None

        async def poll(wait: float) -> Any:
            answer = await self._call("notices", after=after, limit=NOTICE_BATCH, wait=wait)
            return answer["notices"]

        try:
            while True:
                if not (batch := await poll(0)):
                    left = deadline - time.monotonic()
                    goes_on = left > 0 and (follow or (await self._call("status"))["activeCount"])
                    batch = await poll(min(left, POLL_SECONDS) if goes_on else 0)
                    if not batch and not goes_on:
                        return
                for notice in batch:
                    after = notice["seq"]
                    yield decode(Notice, notice)
                    if ack:
                        await self._call("ack", seqs=[after])
        except DisconnectedError:
            if not (follow and self._link.is_closed):
                raise

    async def ack(self, *notices: Notice | int) -> None:
        """Acknowledges exactly these notices or `seq` numbers. Repeating it is harmless."""
        seqs = [notice.seq if isinstance(notice, Notice) else notice for notice in notices]
        await self._call("ack", seqs=seqs)

    async def close(self) -> object:
        raise NotImplementedError

    async def __aenter__(self: Self) -> Self:
        await self._call("status")
        return self

    async def __aexit__(self, *exception: object) -> None:
        # With its manager gone, a session is closed already.
        with contextlib.suppress(DisconnectedError):
            await self.close()


class AsyncSession(AsyncScope, FileCalls, StagedCalls):
    """One agent's kernels, from `AsyncManager.session`. Leaving `async with` closes it."""

    _note: str | None = None
    _synced: Synced | None = None
    _recovery: str | None = None

    def __init__(
        self, link: Link, name: str, opening: tuple[Json, Toolbox] | None, yields: bool = False
    ) -> None:
        """With `yields`, the opening is only for a session that nobody else has opened."""
        super().__init__(link, session=name)
        self._name, self._opening, self._yields = name, opening, yields

    @property
    def name(self) -> str:
        """The session's name."""
        return self._name

    @property
    def note(self) -> str | None:
        """What a fork lacks of its original, such as child processes."""
        return self._note

    @property
    def synced(self) -> Synced | None:
        """What the last `close` synced, if the workspace was staged."""
        return self._synced

    @property
    def recovery(self) -> str | None:
        """The folder in which the last `close` kept the changes that it did not apply."""
        return self._recovery

    async def run(
        self,
        code: str,
        language: str = "py",
        *,
        timeout: float | None = None,
        on_timeout: Literal["detach", "error"] | None = None,
        hard_limit: float | None = None,
        cell_id: str | None = None,
        summary: str | None = None,
        reset: bool = False,
        stdin: bool = False,
        inputs: Mapping[str, Any] | None = None,
        result: Literal["json"] | None = None,
        scratch: bool = False,
        files: Files | None = None,
    ) -> Cell:
        """Runs `code` in one of `info().languages`. Returns the cell once settled or detached.

        After `timeout` seconds the cell detaches, or fails if `on_timeout` is "error". After
        `hard_limit` seconds it is cancelled. All three default to the session's settings.
        `reset` empties the kernel first, and `stdin` lets `send` feed the cell.

        `inputs` are bound as variables first. Python takes any picklable object, and the other
        languages data. With `result="json"`, the cell's `json` is its last expression as data.

        With `scratch` it runs at once in a throw-away copy of the kernel, and changes no variable.
        With `files="own"` too, it changes no file.

        A cell that raises is returned as `failed`. BusyError means that a detached cell holds the
        kernel. If this call is cancelled or interrupted, its cell detaches.
        """
        await self._reopen()
        async with bound(self, inputs, language) as bindings:
            cell = await self._cell(
                "run",
                cell_id,
                code=code,
                language=language,
                timeout=timeout,
                onTimeout=on_timeout,
                hardLimit=hard_limit,
                summary=summary,
                reset=reset,
                stdin=stdin,
                result=result,
                scratch=scratch,
                files=files,
                **bindings,
            )
        if files == "own" and cell.settled:
            # The kernel removed them from its own files alone.
            await discard(self, *(bindings["pickles"] or {}).values())
        return cell

    async def fork(self, name: str | None = None, *, files: Files = "shared") -> "AsyncSession":
        """A new session with copies of the kernels, as they were after their last settled cells.

        It has the same settings and tools, and either may close first. With `files="own"`, nobody
        else sees its changes to files. A fork in which nothing runs is a snapshot for `restore`.
        """
        await self._reopen()
        fork = AsyncFork(self._link, secrets.token_hex(8) if name is None else name, None)
        fork._note = (await self._link.fork(self._name, fork.name, files)).get("note")
        return fork

    async def restore(self, source: Named | str) -> str | None:
        """Replaces the kernels with copies of a relative's, and the files if they are its own.

        Returns what the copies lack, if anything. BusyError means that a cell is live.
        """
        name = source if isinstance(source, str) else source.name
        return (await self._call_open("session.restore", **{"from": name})).get("note")

    async def undo(self, language: str = "py") -> Undone:
        """Puts the variables back to before that kernel's last settled cell. Files stand.

        The setting `undo_depth` says how often. UnavailableError says why it cannot be done.
        """
        return decode(Undone, await self._call_open("undo", language=language))

    async def get(self, name: str, language: str = "py", *, timeout: float = 600) -> Any:
        """A variable's value as data: of any size from Python, and up to 16 MiB from JavaScript.

        It runs a cell. InvalidError says why there is no such variable, or why it is not data.
        """
        return await fetch(self, name, language, timeout)

    async def variables(self, language: str = "py") -> list[Variable]:
        """The names that cells have bound, each with its type and a short summary."""
        listed = await self._call_open("variables", language=language)
        return [decode(Variable, entry) for entry in listed["variables"]]

    async def save(self, path: PathName) -> SaveReport:
        """Writes the variables to a file of this machine, which changes only once it is whole.

        It waits for no cell. What cannot be saved, such as an open file, is in `skipped`.
        """
        return await save(self, path)

    async def load(self, path: PathName) -> tuple[SkippedVariable, ...]:
        """Takes the variables of a save on this machine, and returns those that are missing.

        Code from the file runs in the session's sandbox. SessionConflictError means that a cell
        has run in this session already.
        """
        return await load(self, path)

    async def peek(self, cell_id: str, *, stack: bool = False) -> Cell:
        """The cell as it is now; with `stack`, also where its code is."""
        return await self._cell("peek", cell_id, stack=stack)

    async def wait(self, cell_id: str, *, timeout: float | None = None, ack: bool = False) -> Cell:
        """The cell once it has settled, or as it is after `timeout` seconds.

        `ack` also acknowledges a settled cell's notice, for a caller that never reads `notices`.
        """
        return await self._cell("wait", cell_id, timeout=timeout, ack=ack)

    async def stop(self, cell_id: str, *, reason: str | None = None, ack: bool = False) -> Cell:
        """Cancels the cell and returns it settled; `state_retained` tells of the variables.

        `ack` also acknowledges its notice.
        """
        return await self._cell("stop", cell_id, reason=reason, ack=ack)

    async def detach(self, cell_id: str) -> Cell:
        """Detaches a running cell now, so that its pending `run` returns."""
        return await self._cell("detach", cell_id)

    async def send(self, cell_id: str, text: str = "", *, eof: bool = False) -> None:
        """Feeds `text` to a Python cell that was run with `stdin`; `eof` then ends its input."""
        await self._call("send", cellId=cell_id, text=text, eof=eof)

    async def output(
        self, cell_id: str, *, offset: int = 0, limit: int | None = None
    ) -> OutputPage:
        """Up to `limit` bytes of the cell's unclipped output, from `offset`."""
        page = await self._call("output", cellId=cell_id, offset=offset, limit=limit)
        return decode(OutputPage, page)

    def events(self, *, timeout: float | None = None) -> AsyncIterator[Event]:
        """The session's events from this call on, starting with a `wake_source_state`.

        They end after `timeout` seconds, or when the manager is closed. A reader that is over
        1 MiB behind gets `lagged` in place of `output` events.
        """
        stream = EventStream(timeout)
        self._link.subscribe(self._name, stream)
        return stream

    async def sweep(self) -> int:
        """Kills the processes that ended cells left running, and counts them. Variables stay.

        BusyError means that a Python cell is live.
        """
        return int((await self._call("session.sweep"))["killed"])

    async def close(self, *, sync: bool | None = None) -> list[Notice]:
        """Cancels the cells, ends the kernels and returns the unacknowledged notices.

        A later `run` opens the session again, empty, with the same settings and tools. A fork
        stays closed.

        A staged workspace is synced first, unless `sync` is false. `synced` and `recovery` then
        say how that went, and changes that were left unasked give a warning.
        """
        try:
            closed = await self._link.close_session(self._name, sync)
        except UnknownSessionError:
            return []
        self._synced = decode(Synced, closed["sync"]) if "sync" in closed else None
        self._recovery = closed.get("recovery")
        if self.recovery and sync is not False:
            warnings.warn(f"Changes that were not applied are in {self.recovery}.", stacklevel=2)
        return [decode(Notice, notice) for notice in closed["notices"]]

    async def _reopen(self) -> None:
        """Comes before any call that would open the session without its settings and tools."""
        if not self._opening or self._link.has_open(self._name):
            return
        listed = (await self._link.call("session.list"))["sessions"] if self._yields else ()
        if all(entry["session"] != self._name for entry in listed):
            await self._link.open(self._name, *self._opening)

    async def _call_open(self, method: str, **params: Any) -> Json:
        await self._reopen()
        return await self._call(method, **params)

    async def _cell(self, method: str, cell_id: str | None, **params: Any) -> Cell:
        return decode(Cell, await self._call(method, cellId=cell_id, **params))

    def __repr__(self) -> str:
        return f"<cellkeep.AsyncSession {self._name!r}>"


class AsyncFork(AsyncSession):
    """Opened again, it would be empty, and on files that it was made to leave alone."""

    _has_closed = False

    async def close(self, *, sync: bool | None = None) -> list[Notice]:
        self._has_closed = True
        return await super().close(sync=sync)

    async def _reopen(self) -> None:
        if self._has_closed:
            raise UnknownSessionError(f"The fork {self._name!r} has closed. Make another.")


class AsyncSessions(AsyncScope):
    """What a manager and a cluster have in common."""

    _owns_sessions = True

    def __init__(self, start: Start, defaults: Json, given: Json) -> None:
        """`defaults` are those of `given` that go with each session's opening, and not as flags."""
        super().__init__(Link(start), all=True)
        self._defaults, self._stages = defaults, asks_for_staging(given)

    async def session(
        self,
        name: str | None = "default",
        *,
        tools: Iterable[Tool | Callable[..., Any]] | None = None,
        **settings: Any,
    ) -> AsyncSession:
        """The session of this name, or with None a new one under a random name.

        With `tools` or settings, such as `memory_mb=512`, it is opened now, and
        SessionConflictError means that it is open with other settings. With neither, it is taken
        as it is, or opened by its first `run`. Cells call a tool as `tool.NAME(...)`.
        """
        name = secrets.token_hex(8) if name is None else name
        is_plain = tools is None and not settings
        if is_plain and not self._defaults:
            return AsyncSession(self._link, name, None)
        self._stages |= asks_for_staging(settings)
        loop = asyncio.get_running_loop()
        settings = self._defaults | self._located(settings)
        opening = (
            {camel_case(key): value for key, value in settings.items()},
            Toolbox(tools or (), tool_loop() if loop is io_loop() else loop),
        )
        if not is_plain:
            await self._link.open(name, *opening)
        return AsyncSession(self._link, name, opening, yields=is_plain)

    def _located(self, settings: Json) -> Json:
        return settings

    async def sessions(self) -> list[str]:
        """The names of the open sessions."""
        return [entry["session"] for entry in (await self._call("session.list"))["sessions"]]

    async def usage(self) -> list[SessionInfo]:
        """The open sessions and what each costs, with or without a live cell."""
        listed = await self._call("session.list", usage=True)
        return [decode(SessionInfo, entry) for entry in listed["sessions"]]

    async def recoveries(self) -> list[Recovery]:
        """The folders that keep what ended sessions did not apply to their workspaces."""
        listed = await self._call("workspace.recoveries")
        return [decode(Recovery, entry) for entry in listed["recoveries"]]

    async def drain(self) -> None:
        """Refuses new cells, waits for the live ones, then ends the manager, even the daemon."""
        await self._call("drain")
        await self.close()

    async def close(self) -> None:
        """Ends all sessions and their kernels, or only disconnects if they are the daemon's."""
        try:
            if self._stages and self._owns_sessions:
                # An ending manager is killed after a few seconds, which a sync may outlast.
                with contextlib.suppress(DisconnectedError):
                    names = await self.sessions()
                    await asyncio.gather(
                        *(AsyncSession(self._link, it, None).close() for it in names)
                    )
        finally:
            await self._link.close()


class AsyncManager(AsyncSessions):
    """`Manager` for asyncio. It starts on entering `async with`, or at its first call."""

    def __init__(
        self,
        *,
        daemon: bool = False,
        binary: Binary = None,
        command: Command | None = None,
        **settings: Any,
    ) -> None:
        if command is None:
            super().__init__(local(daemon, binary, settings), unflagged(settings), settings)
            self._link.is_local, self._owns_sessions = True, not daemon
        elif daemon or binary:
            raise InvalidError("command says what to start, so it goes without daemon and binary.")
        else:
            # As flags they would need the quoting of whatever shell the command leads to.
            super().__init__(remote(command), settings, settings)

    def _located(self, settings: Json) -> Json:
        return with_absolute_paths(settings) if self._link.is_local else settings

    async def info(self) -> Info:
        """The manager's version, process id, sandbox level and languages."""
        return decode(Info, await self._call("info"))
