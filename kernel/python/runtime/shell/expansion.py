"""Puts Python's values into a command, and leaves the shell's own braces and dollars alone."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from contextlib import suppress
from typing import Any

from .pristine import BUILTINS

_TOKEN = re.compile(
    r"""\{\{ | \$\$ | \$\{[^{}]*\} | \$(?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*)*)
    | \{(?P<expression>[^{}\s][^{}]*)\} | \\[\\'"] | \\\$(?!\$) | .""",
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"[^\W\d]\w*")


def caller_scope() -> dict[str, Any]:
    """The variables of the code that used a magic."""
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith("<cellkeep>/") and frame.f_back:
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals}


def expand(command: str) -> str:
    scope = caller_scope()
    pieces = []
    quote = ""
    braces: list[str] = []  # Those still open: `}}` is one brace unless it closes a single one.
    position = 0
    while found := _TOKEN.match(command, position):
        text, position = found[0], found.end()
        if found["expression"]:
            if (value := _evaluated(text, scope)) is not None:
                pieces.append(value)
                continue
            text, position = "{", found.start() + 1
        if found["name"] and quote != "'":
            text = _variable(found["name"], scope)
        elif text in ("{", "{{"):
            braces.append(text)
            text = "{"
        elif text == "}":
            if (braces.pop() if braces else "{{") == "{{" and command.startswith("}", position):
                position += 1
        elif text == "$$":
            text = "$"
        elif text in ("'", '"') and quote in ("", text):
            quote = "" if quote else text
        elif text == "\\'" and quote == "'":  # A backslash escapes nothing inside single quotes.
            quote = ""
        pieces.append(text)
    return "".join(pieces)


def _variable(dotted: str, scope: dict[str, Any]) -> str:
    """`$args.path` is an attribute, but `$name.txt` is a name and a suffix."""
    name, *rest = dotted.split(".")
    if name not in scope:
        return f"${dotted}"
    value = scope[name]
    while rest and not callable(attribute := getattr(value, rest[0], callable)):
        value, rest = attribute, rest[1:]
    return ".".join([str(value), *rest])


def _evaluated(field: str, scope: dict[str, Any]) -> str | None:
    """The text of `{expression}`, or None for the braces of JSON, awk, a pattern or the shell."""
    tree = _parsed(field)
    if tree is None or not _is_for_python(field, tree, scope):
        return None
    return format(eval(compile(tree, "<command>", "eval"), scope))


def _parsed(field: str) -> ast.Expression | None:
    # An f-string adds `!r` and `:03d`, but before Python 3.12 it may hold no backslash.
    for text in (field[1:-1], f'f"""{field}"""'):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text, mode="eval")
    return None


def _is_for_python(field: str, tree: ast.Expression, scope: dict[str, Any]) -> bool:
    if root := _NAME.match(field, 1):
        name = root[0]
        return name in scope or (name in BUILTINS and name != "print" and f"{name}(" in field)
    # The shell's `{1,n}` and awk's `{++n}` would pass for Python.
    if isinstance(tree.body, ast.Tuple) or field.startswith(("{++", "{--")):
        return False
    return any(
        isinstance(node, ast.Call) or (isinstance(node, ast.Name) and node.id in scope)
        for node in ast.walk(tree)
    )
