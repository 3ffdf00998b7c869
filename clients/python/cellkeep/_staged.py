"""The changes of a staged workspace."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ._files import PathName
from ._reports import Json, decode

Paths = PathName | Iterable[PathName] | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """Something that cells did, and that the real folder lacks."""

    path: str
    kind: str
    """`added`, `modified` or `deleted`."""
    diff: str | None = None


@dataclass(frozen=True, kw_only=True)
class Unapplied:
    """A change that a sync did not apply. For a conflict, `saved` holds the cell's version."""

    path: str
    reason: str
    saved: str | None = None


@dataclass(frozen=True, kw_only=True)
class Synced:
    """What a sync did."""

    written: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    """These could run with the user's rights, so they are applied only when named."""
    rejected: tuple[Unapplied, ...] = ()
    conflicts: tuple[Unapplied, ...] = ()
    """The host changed these too, and its version stands."""


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """A folder that keeps what an ended session did not apply."""

    folder: str
    workspace: str
    session: str
    opened_at_ms: int


class StagedCalls:
    """The part of a session that reviews changes.

    With `recovery`, a folder on the session's host, a call is about that folder's changes.
    """

    async def _call_open(self, method: str, **params: Any) -> Json:
        raise NotImplementedError

    async def changes(self, *, diff: bool = False, recovery: str | None = None) -> list[Change]:
        """What a sync would carry over, by path. It needs `workspace_mode="staged"`."""
        listed = await self._call_open("workspace.changes", diff=diff, recovery=recovery)
        return [decode(Change, change) for change in listed["changes"]]

    async def sync(self, paths: Paths = None, *, recovery: str | None = None) -> Synced:
        """Applies the changes at these paths, or all, to the real folder."""
        done = await self._call_open("workspace.sync", paths=_listed(paths), recovery=recovery)
        return decode(Synced, done)

    async def discard(self, paths: Paths = None, *, recovery: str | None = None) -> None:
        """Drops the changes at these paths, or all."""
        await self._call_open("workspace.discard", paths=_listed(paths), recovery=recovery)


def asks_for_staging(settings: Json) -> bool:
    return settings.get("workspace_mode") == "staged" or settings.get("sandbox") == "vm"


def _listed(paths: Paths) -> list[str] | None:
    if paths is None:
        return None
    each = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fsencode(path).decode(errors="backslashreplace") for path in each]
