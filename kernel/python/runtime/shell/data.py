"""The one rule that turns values into data: for results, `finish` and tools' arguments."""

from __future__ import annotations

import json
import sys
from binascii import b2a_base64
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .pristine import Pristine

_SCALARS = (str, int, float, type(None))
_FINE_UNITS = ("[ns]", "[ps]", "[fs]", "[as]")


def dumps(value: object) -> str:
    """Raises TypeError or ValueError, with the reason, for what is no data."""
    with Pristine(), _any_digits():
        try:
            try:
                text = _ENCODER.encode(value)
            except TypeError:
                # The encoder has no hook for keys, and this way is much slower.
                text = _ENCODER.encode(_with_text_keys(value))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    return text.encode(errors="replace").decode()


def loads(text: str) -> Any:
    with _any_digits():
        return json.loads(text)


@contextmanager
def _any_digits() -> Iterator[None]:
    """CPython refuses to write or read an integer of over 4,300 digits, from 3.10.7 on."""
    limit = getattr(sys, "get_int_max_str_digits", int)()
    if limit:
        sys.set_int_max_str_digits(0)
    try:
        yield
    finally:
        if limit:
            sys.set_int_max_str_digits(limit)


def _is_a(value: object, module: str, *names: str) -> bool:
    """A value of a module that nobody has imported cannot exist."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in names)


def _simpler(value: Any) -> object:
    """One step toward data, for a value that JSON does not know."""
    kind = type(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return b2a_base64(value, newline=False).decode()
    if isinstance(value, set | frozenset | deque | range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if _is_a(value, "enum", "Enum"):
        return value.value
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if _is_a(value, "datetime", "timedelta"):
        return value.total_seconds()
    if _is_a(value, "decimal", "Decimal") or _is_a(value, "uuid", "UUID"):
        return str(value)
    if hasattr(kind, "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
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
    raise TypeError(f"a {kind.__name__} cannot be written as JSON")


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simpler
)


def _with_text_keys(value: Any) -> object:
    """A key that is no text is written as its JSON."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    if not isinstance(value, dict):
        return _with_text_keys(_simpler(value))
    keys = (
        key if isinstance(key, str) else _ENCODER.encode(key) for key in map(_with_text_keys, value)
    )
    renamed = dict(zip(keys, map(_with_text_keys, value.values()), strict=True))
    if len(renamed) < len(value):
        raise ValueError("two keys of a dict are the same as text")
    return renamed


def _without_gaps(value: Any) -> object:
    """In an array or a table NaN marks a missing value, which JSON spells null."""
    if isinstance(value, list | tuple):
        return [_without_gaps(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_gaps(item) for key, item in value.items()}
    return None if isinstance(value, float) and value != value else value
