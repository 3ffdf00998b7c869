"""Files into and out of a session. They travel in pieces, over the connection itself."""

import asyncio
import base64
import contextlib
import errno
import functools
import io
import os
import secrets
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ._errors import Error
from ._reports import Json

PathName = str | os.PathLike[str]
Data = bytes | bytearray | memoryview
HostFile = io.BufferedReader | io.BufferedRandom | io.FileIO

PIECE_BYTES = 1 << 20
# A manager of a release without file calls would take attached bytes for requests, so an upload
# starts with this much in base64.
FIRST_BYTES = 16 << 10
PIECES_UNDER_WAY = 4


@dataclass(frozen=True)
class FileEntry:
    """One name in a folder."""

    name: str
    kind: str
    """One of "file", "directory", "symlink" and "other"."""
    size: int
    """The bytes of a file, and 0 for every other kind."""


class FileCalls:
    """The part of a session that moves files."""

    async def _call_open(self, method: str, **params: Any) -> Json:
        raise NotImplementedError

    async def upload(self, source: PathName | Data | IO[bytes], path: PathName) -> None:
        """Writes a file of this machine, bytes or the rest of a binary file object to `path`.

        `path` is as cells would give it: from the workspace, absolute, or "local://NAME". The
        folders above it are made. If the upload fails midway, what it wrote is removed.
        A refusal is also the OSError that fits, such as PermissionError.
        """
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                return await self.upload(file, path)
        read = _reader(source)
        if isinstance(source, HostFile) and await self._holds_already(path, source):
            await self._file("file.write", path, data="", append=True)
            return
        first = await read(FIRST_BYTES)
        await self._file("file.write", path, data=base64.b64encode(first).decode())
        try:
            with _under_way() as writes:
                while piece := await read(PIECE_BYTES):
                    write = self._file("file.write", path, append=True, attached=piece)
                    writes.append(asyncio.create_task(write))
                    if len(writes) == PIECES_UNDER_WAY:
                        await writes.popleft()
                while writes:
                    await writes.popleft()
        except Exception:
            with contextlib.suppress(Error):
                await self.remove_file(path)
            raise

    async def download(self, path: PathName, target: PathName | IO[bytes] | None = None) -> Any:
        """Copies the session's file to a path of this machine or into a binary file object.

        Without `target`, it returns the bytes. A target path changes only once all has arrived.
        A refusal is also the OSError that fits, such as FileNotFoundError.
        """
        if target is None:
            await self.download(path, whole := io.BytesIO())
            return whole.getvalue()
        first = await self._file("file.read", path, limit=PIECE_BYTES, attach=True)

        async def read(offset: int) -> list[bytes]:
            limit = min(PIECE_BYTES, first["size"] - offset)
            piece = await self._file("file.read", path, offset=offset, limit=limit, attach=True)
            if sum(map(len, piece["attached"])) < limit:
                raise _with_cause(Error(f"{path} shrank while it was read."), errno.EIO)
            return list(piece["attached"])

        with _writer(target) as write, _under_way() as reads:
            await write(first["attached"])
            for offset in range(PIECE_BYTES, first["size"], PIECE_BYTES):
                reads.append(asyncio.create_task(read(offset)))
                if len(reads) == PIECES_UNDER_WAY:
                    await write(await reads.popleft())
            while reads:
                await write(await reads.popleft())
        return None

    async def list_files(self, path: PathName = ".") -> list[FileEntry]:
        """The entries of one of the session's folders, by name."""
        entries = (await self._file("file.list", path))["entries"]
        return [FileEntry(entry["name"], entry["kind"], entry["size"]) for entry in entries]

    async def remove_file(self, path: PathName) -> None:
        """Removes a file of the session, an empty folder, or a link but not what it leads to."""
        await self._file("file.remove", path)

    async def _holds_already(self, path: PathName, source: HostFile) -> bool:
        """The two may be one file, which an upload would empty before it had read it."""
        if not source.seekable() or source.tell():
            return False
        size = source.seek(0, os.SEEK_END)
        source.seek(0)
        with contextlib.suppress(OSError):
            for offset in range(0, size, PIECE_BYTES):
                params = {"offset": offset, "limit": PIECE_BYTES, "attach": True}
                theirs = await self._file("file.read", path, **params)
                ours = await asyncio.to_thread(source.read, PIECE_BYTES)
                if theirs["size"] != size or b"".join(theirs["attached"]) != ours:
                    break
            else:
                return size > 0
        source.seek(0)
        return False

    async def _file(self, method: str, path: PathName, **params: Any) -> Json:
        try:
            return await self._call_open(method, path=path, **params)
        except Error as error:
            if error.errno_name is None:
                raise
            raise _with_cause(error, getattr(errno, error.errno_name, errno.EIO)) from None


def _with_cause(error: Error, number: int) -> Error:
    """The same refusal, which is also the OSError of this number."""
    both = _file_error(type(error), number, str(error))
    both.__dict__.update(error.__dict__)
    return both


def _file_error(kind: type, number: int, message: str) -> Error:
    cause: type = type(OSError(number, ""))
    error: Error = _joined(kind, cause)(number, message)
    return error


@functools.cache
def _joined(kind: type, cause: type) -> type:
    # Pickle could not find this class by its name.
    def reduce(error: OSError) -> object:
        return _file_error, (kind, *error.args), error.__dict__

    return type(cause.__name__, (cause, kind), {"__module__": __name__, "__reduce__": reduce})


@contextlib.contextmanager
def _under_way() -> Iterator["deque[asyncio.Task[Any]]"]:
    """Calls that were sent ahead. Those left over are abandoned."""
    calls: deque[asyncio.Task[Any]] = deque()
    try:
        yield calls
    finally:
        for call in calls:
            call.cancel()
            call.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


def _reader(source: Data | IO[bytes]) -> Callable[[int], Awaitable[Data]]:
    if isinstance(source, Data):
        rest = memoryview(source).cast("B")

        async def cut(most: int) -> Data:
            nonlocal rest
            piece, rest = rest[:most], rest[most:]
            return piece

        return cut
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError(f"Give a path, bytes or a binary file, not {type(source).__name__}.")
    return functools.partial(asyncio.to_thread, source.read)


@contextlib.contextmanager
def _writer(target: PathName | IO[bytes]) -> Iterator[Callable[[list[bytes]], Awaitable[None]]]:
    if isinstance(target, str | os.PathLike):
        with _replacing(target) as file, _writer(file) as write:
            yield write
    elif isinstance(target, io.BytesIO):

        async def write_in_memory(parts: list[bytes]) -> None:
            target.writelines(parts)

        yield write_in_memory
    else:
        yield lambda parts: asyncio.to_thread(_write_all, target, parts)


def _write_all(file: IO[bytes], parts: Iterable[bytes]) -> None:
    for part in parts:
        # An unbuffered file may take less than it is given.
        while (taken := file.write(part)) is not None and taken < len(part):
            part = part[taken:]


@contextlib.contextmanager
def _replacing(target: PathName) -> Iterator[IO[bytes]]:
    """A new file that takes the target's place if all goes well."""
    if os.path.exists(target) and not os.path.isfile(target):
        # A device or a pipe must stay what it is.
        with open(target, "wb") as file:
            yield file
        return
    unfinished = Path(target).with_name(f".cellkeep-{secrets.token_hex(8)}")
    try:
        with open(unfinished, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, unfinished)
            yield file
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
