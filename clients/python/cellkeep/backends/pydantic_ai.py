"""A workspace backend for pydantic-ai. It needs `cellkeep[pydantic-ai]`."""

import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic_ai import workspaces as pai
from pydantic_ai.workspaces.protocol import validate_timeout

from .._errors import DisconnectedError
from .._loops import io_loop, on_loop
from ._folders import on_path
from ._seat import WHOLE_OUTPUT, AnyManager, Seat, trouble

__all__ = ["CellkeepWorkspace"]

# The processes of a cell that loses its shell get SIGKILL.
KILLED = 137
# Past this, a cell keeps only the end of its standard error.
STDERR_BYTES = 64 << 10
STDERR_CUT = "[... earlier bytes omitted ...]\n"


class CellkeepWorkspace:
    """`agent.run(..., workspace=CellkeepWorkspace())`. Commands take turns.

    It has a session of its own with these settings, in `manager` or else in a private one.
    With `ref`, it takes that session of `manager` as it is.
    """

    def __init__(
        self, manager: AnyManager = None, *, ref: pai.WorkspaceRef | None = None, **settings: Any
    ) -> None:
        if ref and ref.provider != "cellkeep":
            raise ValueError(f"This workspace is {ref.provider}'s, not cellkeep's.")
        settings = {"timeout": 1800, **WHOLE_OUTPUT, **settings, "streams": "split"}
        self._seat = Seat(manager, settings, ref.id if ref else None)
        self._limit = settings["head_bytes"]

    @property
    def ref(self) -> pai.WorkspaceRef | None:
        seat = self._seat
        return pai.WorkspaceRef(provider="cellkeep", id=seat.name) if seat.is_opened else None

    async def run(
        self,
        command: pai.WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> pai.CommandResult:
        validate_timeout(timeout)
        if isinstance(command, str) != shell:
            raise TypeError("Give text with shell=True, or a list of arguments without it.")
        words = [
            "sh",
            "-c",
            *([command] if isinstance(command, str) else ['exec "$@"', "sh", *command]),
        ]
        code = shlex.join(["env", "--", *map("=".join, (env or {}).items()), *words])
        cell = await self._use(lambda _: self._seat.run(code, "bash", timeout=timeout))
        said = {"stdout": cell.output, "stderr": cell.stderr or ""}
        if cell.cause == "shutdown":
            raise pai.WorkspaceUnavailableError("The session was closed.")
        if cell.cause in ("timeout", "hardLimit"):
            raise pai.WorkspaceTimeoutError(trouble(cell), **said)
        if cell.truncated or said["stderr"].startswith(STDERR_CUT):
            limit = self._limit if cell.truncated else STDERR_BYTES
            message = f"A stream passed {limit} bytes. Redirect it to a file."
            raise pai.WorkspaceOutputLimitError(message, limit=limit, **said)
        if cell.exit_code is None:
            said["stderr"] += trouble(cell)
        return pai.CommandResult(
            exit_code=KILLED if cell.exit_code is None else cell.exit_code, **said
        )

    async def working_dir(self) -> str:
        return await self.realpath(".")

    async def read_bytes(self, path: str) -> bytes:
        return bytes(await self._use(lambda session: session.download(path)))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._use(lambda session: session.upload(data, path))

    async def stat(self, path: str) -> pai.FileEntry:
        return pai.FileEntry(**await self._on_path("stat", path))

    async def list_dir(self, path: str) -> Sequence[pai.FileEntry]:
        return [pai.FileEntry(**entry) for entry in await self._on_path("list_dir", path)]

    async def make_dir(self, path: str) -> None:
        await self._on_path("make_dir", path)

    async def remove(self, path: str) -> None:
        await self._on_path("remove", path)

    async def exists(self, path: str) -> bool:
        return bool(await self._on_path("exists", path))

    async def realpath(self, path: str) -> str:
        return str(await self._on_path("realpath", path))

    async def close(self) -> None:
        """Ends the session, for every backend that has its `ref`."""
        await on_loop(io_loop(), self._seat.close())

    async def _on_path(self, operation: str, path: str) -> Any:
        return await self._use(lambda _: on_path(self._seat, operation, path))

    async def _use(self, work: Callable[[Any], Awaitable[Any]]) -> Any:
        async def use() -> Any:
            session = await self._seat.session()
            # A call would open a closed session again, empty.
            if session.name not in await self._seat.manager.sessions():
                raise pai.WorkspaceUnavailableError(f"Session {session.name} is not open.")
            return await work(session)

        try:
            return await on_loop(io_loop(), use())
        except DisconnectedError as error:
            raise pai.WorkspaceUnavailableError(str(error)) from error
