"""Stands in for IPython's shell, for cells that ask for it and for IPython's display functions."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .adapters import wrap
from .magic_syntax import CELL_MAGICS, LINE_MAGICS, UsageError, advice

if TYPE_CHECKING:
    from collections.abc import Callable

    from .runner import Shell

_DISPLAY_OPTIONS = {"mime_type", "raw", "include", "exclude", "display_id", "update"}


class CellkeepShell:
    """What `get_ipython()` gives: the calls into which Jupyter turns magics on export."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.user_ns = shell.namespace
        self.config: dict[str, object] = {}

    def run_line_magic(self, magic_name: str, line: str) -> object:
        if magic_name not in LINE_MAGICS:
            raise UsageError(f"Unknown magic %{magic_name:.40}. {advice(magic_name)}")
        if magic_name == "time":
            return self._shell.evaluate(f"%time {line}")
        return getattr(self._shell.magics(), f"line_{magic_name}")(line.strip())

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> object:
        if magic_name not in CELL_MAGICS:
            raise UsageError(f"Unknown magic %%{magic_name:.40}. {advice(magic_name)}")
        return self._shell.evaluate(f"%%{magic_name} {line}\n{cell}")

    def magic(self, line: str) -> object:
        name, _, arguments = line.strip().removeprefix("%").partition(" ")
        return self.run_line_magic(name, arguments)

    def system(self, command: str) -> None:
        self._shell.magics().system(command)

    def getoutput(self, command: str) -> list[str]:
        return self._shell.magics().capture(command)


def getter(shell: Shell) -> Callable[[], CellkeepShell]:
    def get_ipython() -> CellkeepShell:
        return CellkeepShell(shell)

    return get_ipython


def adapt(module: Any, shell: Shell) -> None:
    """Versions of IPython differ in which module defines these functions."""

    def display(_: Any, *values: object, **options: Any) -> object:
        known = {name: options[name] for name in options.keys() & _DISPLAY_OPTIONS}
        return shell.helpers.display(*values, **known)

    def publish_display_data(_: Any, data: object, *_metadata: object, **_rest: object) -> None:
        shell.helpers.display(data, raw=True)

    def clear_output(_: Any, wait: bool = False) -> None:
        """Output that has been sent cannot be taken back."""

    def get_ipython(original: Any) -> object:
        # A library that found a shell would expect the whole of IPython, and a browser.
        from_cell = sys._getframe(2).f_globals.get("__name__") == "__main__"
        return original() or (CellkeepShell(shell) if from_cell else None)

    for replacement in (display, publish_display_data, clear_output):
        if hasattr(module, replacement.__name__):
            wrap(module, replacement.__name__)(replacement)
    if module.__name__.endswith(".getipython"):
        wrap(module, "get_ipython")(get_ipython)
