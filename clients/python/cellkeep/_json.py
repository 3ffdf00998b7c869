"""JSON whose integers are exact at any size.

CPython converts no integer of over 4,300 digits, and that limit is the whole program's to set.
"""

import dataclasses
import decimal
import json
import os
from typing import Any

# The lowest that the limit can be set.
SAFE_DIGITS = 640


def dumps(value: object) -> str:
    try:
        return _dumps(value)
    except ValueError:
        return _spelled(value)


def loads(text: bytes | bytearray) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(text, parse_int=_integer)


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def _spelled(data: Any) -> str:
    if isinstance(data, dict):
        pairs = (_dumps({key: 0})[1:-2] + _spelled(item) for key, item in data.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(data, list):
        return "[" + ",".join(map(_spelled, data)) + "]"
    return str(decimal.Decimal(data)) if type(data) is int else _dumps(data)


def _integer(digits: str) -> int:
    if len(digits) <= SAFE_DIGITS:
        return int(digits)
    if digits[0] == "-":
        return -_integer(digits[1:])
    half = len(digits) // 2
    return int(_integer(digits[:-half]) * 10**half + _integer(digits[-half:]))
