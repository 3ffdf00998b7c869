"""What the magics do. `magic_syntax` turns each into a call on `Magics`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from io import StringIO
from typing import TYPE_CHECKING

from .errors import report_of
from .expansion import expand
from .hints import NETWORK_OFF, no_installs
from .magic_syntax import UsageError
from .streams import say
from .timing import TimeitResult, Timer, timeit
from .values import show

if TYPE_CHECKING:
    from .autoreload import Reloader
    from .runner import Shell

_DOWNLOADER = re.compile(r"\b(curl|wget|conda install|git (clone|fetch|pull|push))\b")
_INSTALLER = re.compile(r"\b(pip3?|npm) install\b")


class Lines(list[str]):
    """The output of `x = !command`. `.n` is the text, `.s` the lines joined by spaces."""

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)


class Magics:
    timer = Timer

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._previous_folder = shell.host.workspace
        self._online = shell.host.network or not shell.host.is_confined
        self._reloader: Reloader | None = None

    def before_cell(self) -> None:
        if self._reloader:
            self._reloader.before_cell()

    def system(self, command: str) -> None:
        self._command(expand(command))

    def capture(self, command: str) -> Lines:
        return Lines(self._command(expand(command), subprocess.PIPE).splitlines())

    def explain(self, value: object) -> None:
        import inspect

        try:
            signature = str(inspect.signature(value))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            signature = ""
        name = getattr(value, "__name__", type(value).__name__)
        print(f"{name}{signature}\n\n{inspect.getdoc(value) or 'It has no docstring.'}")

    def line_ls(self, arguments: str) -> None:
        self._command(f"ls -F {expand(arguments)}")

    def _command(self, command: str, stdout: int | None = None) -> str:
        shell = shutil.which("bash") or "/bin/sh"
        status, output = _run([shell, "-c", command], stdout)
        self._shell.namespace["_exit_code"] = status
        if status:
            say(f"[exit status {status}]" if status > 0 else f"[killed by signal {-status}]")
        if status and not self._online and _DOWNLOADER.search(command):
            say(f"Hint: {NETWORK_OFF}")
        elif status and no_installs() and _INSTALLER.search(command):
            say(f"Hint: {no_installs()}")
        return output

    def cell_bash(self, arguments: str, body: str, shell: str = "bash") -> None:
        words = shlex.split(expand(arguments))
        # The script is not on standard input, so `-s` only introduces its arguments.
        options, script_arguments = ([], words[1:]) if words[:1] == ["-s"] else (words, [])
        # The first line break stands for the magic's own line, so errors cite the cell's lines.
        status, _ = _run([shell, *options, "-c", f"\n{body}", shell, *script_arguments])
        if status:
            raise subprocess.CalledProcessError(status, f"%%{shell}")

    def cell_sh(self, arguments: str, body: str) -> None:
        self.cell_bash(arguments, body, "sh")

    def line_cd(self, arguments: str) -> None:
        folder = _path(expand(arguments)) or self._shell.host.workspace
        try:
            left = os.getcwd()
        except FileNotFoundError:
            left = self._shell.host.workspace
        os.chdir(self._previous_folder if folder == "-" else folder)
        self._previous_folder = left
        os.environ["PWD"] = os.getcwd()
        print(os.getcwd())

    def line_pwd(self, _: str) -> str:
        return os.getcwd()

    def line_env(self, arguments: str) -> dict[str, str] | str | None:
        name, *value = re.split(r"\s*=\s*|\s+", expand(arguments), maxsplit=1)
        if value:
            os.environ[name] = value[0]
            print(f"env: {name}={value[0]}")
            return None
        if name and name not in os.environ:
            raise UsageError(f"{name} is not set. The `env` setting passes variables to a kernel.")
        return os.environ[name] if name else dict(os.environ)

    def line_matplotlib(self, _: str) -> None:
        """Figures are always inline."""

    def line_pip(self, arguments: str) -> None:
        words = shlex.split(expand(arguments))
        refusal = None if {"install", "download", "wheel"}.isdisjoint(words) else no_installs()
        if importlib.util.find_spec("pip") is None:
            no_pip = f"{sys.executable} has no pip, nor one to borrow. Try `!uv pip install`."
            raise UsageError(refusal or no_pip)
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input"]
        status, _ = _run([*pip, *words])
        importlib.invalidate_caches()
        if status:
            # Paths and wheel files need no index, so then the cause is in pip's own output.
            names = [word for word in words[1:] if not word.startswith(("-", ".", "/"))]
            needs_index = not all(name.endswith(".whl") for name in names)
            raise UsageError((needs_index and refusal) or f"pip failed with status {status}.")

    def line_run(self, arguments: str) -> None:
        from .scripts import run

        run(self._shell, shlex.split(expand(arguments)))

    def cell_writefile(self, arguments: str, body: str) -> None:
        append = arguments.startswith(("-a ", "--append "))
        path = _path(expand(arguments.partition(" ")[2] if append else arguments))
        if not path:
            raise UsageError("%%writefile needs a file: %%writefile [-a] path")
        self._shell.helpers.write(path, body if body.endswith("\n") else f"{body}\n", append=append)
        print(f"{'Appended to' if append else 'Wrote'} {path}")

    def line_timeit(self, arguments: str) -> TimeitResult | None:
        return timeit(arguments)

    def cell_timeit(self, arguments: str, body: str) -> TimeitResult | None:
        return timeit(arguments, body)

    def cell_capture(self, arguments: str, body: str) -> object:
        from .capture import capture

        # Blank lines stand for those up to the magic's own, so errors cite the cell's lines.
        return capture(self._shell, _words(arguments), "\n" * sys._getframe(1).f_lineno + body)

    def cell_html(self, _: str, body: str) -> None:
        self._shell.helpers.display(body, mime_type="text/html")

    def cell_latex(self, _: str, body: str) -> None:
        self._shell.helpers.display(body, mime_type="text/latex")

    def cell_markdown(self, _: str, body: str) -> None:
        self._shell.helpers.display(body, mime_type="text/markdown")

    def cell_svg(self, _: str, body: str) -> None:
        self._shell.helpers.display(body, mime_type="image/svg+xml")

    def line_config(self, arguments: str) -> None:
        # These two concern only what a browser would show.
        if not arguments.startswith(("InlineBackend", "Completer", "IPCompleter")):
            say("[%config has no effect here]")

    def line_load_ext(self, arguments: str) -> None:
        if _words(arguments) != ["autoreload"]:
            raise UsageError("The only extension is autoreload. Import the package and call it.")

    line_reload_ext = line_load_ext

    def line_autoreload(self, arguments: str) -> None:
        self._autoreload().set_mode(_words(arguments))

    def line_aimport(self, arguments: str) -> None:
        self._autoreload().choose(_words(arguments.replace(",", " ")))

    def _autoreload(self) -> Reloader:
        from .autoreload import Reloader

        self._reloader = self._reloader or Reloader(self._shell.namespace)
        return self._reloader

    def line_tb(self, _: str) -> None:
        error = getattr(sys, "last_value", None)
        print("No cell has failed." if error is None else report_of(error, folded=False).rstrip())

    def line_who_ls(self, arguments: str) -> list[str]:
        types = _words(arguments)
        return sorted(
            name
            for name, value in self._shell.namespace.items()
            if not name.startswith("_") and name != "get_ipython"
            if not types or type(value).__name__ in types
        )

    def line_who(self, arguments: str) -> None:
        print("  ".join(self.line_who_ls(arguments)) or "There are no variables.")

    def line_whos(self, arguments: str) -> None:
        values = {name: self._shell.namespace[name] for name in self.line_who_ls(arguments)}
        rows = [("Variable", "Type", "Value")]
        rows += [(name, type(value).__name__, _brief(value)) for name, value in values.items()]
        widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
        for name, kind, brief in rows:
            print(f"{name:{widths[0]}}  {kind:{widths[1]}}  {brief}")


def _brief(value: object) -> str:
    try:
        if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
            return f"shape {tuple(shape)}"
        if isinstance(value, list | tuple | dict | set):
            return f"length {len(value)}"
        text = " ".join(show(value).split())
    except Exception as error:
        return f"<{type(error).__name__} in its repr>"
    return text if len(text) <= 60 else f"{text[:57]}..."


def _words(arguments: str) -> list[str]:
    """The arguments of a magic that takes only names, less a comment."""
    return arguments.partition("#")[0].split()


def _run(command: list[str], stdout: int | None = None) -> tuple[int, str]:
    # A child cannot write to the StringIO that `%%capture` has put in the place of the output.
    relayed = stdout is None and isinstance(sys.stdout, StringIO)
    stdout = subprocess.PIPE if relayed else stdout
    stderr = subprocess.STDOUT if stdout else None
    child = subprocess.Popen(command, stdout=stdout, stderr=stderr)
    # Popen would give an interrupted child time to end, but the interrupt never reached it.
    vars(child)["_sigint_wait_secs"] = 0
    with child:
        try:
            output, _ = child.communicate()
        except BaseException:
            child.kill()
            child.wait()
            raise
    text = (output or b"").decode(errors="replace")
    if relayed:
        sys.stdout.write(text)
    return child.returncode, text


def _path(text: str) -> str:
    """One path, which may be quoted or hold bare spaces."""
    text = text.strip()
    return os.path.expanduser("".join(shlex.split(text)) if text.startswith(("'", '"')) else text)
