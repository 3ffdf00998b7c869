"""JSON-RPC with one manager. Everything here runs on the I/O loop."""

import asyncio
import copy
import itertools
import logging
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from . import _json
from ._errors import DisconnectedError, Error, InvalidError, LimitError, refusal
from ._events import EventStream
from ._loops import spawn
from ._reports import Json
from ._tools import Toolbox

LINE_BYTES = 16 << 20
# Longer than a manager takes to give up on a kernel that will not die.
SHUTDOWN_SECONDS = 30
CLOSED = "The manager was closed."

log = logging.getLogger("cellkeep")


class Channel(Protocol):
    """Bytes to and from a manager."""

    owns_manager: bool

    async def read(self) -> bytes:
        """Empty at the end."""

    def write(self, data: bytes) -> None: ...

    async def close(self) -> Error:
        """Frees it, and says why it ended."""


class Host:
    """What managers call on: the sessions' tools, and the subscribers to their events."""

    def __init__(self) -> None:
        self.tools: dict[str, Toolbox] = {}
        self.streams: weakref.WeakKeyDictionary[EventStream, str] = weakref.WeakKeyDictionary()

    def publish(self, event: Json, size: int) -> None:
        for stream, session in list(self.streams.items()):
            if session == event.get("session"):
                stream.put(event, size)

    def end(self, error: Error | None) -> None:
        for stream in list(self.streams):
            stream.end(error)


class Connection:
    """`on_end` gets None after `close`, and otherwise the reason, before any pending call fails."""

    def __init__(
        self,
        channel: Channel,
        tools: dict[str, Toolbox],
        on_event: Callable[[Json, int], None],
        on_end: Callable[[Error | None], None],
    ) -> None:
        self._channel, self._tools = channel, tools
        self._on_event, self._on_end = on_event, on_end
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._tool_calls: dict[int, asyncio.Task[None]] = {}
        self._is_closing = False
        self._end: Error | None = None
        self._reading = spawn(self._read())
        self._ending = spawn(self._finish())

    async def request(self, method: str, params: Json) -> Json:
        if self._end:
            raise copy.copy(self._end)
        number = next(self._ids)
        if (attached := params.get("attached")) is None:
            self._send(id=number, method=method, params=params)
        else:
            params = {**params, "attached": None}
            self._send(id=number, method=method, params=params, attached=len(attached))
            if not self._reading.done():
                self._channel.write(attached)
        answer: asyncio.Future[Json] = asyncio.Future()
        self._pending[number] = answer
        try:
            return await answer
        finally:
            if self._pending.pop(number, None):
                self._send(method="cancel", params={"id": number})

    async def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            if self._channel.owns_manager:
                self._send(method="shutdown")
            patience = SHUTDOWN_SECONDS if self._channel.owns_manager else 0
            await asyncio.wait([self._reading], timeout=patience)
            self._reading.cancel()
        await asyncio.shield(self._ending)

    def _send(self, **message: Any) -> None:
        """Refuses here what the manager could only refuse without an id."""
        try:
            text = _json.dumps({"jsonrpc": "2.0", **message})
            line = text.encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidError(f"Cannot be sent as JSON: {error}.") from None
        if len(line) > LINE_BYTES:
            raise LimitError(f"A message may have {LINE_BYTES >> 20} MiB. Put data in a file.")
        if not self._reading.done():
            self._channel.write(line + b"\n")

    async def _read(self) -> None:
        """Raw bytes after an answer's line go into its result, as the list `attached`."""
        line, missing = bytearray(), 0
        while data := await self._channel.read():
            start = 0
            while start < len(data):
                if not missing:
                    if (end := data.find(b"\n", start)) < 0:
                        line += data[start:]
                        break
                    line += data[start:end]
                    message, size, start = _json.loads(line), len(line), end + 1
                    line.clear()
                    if "attached" in message:
                        missing, message["result"]["attached"] = message["attached"], []
                if missing and (part := data[start : start + missing]):
                    message["result"]["attached"].append(part)
                    start, missing = start + len(part), missing - len(part)
                if not missing:
                    self._take(message, size)

    async def _finish(self) -> None:
        await asyncio.wait([self._reading])
        for call in self._tool_calls.values():
            call.cancel()
        self._end = await self._channel.close()
        if self._is_closing:
            self._end = DisconnectedError(CLOSED)
        elif fault := self._reading.exception():
            self._end = DisconnectedError(f"The manager sent what is not its protocol: {fault!r}.")
        self._on_end(None if self._is_closing else self._end)
        pending, self._pending = self._pending, {}
        for answer in pending.values():
            if not answer.done():
                answer.set_exception(copy.copy(self._end))

    def _take(self, message: Json, size: int) -> None:
        match message:
            case {"method": "event", "params": event}:
                self._on_event(event, size)
            case {"method": "tool.call", "id": number, "params": request}:
                self._tool_calls[number] = task = spawn(self._serve_tool(number, request))
                task.add_done_callback(lambda _: self._tool_calls.pop(number))
            case {"method": "tool.cancel", "params": {"id": number}}:
                if number in self._tool_calls:
                    self._tool_calls[number].cancel()
            case {"method": method, "id": number}:
                self._send(id=number, error={"code": -32601, "message": f"No method {method}."})
            case {"id": number} if number in self._pending and not self._pending[number].done():
                if "error" in message:
                    self._pending[number].set_exception(refusal(message["error"]))
                else:
                    self._pending[number].set_result(message["result"])
                del self._pending[number]

    async def _serve_tool(self, number: int, request: Json) -> None:
        try:
            self._send(id=number, result=await self._tools[request["session"]].call(request))
        except (Exception, asyncio.CancelledError) as error:
            # A tool that was cancelled from elsewhere, as by its loop's end, owes an answer too.
            log.debug("The tool %s raised.", request["name"], exc_info=True)
            text = f"{type(error).__name__}: {error}"[:65536].encode(errors="replace").decode()
            self._send(id=number, error={"code": 1, "message": text})
