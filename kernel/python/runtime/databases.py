"""Closes the connections that a rollback has left dead.

The guest has already made them harmless. But SQLite and DuckDB share one record of a file among
its connections in a process, so while a dead one is open, no new one works.
"""

from __future__ import annotations

import gc
from os.path import realpath
from sys import modules

from ._guest import instances

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KINDS = (("sqlite3", "Connection"), ("duckdb", "DuckDBPyConnection"))


def close_connections(dead_files: set[str]) -> None:
    for connection in _connections():
        try:
            cursor = connection.cursor()
            try:
                # It takes no lock, and both give each database's file last.
                databases = cursor.execute("pragma database_list").fetchall()
            finally:
                cursor.close()
            if any(realpath(_file(row)) in dead_files for row in databases):
                connection.close()
        except Exception:
            pass  # It is closed already, or it is for another thread alone.


def _file(row: Any) -> str:
    """A row factory may have made it a dictionary."""
    return (row["file"] if isinstance(row, dict) else row[-1]) or "/"


def _connections() -> list[Any]:
    found = (getattr(modules.get(module), name, None) for module, name in _KINDS)
    kinds = [kind for kind in found if isinstance(kind, type)]
    # The collector does not track DuckDB's, but it does what holds them.
    held = instances(gc, kinds, "held") if kinds else []
    return list({id(connection): connection for connection in held}.values())
