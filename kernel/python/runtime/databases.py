"""Closes the connections that a rollback has left dead.

The guest has already made them harmless. But these libraries share one record of a file among its
connections in a process, so while a dead one is open, a new one would be dead too.
"""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from os import fsdecode
from os.path import realpath
from weakref import WeakValueDictionary

from ._guest import instances

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _SqliteFile:
    """A connection holds this until it closes. Asking it would wait for a thread's query."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __call__(self, first: str, second: str) -> int:
        return 0


# By id, since a connection takes no attribute and no weak reference.
_sqlite_files: WeakValueDictionary[int, _SqliteFile] = WeakValueDictionary()


def note_sqlite_file(connection: Any, database: Any) -> None:
    with suppress(Exception):  # A factory may have made anything.
        name = fsdecode(database)
        if name.startswith("file:"):
            from urllib.parse import unquote, urlsplit

            name = unquote(urlsplit(name).path)
        if name not in ("", ":memory:"):
            _sqlite_files[id(connection)] = file = _SqliteFile(realpath(name))
            connection.create_collation("cellkeep_file", file)


def close_connections(dead_files: set[str]) -> None:
    for module, kind, close_if_dead in (
        ("sqlite3", "Connection", _close_sqlite),
        ("duckdb", "DuckDBPyConnection", _close_duckdb),
        ("h5py", "File", _close_hdf5),
    ):
        for connection in _all(module, kind):
            # It may be closed already, and a dead one may complain as it closes.
            with suppress(Exception):
                close_if_dead(connection, dead_files)


def _all(module: str, name: str) -> list[Any]:
    kind = getattr(sys.modules.get(module), name, None)
    # The collector does not track DuckDB's, but it does what holds them.
    held = instances(gc, [kind], "held") if isinstance(kind, type) else []
    return list({id(each): each for each in held}.values())


def _close_sqlite(connection: Any, dead_files: set[str]) -> None:
    file = _sqlite_files.get(id(connection))
    if file is None or file.path not in dead_files:
        return
    sqlite3 = sys.modules["sqlite3"]
    # Unlike `close`, making an object anew lets go of its handle from any thread.
    for cursor in _all("sqlite3", "Cursor"):
        if cursor.connection is connection:
            with suppress(sqlite3.Error):
                sqlite3.Cursor.__init__(cursor, connection)
    if sys.version_info >= (3, 11):
        sqlite3.Connection.__init__(connection, ":memory:", check_same_thread=False)
    connection.close()


def _close_duckdb(connection: Any, dead_files: set[str]) -> None:
    with connection.cursor() as cursor:
        [(own,)] = cursor.execute("select current_database()").fetchall()
        databases = cursor.execute("pragma database_list").fetchall()
        dead = [name for _, name, file in databases if file and realpath(file) in dead_files]
        for name in set(dead) - {own}:
            cursor.execute('detach "{}"'.format(name.replace('"', '""')))
    if own in dead:
        connection.close()


def _close_hdf5(file: Any, dead_files: set[str]) -> None:
    if realpath(file.filename) in dead_files:
        file.close()
