"""The names that cells have defined. Nothing here calls a cell's code, so nothing can hang."""

from __future__ import annotations

import json
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from .limits import VARIABLES, utf8
from .tools import Tool

_CHARACTERS = 100
_SHOWN_ITEMS = 10
_CONTAINERS = (list, tuple, set, frozenset, dict)
_TABLE_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "torch")
_PLAIN_MODULES = ("datetime", "decimal", "fractions", "pathlib", "uuid")


def describe(namespace: dict[str, object]) -> str:
    """As JSON, by name."""
    own = sorted(item for item in list(namespace.items()) if _is_the_users(*item))
    described = [
        {
            "name": _short(name),
            "type": _short(_about(value, "__name__")),
            "summary": _summary(value),
        }
        for name, value in own[:VARIABLES]
    ]
    return json.dumps(described)


def _is_the_users(name: object, value: object) -> bool:
    is_ours = type(value) is Tool or name == "get_ipython" if type(name) is str else True
    return not is_ours and not str(name).startswith("_")


def _about(value: object, attribute: str) -> str:
    """An attribute of its type, past any metaclass."""
    found = vars(type)[attribute].__get__(type(value))
    return found if type(found) is str else ""


def _is(value: object, *kinds: type) -> bool:
    """A subclass may have code of its own."""
    return any(type(value) is kind for kind in kinds)


def _summary(value: Any) -> str:
    try:
        return _short(_literal(value, depth=2) or _outline(value))
    except Exception:
        return ""


def _literal(value: Any, depth: int) -> str | None:
    """Its `repr`, if that is CPython's own all the way down, and small."""
    if _is(value, int):
        return repr(value) if value.bit_length() < 300 else f"{value.bit_length()} bits"
    if _is(value, type(None), bool, float, complex):
        return repr(value)
    if _is(value, str, bytes):
        return repr(value) if len(value) < _CHARACTERS else None
    if not depth or not _is(value, *_CONTAINERS) or len(value) > _SHOWN_ITEMS:
        return None
    parts = [*value, *value.values()] if _is(value, dict) else value
    is_small = all(
        _literal(part, depth - 1) and not (_is(part, int) and part.bit_length() >= 300)
        for part in parts
    )
    return repr(value) if is_small else None


def _outline(value: Any) -> str:
    package = _about(value, "__module__").partition(".")[0]
    if _is(value, str, bytes):
        return f"{len(value)} long: {value[:_CHARACTERS]!r}"
    if _is(value, bytearray, *_CONTAINERS):
        return f"{len(value)} items"
    if _is(value, ModuleType):
        return _literal(vars(value).get("__name__"), 0) or ""
    if _is(value, FunctionType):
        code = value.__code__
        return f"({', '.join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])})"
    if package in _PLAIN_MODULES and getattr(value, "tzinfo", None) is None:
        return str(value)
    if package in _TABLE_PACKAGES and hasattr(value, "shape"):
        return _of_table(value)
    return ""


def _of_table(value: Any) -> str:
    shape = " x ".join(map(str, value.shape))
    if not hasattr(type(value), "columns"):
        if not shape and getattr(value.dtype, "kind", "O") in "biufM":
            return str(value)
        return f"{shape} of {value.dtype}"
    names = getattr(value, "column_names" if hasattr(type(value), "column_names") else "columns")
    shown = [name if _is(name, str) else _literal(name, 1) or "?" for name in islice(names, 20)]
    return f"{shape}: {', '.join(shown)}"


def _short(text: str) -> str:
    text = utf8(text[: _CHARACTERS + 1]).decode()
    return text if len(text) <= _CHARACTERS else f"{text[: _CHARACTERS - 1]}…"
