"""The rule that turns values into data. Cells have the same, and one table tests both."""

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
import sys
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any

# Past these, a pickle is quicker than JSON, and within every limit of a request.
EXACT_BYTES = 256 << 10
EXACT_DEPTH = 32

_KEY_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_FINE_UNITS = ("[ns]", "[ps]", "[fs]", "[as]")


def to_data(value: object, *, takes_sets: bool = True) -> Any:
    """Leaves only what `json` can write. Raises TypeError or ValueError for what is no data."""

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            keys = [
                key if isinstance(key, str) else _KEY_ENCODER.encode(key)
                for key in map(convert, value)
            ]
            if len(set(keys)) < len(keys):
                raise ValueError("two keys of a dict are the same as text")
            return dict(zip(keys, map(convert, value.values()), strict=True))
        if isinstance(value, list | tuple) or (takes_sets and isinstance(value, set | frozenset)):
            return [convert(item) for item in value]
        return convert(_simpler(value))

    try:
        return convert(value)
    except RecursionError:
        raise ValueError("it is nested too deeply, or holds itself") from None


def is_exact(value: object) -> bool:
    """Whether it is small, and JSON would give back an equal value of the same types."""
    room, seen = EXACT_BYTES, set()
    unseen: list[tuple[Any, int]] = [(value, 0)]
    while unseen:
        value, depth = unseen.pop()
        kind = type(value)
        room -= 8 + (len(value) if kind in (str, list, dict) else 0)
        if room < 0 or depth > EXACT_DEPTH:
            return False
        if kind in (list, dict):
            # JSON would make two of what is held twice.
            if id(value) in seen or (kind is dict and any(type(key) is not str for key in value)):
                return False
            seen.add(id(value))
            unseen += [(item, depth + 1) for item in value]
            unseen += [(item, depth + 1) for item in value.values()] if kind is dict else []
        elif not _is_exact_scalar(value):
            return False
    return True


def _is_exact_scalar(value: object) -> bool:
    if type(value) is str:
        return value.encode(errors="replace").decode() == value
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) is bool or (type(value) is int and value.bit_length() < 64)


def _is_a(value: object, module: str, *names: str) -> bool:
    """A value of a module that nobody has imported cannot exist."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def _simpler(value: Any) -> object:
    """One step toward data, for a value that JSON does not know."""
    kind = type(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, deque | range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if _is_a(value, "pandas", "DataFrame"):
        if not value.columns.is_unique:
            raise ValueError("two columns of a data frame have one name")
        return _without_gaps(value.to_dict("records"))
    if _is_a(value, "numpy", "ndarray", "generic") and value.dtype.str.endswith(_FINE_UNITS):
        # At a finer unit than Python's own, `tolist` gives bare numbers.
        value = value.astype(f"{value.dtype.kind}8[us]")
    for conversion in ("to_dicts", "tolist", "to_list"):
        if hasattr(kind, conversion):
            return _without_gaps(getattr(value, conversion)())
    if hasattr(kind, "model_dump"):
        return value.model_dump(mode="json")
    for conversion in ("__fspath__", "isoformat"):
        if hasattr(kind, conversion):
            return getattr(value, conversion)()
    raise TypeError(f"JSON has no {kind.__name__}")


def _without_gaps(value: Any) -> object:
    if isinstance(value, list | tuple):
        return [_without_gaps(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_gaps(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
