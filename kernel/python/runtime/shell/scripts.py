"""`%run`: runs a script, module or notebook, and takes over its variables."""

from __future__ import annotations

import json
import os
import runpy
import sys
from contextlib import nullcontext
from functools import partial
from traceback import walk_tb
from typing import TYPE_CHECKING, Any

from .ipython import getter
from .magic_syntax import UsageError
from .timing import Timer

if TYPE_CHECKING:
    from collections.abc import Callable

    from .runner import Shell

_USAGE = "%run [-i] [-n] [-t] [-e] FILE [arguments], or %run -m MODULE [arguments]"


def run(shell: Shell, words: list[str]) -> None:
    options = ""
    while words and words[0].startswith("-") and "m" not in options:
        option, *words = words
        if not set(option[1:]) <= set("intem"):
            raise UsageError(f"%run has no option {option}. Write {_USAGE}.")
        options += option[1:]
    if not words:
        raise UsageError(f"%run needs a file: {_USAGE}.")
    argv, path = sys.argv, sys.path[:]
    target = os.path.expanduser(words[0])
    if "m" not in options:
        if not os.path.exists(target) and os.path.exists(f"{target}.py"):
            target += ".py"
        sys.path.insert(0, os.path.dirname(os.path.abspath(target)))
    sys.argv = [target, *words[1:]]
    try:
        with Timer() if "t" in options else nullcontext():
            _run(shell, target, options)
    except SystemExit as leaving:
        if leaving.code and "e" not in options:
            raise
    finally:
        sys.argv, sys.path[:] = argv, path


def _run(shell: Shell, target: str, options: str) -> None:
    name = os.path.splitext(os.path.basename(target))[0] if "n" in options else "__main__"
    given = {"get_ipython": getter(shell)}
    if "m" in options:
        _take_names(shell, partial(runpy.run_module, target, given, name, alter_sys=True), name)
    elif target.endswith((".ipynb", ".ipy")):
        for code in _cells(target):
            shell.evaluate(code)
    elif "i" in options:
        with open(target, "rb") as file:
            compiled = compile(file.read(), target, "exec", dont_inherit=True)
        shell.namespace.update(given | shell.namespace, __file__=target)
        exec(compiled, shell.namespace)
    else:
        _take_names(shell, partial(runpy.run_path, target, given, name), name)


def _cells(path: str) -> list[str]:
    with open(path, encoding="utf-8-sig") as file:
        if path.endswith(".ipy"):
            return [file.read()]
        try:
            cells = json.load(file)["cells"]
            return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is not a notebook of format 4: {error!r}.") from None


def _take_names(shell: Shell, script: Callable[[], dict[str, Any]], name: str) -> None:
    names: dict[str, Any] = {}
    try:
        names = script()
    except BaseException as error:
        # runpy returns nothing from a script that exits or fails, but its frame has the names.
        scopes = (frame.f_globals for frame, _ in walk_tb(error.__traceback__))
        names = next((scope for scope in scopes if scope.get("__name__") == name), {})
        raise
    finally:
        shell.namespace.update({k: v for k, v in names.items() if not k.startswith("__")})
