"""The JSON Schema of a function's parameters."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from ._data import is_exact
from ._reports import Json

_TYPES: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    None: "null",
    type(None): "null",
}


def schema_of(function: Callable[..., Any]) -> Json:
    """Raises TypeError for a parameter that JSON arguments cannot fill."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise TypeError(f"an annotation cannot be evaluated: {error}") from None
    properties, required = {}, []
    others: Json | bool = False
    for name, parameter in signature.parameters.items():
        is_required = parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_KEYWORD:
            others = _describe(parameter.annotation)
        elif parameter.kind is parameter.POSITIONAL_ONLY and is_required:
            raise TypeError(f"{name} cannot be passed by name")
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            properties[name] = _describe(parameter.annotation)
            if is_required:
                required.append(name)
            elif parameter.default is not None and is_exact(parameter.default):
                properties[name]["default"] = parameter.default
    return {**_record(properties, required), "additionalProperties": others}


def _record(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}


def _describe(hint: Any, within: tuple[Any, ...] = ()) -> Json:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object, inspect.Parameter.empty, *within):
        return {}
    if origin is Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return _describe(arguments[0], within) | ({"description": notes[0]} if notes else {})
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_describe(choice, within) for choice in arguments]}
    if origin in (list, Sequence, Iterable):
        return {"type": "array", "items": _describe(arguments[0] if arguments else Any, within)}
    if origin in (dict, Mapping):
        values = _describe(arguments[1] if arguments else Any, within)
        return {"type": "object", "additionalProperties": values}
    if typing.is_typeddict(hint):
        fields = typing.get_type_hints(hint).items()
        properties = {name: _describe(field, (*within, hint)) for name, field in fields}
        return _record(properties, sorted(hint.__required_keys__))
    if origin in _TYPES:
        return {"type": _TYPES[origin]}
    raise TypeError(f"JSON has no {inspect.formatannotation(hint)}")
