"""`%%capture`: runs the rest of a cell, and keeps what it prints and displays in a variable."""

from __future__ import annotations

import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from io import StringIO
from typing import TYPE_CHECKING

from .forms import Form, rich
from .magic_syntax import UsageError
from .values import show

if TYPE_CHECKING:
    from .runner import Shell

_OPTIONS = {"--no-stdout", "--no-stderr", "--no-display"}


class Output:
    """One captured display, which `display` takes."""

    def __init__(self, shell: Shell, form: Form) -> None:
        self._shell, self._form = shell, form
        self.data = ({"text/plain": form.text} if form.text else {}) | {form.mime_type: form.data}

    def display(self) -> None:
        self._shell.displays().send(self._form)

    _ipython_display_ = display


class Captured:
    def __init__(self, stdout: str, stderr: str, outputs: list[Output]) -> None:
        self.stdout, self.stderr, self.outputs = stdout, stderr, outputs

    def show(self) -> None:
        sys.stdout.write(self.stdout)
        sys.stderr.write(self.stderr)
        for output in self.outputs:
            output.display()

    __call__ = show

    def __str__(self) -> str:
        return self.stdout


def capture(shell: Shell, words: list[str], code: str) -> object:
    names = [word for word in words if word not in _OPTIONS]
    if len(names) > 1 or not all(map(str.isidentifier, names)):
        raise UsageError("Write %%capture [--no-stdout] [--no-stderr] [--no-display] [variable].")
    stdout, stderr, displays = StringIO(), StringIO(), shell.displays()
    shown: list[Form] = []
    try:
        with ExitStack() as undo:
            if "--no-stdout" not in words:
                undo.enter_context(redirect_stdout(stdout))
            if "--no-stderr" not in words:
                undo.enter_context(redirect_stderr(stderr))
            if "--no-display" in words:
                return shell.evaluate(code)
            displays.flush()
            undo.callback(setattr, displays, "captured", displays.captured)
            undo.callback(displays.flush)
            displays.captured = shown
            value = shell.evaluate(code)
            shell.show_figures()
            if value is not None:
                displays.send(rich(value) or Form("text/plain", show(value)))
            return None
    finally:
        outputs = [Output(shell, form) for form in shown]
        for name in names:
            shell.namespace[name] = Captured(stdout.getvalue(), stderr.getvalue(), outputs)
