"""Rewrites `!command` and `%magic` lines as Python, keeping every line's number."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

MAGICS = "__magics__"
"""The builtin that rewritten lines call."""

LINE_MAGICS = (
    *("aimport", "autoreload", "cd", "config", "env", "load_ext", "ls", "matplotlib", "pip"),
    *("pwd", "reload_ext", "run", "tb", "time", "timeit", "who", "who_ls", "whos"),
)
CELL_MAGICS = (
    *("bash", "capture", "html", "latex", "markdown", "sh", "svg", "time", "timeit", "writefile"),
)

_MAGIC_LINE = re.compile(
    r"""
    (?P<indent>[ \t\f]*)
    (?P<target>(?:[^\W\d]|[(\[*])(?:[\w.,*()\[\] \t]|'[^'\\\n]+'|"[^"\\\n]+")*=[ \t]*)?
    (?:!(?!=)|(?P<percent>%%?)(?P<name>[^\W\d]\w*)(?![^ \t\n]))
    (?P<rest>(?:\\\n|[^\n])*)
    """,
    re.VERBOSE,
)
_BARE_PIP = re.compile(
    r"""(?P<indent>[ \t]*)(?P<target>)(?P<percent>)(?P<name>pip)3?
    (?P<rest>[ \t]+(?:install|uninstall|download|list|show|freeze)\b(?:\\\n|[^\n])*)""",
    re.VERBOSE,
)
_PROMPT = re.compile(r"^(?:>>>|\.\.\.)(?: |$)", re.MULTILINE)
_HELP_LINE = re.compile(r"(?P<indent>[ \t]*)(?P<name>[^\W\d][\w.]*)\?\??[ \t]*$", re.MULTILINE)
_CELL_MAGIC = re.compile(r"(?P<blank>\s*)%%(?P<name>\w+)(?P<rest>[^\n]*)")
_TOKEN = re.compile(
    r"""
    \#[^\n]*
    | \\\n
    | '''(?:\\.|[^\\])*?(?:'''|\\?\Z)
    | \"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\\?\Z)
    | '(?:\\.|[^\\'\n])*'?
    | "(?:\\.|[^\\"\n])*"?
    | [()\[\]{}\n]
    """,
    re.VERBOSE | re.DOTALL,
)
_ADVICE = {
    "conda": "Use %pip.",
    "reset": "Run a cell with the reset option for an empty kernel.",
}


class UsageError(Exception):
    """A magic that does not exist, or that cannot do what it was asked."""

    __module__ = "builtins"


class Rewritten:
    """Python for the parser, and what must still be done to the tree."""

    def __init__(self) -> None:
        self.text = ""
        self.timed = False
        self.spans: dict[int, tuple[int, int]] = {}
        """The columns, in bytes, of each rewritten line as the user wrote it."""
        self.timed_lines: set[int] = set()

    def finish(self, tree: ast.Module) -> None:
        for node in list(ast.walk(tree)):
            for field in ("body", "orelse", "finalbody"):
                block = getattr(node, field, None)
                if self.timed_lines and isinstance(block, list):
                    block[:] = self._with_timers(block, getattr(node, "lineno", 0))
        for node in ast.walk(tree):
            # Columns of the rewritten text would put a traceback's carets in the wrong place.
            if span := self.spans.get(getattr(node, "lineno", 0)):
                vars(node)["col_offset"] = span[0]
            if span := self.spans.get(getattr(node, "end_lineno", 0)):
                vars(node)["end_col_offset"] = span[1]

    def _with_timers(self, block: list[ast.stmt], header_line: int) -> list[ast.stmt]:
        lines: dict[int, list[ast.stmt]] = {}
        for statement in block:
            lines.setdefault(statement.lineno, []).append(statement)
        result: list[ast.stmt] = []
        for line, statements in lines.items():
            timed = line in self.timed_lines and line != header_line
            result += [_timed(statements)] if timed else statements
        return result


def _timed(statements: list[ast.stmt]) -> ast.stmt:
    first = statements[0]
    timer = ast.Call(ast.Attribute(ast.Name(MAGICS, ast.Load()), "timer", ast.Load()), [], [])
    timed: ast.stmt
    if len(statements) == 1 and isinstance(first, ast.Expr):
        timed = ast.Expr(ast.Call(ast.Attribute(timer, "stop", ast.Load()), [first.value], []))
    else:
        timed = ast.With([ast.withitem(timer)], statements)
    return ast.fix_missing_locations(ast.copy_location(timed, first))


def dedent(text: str) -> str:
    """Takes the first line's indentation off a cell that was pasted from inside a block."""
    code = text.lstrip()
    indent = text[: len(text) - len(code)].rpartition("\n")[2]
    if not indent or code.startswith("#"):
        return text
    return "\n".join(line.removeprefix(indent) for line in text.split("\n"))


def without_prompts(text: str) -> str:
    """Takes `>>>` and `...` off a cell that was pasted from the interpreter."""
    return _PROMPT.sub("", text) if text.lstrip().startswith(">>>") else text


def rewrite(text: str) -> Rewritten:
    result = Rewritten()
    while magic := _CELL_MAGIC.match(text):
        name, skipped = magic["name"], magic["blank"].count("\n")
        _check(name, "%%", skipped + 1)
        body = text[magic.end() :]
        if name != "time":
            call = f"{MAGICS}.cell_{name}({magic['rest'].strip()!r}, {body[1:]!r})"
            result.text = "\n" * skipped + call + "\n" * body.count("\n")
            result.spans[skipped + 1] = (0, len(magic[0].lstrip().encode()))
            return result
        if magic["rest"].strip():
            raise UsageError("%%time takes no arguments: put the code on the lines below it.")
        result.timed = True
        text = "\n" * skipped + body
    result.text = "".join(_rewrite_lines(text, result))
    return result


def _rewrite_lines(text: str, result: Rewritten) -> Iterator[str]:
    position, number = 0, 1
    while position < len(text):
        magic = _MAGIC_LINE.match(text, position) or _BARE_PIP.match(text, position)
        if question := _HELP_LINE.match(text, position):
            end = question.end()
            python = f"{question['indent']}{MAGICS}.explain({question['name']})"
            result.spans[number] = (len(question["indent"]), len(question[0].rstrip().encode()))
        elif magic is None:
            end = _end_of_statement(text, position)
            python = text[position:end]
        else:
            end, python = _rewrite_magic(magic, number, result)
            written = magic[0].partition("\n")[0].rstrip()
            result.spans[number] = (len(magic["indent"]), len(written.encode()))
        yield python
        number += text.count("\n", position, end)
        position = end


def _rewrite_magic(magic: re.Match[str], number: int, result: Rewritten) -> tuple[int, str]:
    """Where a magic ends, and the Python that stands for it."""
    text, start = magic.string, magic["indent"] + (magic["target"] or "")
    while magic["name"] == "time" and magic["percent"] == "%":
        result.timed_lines.add(number)
        position = magic.start("rest")
        if not (timed := _MAGIC_LINE.match(text, position)):
            # What follows is Python, and may go on for lines.
            end = _end_of_statement(text, position)
            return end, start + text[position:end].lstrip(" \t")
        magic, start = timed, start + (timed["target"] or "")
    if magic["name"]:
        _check(magic["name"], magic["percent"] or "%", number, inside_cell=True)
    method = f"line_{magic['name']}" if magic["name"] else "capture" if start.strip() else "system"
    arguments = magic["rest"].replace("\\\n", " ").strip()
    return magic.end(), f"{start}{MAGICS}.{method}({arguments!r})" + "\n" * magic[0].count("\n")


def _end_of_statement(text: str, position: int) -> int:
    """Just past the next line break outside strings and brackets."""
    depth = 0
    for token in _TOKEN.finditer(text, position):
        first = text[token.start()]
        if first in "([{":
            depth += 1
        elif first in ")]}":
            depth -= 1
        elif first == "\n" and depth <= 0:
            return token.end()
    return len(text)


def _check(name: str, prefix: str, line: int, *, inside_cell: bool = False) -> None:
    if prefix == "%%" and inside_cell:
        raise UsageError(f"%%{name:.40} on line {line} must be the first line of its cell.")
    if name in (LINE_MAGICS if prefix == "%" else CELL_MAGICS):
        return
    raise UsageError(
        f"Unknown magic {prefix}{name:.40} on line {line}; nothing ran. {advice(name)}"
    )


def advice(unknown: str) -> str:
    known = [f"%{name}" for name in LINE_MAGICS] + [f"%%{name}" for name in CELL_MAGICS]
    return _ADVICE.get(unknown, f"There are: !command, {', '.join(known)}.")
