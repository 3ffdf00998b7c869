"""The way from any thread or loop to whatever answers the protocol."""

import asyncio
import os
import weakref
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol

from ._command import Command, CommandChannel
from ._connection import CLOSED, Connection, Host
from ._errors import DisconnectedError, Error
from ._events import EventStream
from ._launch import Binary, join_daemon, start_private
from ._loops import io_loop, on_loop, spawn
from ._reports import Json
from ._tools import Toolbox


class Backend(Protocol):
    """One manager, or a cluster of them."""

    async def request(self, method: str, params: Json) -> Json: ...

    async def close(self) -> None: ...


Start = Callable[[Host], Coroutine[Any, Any, Backend]]


def local(daemon: bool, binary: Binary, settings: Mapping[str, Any]) -> Start:
    async def start(host: Host) -> Backend:
        channel = await (join_daemon if daemon else start_private)(binary, settings)
        return Connection(channel, host.tools, host.publish, host.end)

    return start


def remote(command: Command) -> Start:
    async def start(host: Host) -> Backend:
        return Connection(CommandChannel(command), host.tools, host.publish, host.end)

    return start


class Link:
    """Starts its backend at the first call. Calls reach it in the order they were made."""

    def __init__(self, start: Start) -> None:
        self.is_closed = False
        self.is_local = False
        """Whether the manager sees this machine's files."""
        self._start, self._host = start, Host()
        self._loop, self._pid = io_loop(), os.getpid()
        self._starting = asyncio.Lock()
        self._backend: Backend | None = None

    async def call(self, method: str, **params: Any) -> Json:
        return await on_loop(self._own_loop(), self._request(method, params))

    async def open(self, session: str, settings: Json, tools: Toolbox) -> None:
        async def open_and_bind() -> None:
            params = {"session": session, "settings": settings, "tools": tools.listing}
            await self._request("session.open", params)
            self._host.tools[session] = tools

        await on_loop(self._own_loop(), open_and_bind())

    async def fork(self, session: str, name: str, files: str) -> Json:
        async def fork_and_bind() -> Json:
            params = {"session": session, "as": name, "files": files}
            answer = await self._request("session.fork", params)
            if session in self._host.tools:
                self._host.tools[name] = self._host.tools[session]
            return answer

        return await on_loop(self._own_loop(), fork_and_bind())

    def has_open(self, session: str) -> bool:
        return session in self._host.tools

    async def close_session(self, session: str, sync: bool | None) -> Json:
        async def unbind_and_close() -> Json:
            self._host.tools.pop(session, None)
            return await self._request("session.close", {"session": session, "sync": sync})

        return await on_loop(self._own_loop(), unbind_and_close())

    def subscribe(self, session: str, stream: EventStream) -> None:
        async def subscribe() -> None:
            self._host.streams[stream] = session
            try:
                await self._request("subscribe", {"session": session})
            except Error as error:
                stream.end(error)

        asyncio.run_coroutine_threadsafe(subscribe(), self._own_loop())

    async def close(self) -> None:
        async def close() -> None:
            async with self._starting:
                self.is_closed = True
            if self._backend:
                await asyncio.shield(spawn(self._backend.close()))

        if self._pid == os.getpid():
            await on_loop(self._loop, close())

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        if self._pid != os.getpid():
            raise DisconnectedError("A manager cannot be used across a fork. Make a new one.")
        return self._loop

    async def _request(self, method: str, params: Json) -> Json:
        async with self._starting:
            if self.is_closed:
                raise DisconnectedError(CLOSED)
            if self._backend is None:
                self._backend = await self._start(self._host)
                weakref.finalize(self, _abandon, self._backend, self._loop).atexit = False
        return await self._backend.request(method, params)


def _abandon(backend: Backend, loop: asyncio.AbstractEventLoop) -> None:
    loop.call_soon_threadsafe(lambda: spawn(backend.close()))
