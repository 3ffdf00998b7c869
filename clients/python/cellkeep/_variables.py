"""Values into a session's variables, and out of them. Only JSON ever comes out."""

import asyncio
import contextlib
import keyword
import pickle
import secrets
import tempfile
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _json
from ._data import is_exact, to_data
from ._errors import Error, InvalidError
from ._reports import Cell, Json

if TYPE_CHECKING:
    from ._async import AsyncSession

# Every Python that cells may have can read it.
PICKLE_PROTOCOL = 5

# A file has no limit on size, and unlike a cell's result it calls no `__repr__`.
SAVE = """
import json, sys
digits = getattr(sys, "get_int_max_str_digits", int)()
set_digits = sys.set_int_max_str_digits if digits else int
set_digits(0)
try:
    write(path, json.dumps(to_data(value)))
finally:
    set_digits(digits)
"""


@contextlib.asynccontextmanager
async def bound(
    session: "AsyncSession", inputs: Mapping[str, Any] | None, language: str
) -> AsyncIterator[Json]:
    """The parameters by which `run` binds these inputs. The kernel removes each pickle it reads."""
    if inputs is not None and not isinstance(inputs, Mapping):
        raise InvalidError(f"inputs takes names and values, not a {type(inputs).__name__}.")
    data: Json = {}
    pickles: dict[str, str] = {}
    try:
        for name, value in (inputs or {}).items():
            if is_exact(value):
                data[name] = value
            elif _is_python(language):
                pickles[name] = scratch_path("value")
                await _upload_pickle(session, name, value, pickles[name])
            else:
                data[name] = await asyncio.to_thread(_as_data, name, value)
        yield {"inputs": data or None, "pickles": pickles or None}
    except Error:
        await discard(session, *pickles.values())
        raise


async def fetch(session: "AsyncSession", name: str, language: str, timeout: float) -> Any:
    is_python = _is_python(language)
    if not is_python and language.lower() not in ("js", "javascript", "ts", "typescript"):
        raise InvalidError(f"get takes the variables of py, js and ts, not of {language!r}.")
    word = name if is_python else name.replace("$", "_")
    if not word.isidentifier() or (is_python and keyword.iskeyword(name)):
        raise InvalidError(f"{name!r} is not a variable's name. For an expression, use run.")

    async def run(code: str, **options: Any) -> Cell:
        cell = await session.run(
            code, language, timeout=timeout, on_timeout="error", summary=f"get {name}", **options
        )
        if cell.state != "completed":
            why = f"{cell.error.name}: {cell.error.message}" if cell.error else cell.state
            raise InvalidError(f"Cannot get {name}: {why} {cell.interrupt_note or ''}".strip())
        return cell

    if not is_python:
        cell = await run(name, result="json")
        if cell.json_error:
            raise InvalidError(f"Cannot get {name}: {cell.json_error}")
        return cell.json
    path = scratch_path("value")
    try:
        # In a namespace of its own, it neither meets nor changes the cells' names.
        await run(f"__import__('builtins').exec({SAVE!r}, {{'path': {path!r}, 'value': {name}}})")
        return await asyncio.to_thread(_json.loads, await session.download(path))
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"Cannot get {name}: its cell wrote no JSON. {error}") from None
    finally:
        await discard(session, path)


def _is_python(language: str) -> bool:
    return str(language).lower() in ("py", "python")


def scratch_path(kind: str) -> str:
    return f"local://.{kind}-{secrets.token_hex(8)}"


def _as_data(name: str, value: object) -> Any:
    try:
        return to_data(value)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"The input {name} is not data: {error}.") from None


async def _upload_pickle(session: "AsyncSession", name: str, value: object, path: str) -> None:
    with tempfile.TemporaryFile() as file:
        try:
            await asyncio.to_thread(pickle.dump, value, file, PICKLE_PROTOCOL)
        except Exception as error:
            raise InvalidError(f"The input {name} cannot be pickled: {error}.") from error
        file.seek(0)
        await session.upload(file, path)


async def discard(session: "AsyncSession", *paths: str) -> None:
    for path in paths:
        with contextlib.suppress(Error):
            await session.remove_file(path)
