"""A tool's schema, read as a function's parameters."""

from __future__ import annotations

import keyword
from inspect import Parameter, Signature
from typing import Any

_TYPES = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


def of_schema(properties: dict[str, dict[str, Any]], required: list[str]) -> Signature:
    parameters, kind, has_default = [], Parameter.POSITIONAL_OR_KEYWORD, False
    for name, rule in properties.items():
        if not name.isidentifier() or keyword.iskeyword(name):
            # The others keep their places, and it can be given in a dict.
            rest = "others"
            while rest in properties:
                rest += "_"
            parameters.append(Parameter(rest, Parameter.VAR_KEYWORD))
            break
        is_required = name in required
        # Python cannot write a required parameter after an optional one, but for a keyword.
        place = Parameter.KEYWORD_ONLY if is_required and has_default else kind
        kind, has_default = place, has_default or not is_required  # type: ignore[assignment]
        default = Parameter.empty if is_required else rule.get("default")
        annotation = _TYPES.get(str(rule.get("type")), Parameter.empty)
        parameters.append(Parameter(name, place, default=default, annotation=annotation))
    return Signature(parameters)
