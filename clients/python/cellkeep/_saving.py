"""A session's variables to a file of this machine, and back, wherever its manager runs."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._errors import UnavailableError
from ._files import PathName
from ._reports import Json, decode
from ._variables import discard, scratch_path

if TYPE_CHECKING:
    from ._async import AsyncSession


@dataclass(frozen=True, kw_only=True)
class SavedVariable:
    """A variable in a save."""

    language: str
    name: str


@dataclass(frozen=True, kw_only=True)
class SkippedVariable:
    """A variable that could not be saved or loaded. The name "*" stands for a whole kernel."""

    language: str
    name: str
    why: str


@dataclass(frozen=True, kw_only=True)
class SaveReport:
    """What a save holds, and what it lacks."""

    saved: tuple[SavedVariable, ...] = ()
    skipped: tuple[SkippedVariable, ...] = ()


async def save(session: "AsyncSession", path: PathName) -> SaveReport:
    if session._link.is_local:
        return decode(SaveReport, await session._call_open("session.save", path=_absolute(path)))
    passing = scratch_path("save")
    try:
        report = await session._call_open("session.save", path=passing)
        os.makedirs(os.path.dirname(_absolute(path)), exist_ok=True)
        await session.download(passing, path)
    finally:
        await discard(session, passing)
    return decode(SaveReport, report)


async def load(session: "AsyncSession", path: PathName) -> tuple[SkippedVariable, ...]:
    async def open_from(source: str) -> Json:
        settings, tools = session._opening or ({}, None)
        params = {"settings": settings, "tools": tools and tools.listing, "from": source}
        return await session._call_open("session.open", **params)

    if session._link.is_local:
        opened = await open_from(_absolute(path))
    else:
        passing = scratch_path("save")
        try:
            await session.upload(path, passing)
            opened = await open_from(passing)
        finally:
            await discard(session, passing)
    if "skipped" not in opened:
        raise UnavailableError("The manager is of an older release, which loads no save.")
    return tuple(decode(SkippedVariable, entry) for entry in opened["skipped"])


def _absolute(path: PathName) -> str:
    return os.path.join(os.getcwd(), path)
