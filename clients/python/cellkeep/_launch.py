"""Channels to the managers of this machine: a private one, or the daemon."""

import asyncio
import contextlib
import importlib.metadata
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._connection import log
from ._errors import DisconnectedError, Error, InvalidError, UnavailableError
from ._loops import spawn

Binary = str | os.PathLike[str] | None

BAD_USAGE = 2
EXIT_SECONDS = 5
# Any user can read a command line, so these go to each session as it opens.
NEVER_FLAGS = ("set_env", "setup")


class SocketChannel:
    owns_manager = False

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self) -> bytes:
        try:
            return await self._reader.read(1 << 20)
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def close(self) -> Error:
        # Unlike closing, this reaches the manager even if a forked child shares the socket.
        with contextlib.suppress(OSError):
            self._writer.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        self._writer.transport.abort()
        return DisconnectedError("The daemon has ended. A new Manager finds its notices.")


class ProcessChannel(SocketChannel):
    owns_manager = True

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        process: "subprocess.Popen[bytes]",
    ) -> None:
        super().__init__(reader, writer)
        self._process = process
        self._last_words: deque[str] = deque(maxlen=10)
        self._logging = spawn(self._log())

    async def _log(self) -> None:
        errors = asyncio.StreamReader(limit=1 << 24)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(errors), self._process.stderr
        )
        await log_lines(errors, self._last_words)

    async def close(self) -> Error:
        await super().close()
        return await why_it_ended(self._process, self._logging, self._last_words)


async def log_lines(errors: asyncio.StreamReader, last_words: deque[str]) -> None:
    async for line in errors:
        if text := line.decode(errors="replace").rstrip():
            last_words.append(text)
            log.warning("%s", text)


async def why_it_ended(
    process: "subprocess.Popen[bytes]", logging: "asyncio.Task[None]", last_words: deque[str]
) -> Error:
    """Waits for a manager whose input is closed, and kills one that stays."""
    deadline = time.monotonic() + EXIT_SECONDS
    while (status := process.poll()) is None:
        if time.monotonic() > deadline:
            process.kill()
        await asyncio.sleep(0.002)
    if status < 0:
        return DisconnectedError(f"The manager was killed by signal {-status}.")
    await asyncio.wait([logging], timeout=1)
    said = "\n".join(last_words)
    if status == BAD_USAGE:
        return InvalidError(said)
    return DisconnectedError(f"The manager exited with status {status}. {said}".strip())


async def start_private(binary: Binary, settings: Mapping[str, Any]) -> ProcessChannel:
    # On a system without Unix sockets, the missing binary is the error to give.
    binary = binary or _installed_binary()
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    with theirs:
        try:
            process = _serve(binary, "--stdio", *_flags(settings), stdio=theirs.fileno())
        except Error:
            writer.close()
            raise
    return ProcessChannel(reader, writer, process)


async def join_daemon(binary: Binary, settings: Mapping[str, Any]) -> SocketChannel:
    with _serve(binary, "--background", "--json", *_flags(settings)) as starter:
        answer, said = await asyncio.to_thread(starter.communicate)
    if starter.returncode:
        failure = InvalidError if starter.returncode == BAD_USAGE else UnavailableError
        raise failure(said.decode(errors="replace").strip())
    path = Path(json.loads(answer)["socket"])
    try:
        # By way of its folder, since the whole path may not fit a socket address.
        folder = os.open(path.parent, os.O_PATH)
        try:
            address = f"/proc/self/fd/{folder}/{path.name}"
            reader, writer = await asyncio.open_unix_connection(address)
        finally:
            os.close(folder)
    except OSError as error:
        raise UnavailableError(f"Cannot reach the daemon at {path}: {error.strerror}.") from None
    peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    if struct.unpack("iII", peer)[1] != os.geteuid():
        writer.close()
        raise UnavailableError(f"Another user listens on {path}. Choose another state_dir.")
    return SocketChannel(reader, writer)


def _serve(binary: Binary, *flags: str, stdio: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
    program = binary or _installed_binary()
    # Cells get this program's packages even if its venv was never activated.
    venv = {"VIRTUAL_ENV": sys.prefix} if sys.prefix != sys.base_prefix else {}
    try:
        return subprocess.Popen(
            [program, "serve", *flags],
            stdin=stdio,
            stdout=stdio,
            stderr=subprocess.PIPE,
            env={**venv, **os.environ},
            # Ctrl-C at the terminal is for this program to handle.
            start_new_session=True,
        )
    except OSError as error:
        raise UnavailableError(f"Cannot start {program}: {error.strerror}.") from None
    except ValueError as error:
        raise InvalidError(f"Bad setting: {error}.") from None


def _installed_binary() -> str:
    """The wheel's own comes first, since PATH may lack it or hold another release."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("cellkeep") or ():
            if file.match("bin/cellkeep") and (found := shutil.which(str(file.locate()))):
                return found
    if found := shutil.which("cellkeep"):
        return found
    raise UnavailableError(
        "cellkeep is not on PATH. Install its wheel, or pass binary=PATH. "
        "It runs on Linux; from elsewhere, reach one with command=[...]."
    )


def _flags(settings: Mapping[str, Any]) -> list[str]:
    if isinstance(settings.get("env"), Mapping):
        raise InvalidError(
            "env takes the names of variables to pass on, not their values. "
            'Set os.environ["NAME"] before the manager starts, and give env=["NAME"]. '
            'Or give set_env={"NAME": "value"}.'
        )
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, given in settings.items()
        if name not in NEVER_FLAGS
        for value in _flag_values(given)
        if value is not None
    ]


def unflagged(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in NEVER_FLAGS if settings.get(name) is not None}


def _flag_values(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        # Text in place of the list may be the secret itself, which no command line may hold.
        if not all(isinstance(hosts, list | tuple) for hosts in given.values()):
            raise InvalidError('secrets takes names and hosts, as {"NAME": ["host"]}, not values.')
        return [f"{name}={','.join(hosts)}" for name, hosts in given.items()]
    return list(given) if isinstance(given, list | tuple) else [given]


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A manager's current folder need not be this program's."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [absolute(each) for each in value]
        is_path = isinstance(value, str | os.PathLike) and value not in ("", ":private")
        return Path(value).absolute() if is_path else value

    paths = {"workspace", "read", "write"}
    if os.sep in str(settings.get("python")):
        paths.add("python")
    return {name: absolute(value) if name in paths else value for name, value in settings.items()}
