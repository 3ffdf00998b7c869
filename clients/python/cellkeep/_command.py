"""A channel to whatever command serves the protocol, such as ssh.

It uses threads, since the I/O loop cannot watch a pipe on Windows.
"""

import asyncio
import contextlib
import io
import os
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import IO, Any

from ._errors import Error, InvalidError, UnavailableError
from ._launch import log_lines, why_it_ended
from ._loops import spawn

Command = Sequence[str | os.PathLike[str]]


class CommandChannel:
    owns_manager = True

    def __init__(self, command: Command) -> None:
        self._process = process = _start(command)
        assert process.stdin and process.stdout and process.stderr
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._answers = _reader(process.stdout)
        self._last_words: deque[str] = deque(maxlen=10)
        self._logging = spawn(log_lines(_reader(process.stderr), self._last_words))
        _in_background(self._feed, process.stdin)

    async def read(self) -> bytes:
        return await self._answers.read(1 << 20)

    def write(self, data: bytes) -> None:
        self._unsent.put(data)

    async def close(self) -> Error:
        self._unsent.put(None)
        return await why_it_ended(self._process, self._logging, self._last_words)

    def _feed(self, pipe: io.RawIOBase) -> None:
        # The reading side tells why a pipe broke.
        with contextlib.suppress(OSError), io.BufferedWriter(pipe) as whole:
            for data in iter(self._unsent.get, None):
                whole.write(data)
                whole.flush()


def _start(command: Command) -> "subprocess.Popen[bytes]":
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise InvalidError('command takes a list, as ["ssh", "box", "cellkeep serve --stdio"].')
    try:
        return subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Ctrl-C at the terminal is for this program to handle. Each system reads one of these.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    except OSError as error:
        raise UnavailableError(f"Cannot start {command[0]}: {error.strerror}.") from None
    except (TypeError, ValueError) as error:
        raise InvalidError(f"Bad command: {error}.") from None


def _reader(pipe: IO[bytes]) -> asyncio.StreamReader:
    reader, loop = asyncio.StreamReader(limit=1 << 24), asyncio.get_running_loop()

    def relay() -> None:
        with contextlib.suppress(OSError), pipe:
            while data := pipe.read(1 << 16):
                loop.call_soon_threadsafe(reader.feed_data, data)
        loop.call_soon_threadsafe(reader.feed_eof)

    _in_background(relay)
    return reader


def _in_background(work: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, name="cellkeep-pipe", daemon=True).start()
