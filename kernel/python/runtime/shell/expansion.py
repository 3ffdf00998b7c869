"""Puts Python's values into a command, and leaves the shell's own braces and dollars alone."""

from __future__ import annotations

import ast
import re
import sys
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
    try:
        tree = ast.parse(f'f"""{field}"""', mode="eval")
    except (SyntaxError, ValueError):
        return None
    if root := _NAME.match(field, 1):
        name = root[0]
        is_python = name in scope or (name in BUILTINS and name != "print" and f"{name}(" in field)
    else:
        is_python = any(
            isinstance(node, ast.Call) or (isinstance(node, ast.Name) and node.id in scope)
            for node in ast.walk(tree)
        ) and not _is_list_of_words(tree)
    return str(eval(compile(tree, "<command>", "eval"), scope)) if is_python else None


def _is_list_of_words(tree: ast.Expression) -> bool:
    """The shell expands `{1,n}` itself, whatever variables there are."""
    fields = (node for node in ast.walk(tree) if isinstance(node, ast.FormattedValue))
    return any(isinstance(field.value, ast.Tuple) for field in fields)
