"""What the backends share: a session of their own, whose cells never outlive their callers."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Iterable
from typing import Any

from .._async import AsyncManager, AsyncSession, AsyncSessions
from .._errors import DisconnectedError, Error
from .._loops import spawn
from .._reports import Cell
from .._sync import Sessions
from .._tools import Tool

AnyManager = Sessions | AsyncSessions | None

# A program reads a command's output, so nothing of it is cut below this size.
WHOLE_OUTPUT = {"head_bytes": 10 << 20, "tail_bytes": 0, "max_columns": 0}
STOP_RETRY_SECONDS = 0.05


class Seat:
    """It opens at its first use. Its methods run on the I/O loop."""

    def __init__(self, manager: AnyManager, settings: dict[str, Any], name: str | None = None):
        """With `name`, it takes that session as it is."""
        self._owns_manager = manager is None
        self.manager = (
            manager._inner if isinstance(manager, Sessions) else manager or AsyncManager()
        )
        self.name = name or secrets.token_hex(8)
        self.is_opened = name is not None
        self._settings = settings
        self._session: AsyncSession | None = None
        self._opening = asyncio.Lock()

    async def session(self) -> AsyncSession:
        return self._session or await self.offer(None if self.is_opened else ())

    async def offer(self, tools: Iterable[Tool | Callable[..., Any]] | None) -> AsyncSession:
        """Replaces the session's tools. A caller that is cancelled leaves no unknown session."""

        async def open_once() -> AsyncSession:
            async with self._opening:
                if self._session is None or tools:
                    settings = {} if tools is None else self._settings
                    self._session = await self.manager.session(self.name, tools=tools, **settings)
                    self.is_opened = True
                return self._session

        return await asyncio.shield(spawn(open_once()))

    async def run(self, code: str, language: str = "py", **options: Any) -> Cell:
        """The settled cell. It is stopped at its timeout, or if this call is cancelled."""
        session, cell_id = await self.session(), secrets.token_hex(8)

        async def settle() -> Cell:
            cell = await session.run(code, language, cell_id=cell_id, on_timeout="error", **options)
            return await session.wait(cell_id, ack=True) if cell.state == "detached" else cell

        async def stop() -> None:
            # The manager may not know the cell yet.
            while not running.done():
                with contextlib.suppress(Error):
                    await session.stop(cell_id)
                await asyncio.wait([running], timeout=STOP_RETRY_SECONDS)
            running.exception()

        running = spawn(settle())
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            spawn(stop())
            raise

    async def close(self) -> None:
        if self._owns_manager:
            await self.manager.close()
        elif self.is_opened:
            with contextlib.suppress(DisconnectedError):
                await (await self.session()).close()


def trouble(cell: Cell) -> str:
    """Why a cell did not complete, and what became of its variables, in words for a model."""
    error = cell.error
    said = error and (error.traceback or f"{error.name}: {error.message}")
    return "\n".join(filter(None, [said or f"The cell was {cell.state}.", cell.interrupt_note]))
