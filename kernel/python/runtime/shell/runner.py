"""Runs cells in a lasting `__main__`."""

from __future__ import annotations

import builtins
import os
import sys
from _frozen_importlib import BuiltinImporter
from _thread import get_ident
from errno import EAGAIN
from os import _exit, getpid
from sys import getrecursionlimit, modules, setrecursionlimit

from . import adapters, errors, streams, values
from .compiler import Compiler, is_coroutine
from .exchange import Exchange
from .helpers import Helpers
from .hints import TOO_MANY_PROCESSES
from .imports import Finder
from .pristine import Pristine
from .tools import Tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, TypeVar

    from .compiler import Program
    from .displays import Displays
    from .host import Failure, Host, Result
    from .loop import Loop
    from .magics import Magics

    T = TypeVar("T")

_INTERRUPTED = ("KeyboardInterrupt", "", "KeyboardInterrupt\n")
_UNREPORTABLE = ("Exception", "the cell's error could not be described", "Exception\n")
_LOWEST_RECURSION_LIMIT = 100
_PLAIN_TYPES = frozenset(map(id, (int, float, bool, str, bytes, list, tuple, dict, set)))
_cell_builtins = vars(builtins)


class Shell:
    """Implements `host.Driven`. Making one sets the interpreter up for cells."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.helpers = Helpers(self)
        self.tools = Tools(self)
        self._exchange = Exchange(self)
        self._main = type(sys)("__main__")
        self.namespace = vars(self._main)
        self.namespace.update(__builtins__=builtins, __loader__=BuiltinImporter)
        self._compiler = Compiler()
        self._process, self._thread = getpid(), get_ident()
        self._confinement = os.environ.get("CELLKEEP_CONFINEMENT", "{}")
        self._interruptible = False
        self._last_value: object = None
        self._run_id = ""
        self._parts = 0
        self._loop: Loop | None = None
        self._displays: Displays | None = None
        self._magics: Magics | None = None

        modules["__main__"] = self._main
        sys.argv = [""]
        os.environ.setdefault("PYTHONUNBUFFERED", "1")
        streams.restore()
        # As builtins they yield to a cell's own names, and come back when those are deleted.
        _cell_builtins.update(self.helpers.names(), **self.tools.names())
        _cell_builtins.update(self._exchange.names())
        _cell_builtins["__magics__"] = _Lazy(self.magics)
        Finder(adapters.for_shell(self), host.note_compiled).install()
        self.first_path = sys.path.copy()
        _cell_builtins["__saving__"] = _Lazy(self._saving)

    def run(
        self, run_id: str, code: str, bindings: str | None, prepare: Callable[[], None] | None
    ) -> Result:
        result: Result
        self._exchange.begin()
        try:
            try:
                if prepare:
                    self._with_interrupts(prepare)
                result = self._with_interrupts(self._run, run_id, code, bindings), None, None
            except BaseException as error:
                result = None, self._fail(error), _exit_code(error)
        except KeyboardInterrupt:
            result = None, _INTERRUPTED, None
        except BaseException:
            result = None, _UNREPORTABLE, None
        try:
            self._with_interrupts(self._tidy)
        except BaseException:
            self._interruptible = False
        if self.is_forked():
            _exit(1)
        return result

    def _with_interrupts(self, work: Callable[..., T], *arguments: object) -> T:
        """All that may run a cell's code goes through here, down to its `__str__` and `flush`."""
        try:
            self._interruptible = True
            return work(*arguments)
        finally:
            self._interruptible = False

    def _run(self, run_id: str, code: str, bindings: str | None) -> str | None:
        self._displays = None
        if self._loop:
            self._loop.begin_cell()
        if self.host.stop_requested():
            raise KeyboardInterrupt
        streams.restore()
        modules["__main__"] = self._main
        # Otherwise the cell would be given the shell's private builtins.
        self.namespace.setdefault("__builtins__", builtins)
        self.namespace.setdefault("__name__", "__main__")
        # It would silence a warning that an earlier cell gave on a line of the same number.
        self.namespace.pop("__warningregistry__", None)

        self._run_id, self._parts = run_id, 0
        if self._magics:
            self._magics.before_cell()
        self._exchange.bind(bindings)
        value = None
        try:
            value = self._evaluate(f"<cell {run_id}>", code)
        except BaseException as error:
            if not self._exchange.is_finished_by(error):
                raise
        if self.is_forked():
            self._end_child(None)
        self._exchange.conclude(value)
        (value,) = self._exchange.finished or (value,)
        try:
            text = None if value is None else self._present(value)
        except ValueError:
            # CPython has no `repr` for an integer of thousands of digits, though JSON has them all.
            if not self._exchange.gives_data:
                raise
            text = None
        self.show_figures()
        return text

    def evaluate(self, code: str) -> object:
        """Runs code as a further part of the running cell, and gives its value."""
        self._parts += 1
        return self._evaluate(f"<cell {self._run_id} part {self._parts}>", code)

    def _evaluate(self, filename: str, code: str) -> object:
        if "get_ipython" in code:
            from .ipython import getter

            # As a builtin, it would tell libraries that they run in a notebook with a browser.
            self.namespace.setdefault("get_ipython", getter(self))
        program = self._compiler.compile(filename, code)
        timer = self.magics().timer() if program.timed else None
        try:
            value = self._execute(program)
        finally:
            if getrecursionlimit() < _LOWEST_RECURSION_LIMIT:
                setrecursionlimit(_LOWEST_RECURSION_LIMIT)
            for part in program.codes:
                program.source.keep_for_classes(part, self.namespace)
        if timer and not self.is_forked():
            timer.stop(None)
        return value if program.gives_value else None

    def _execute(self, program: Program) -> object:
        if program.awaits():
            return self.loop().run_cell(self._execute_awaiting(program))
        value = None
        for code in program.codes:
            value = eval(code, self.namespace)
        return value

    async def _execute_awaiting(self, program: Program) -> object:
        value = None
        for code in program.codes:
            value = eval(code, self.namespace)
            if is_coroutine(code):
                value = await value
        return value

    def _present(self, value: object) -> str:
        # `gettext.install` takes the same builtin.
        if _cell_builtins.get("_", self._last_value) is self._last_value:
            _cell_builtins["_"] = self._last_value = value
        text = values.show(value)
        if id(type(value)) not in _PLAIN_TYPES and _may_be_rich(value):
            self.displays().show_value(value)
        return text

    def show_figures(self) -> None:
        for manager in adapters.open_figures():
            self.displays().show_and_close(manager)

    def _fail(self, error: BaseException) -> Failure:
        self._interruptible = False
        if self.is_forked():
            self._end_child(error)
        if self.host.stop_requested():
            return _INTERRUPTED
        failure = self._with_interrupts(self.describe, error)
        try:
            from .last_error import remember

            self._with_interrupts(remember, error)
            self._with_interrupts(self.show_figures)
        except Exception:
            pass  # The cell's own error matters more.
        return failure

    def _end_child(self, error: BaseException | None) -> None:
        """A child of the cell's own `os.fork` ends with the cell, as it would with a script."""
        status = error.code if isinstance(error, SystemExit) else error
        if status is None or isinstance(status, int):
            streams.restore()
            _exit((status or 0) & 0xFF)
        streams.say(self.describe(status)[2] if isinstance(status, BaseException) else str(status))
        _exit(1)

    def _tidy(self) -> None:
        streams.restore()
        if self._displays:
            self._displays.flush()
        for manager in adapters.open_figures():
            modules["matplotlib._pylab_helpers"].Gcf.destroy(manager.num)
        if self._loop:
            self._loop.end_cell()

    def on_sigint(self, number: int, frame: FrameType | None) -> None:
        if self._interruptible or self.is_forked():
            self._raise_in_cell(KeyboardInterrupt(), frame)

    def on_crowded(self, number: int, frame: FrameType | None) -> None:
        if self._interruptible and not self.host.stop_requested():
            text = f"{TOO_MANY_PROCESSES}, so those that this cell started were killed"
            self._raise_in_cell(OSError(EAGAIN, text), frame)

    def _raise_in_cell(self, error: BaseException, frame: FrameType | None) -> None:
        if not (self._loop and self._loop.in_cell) or self._loop.interrupt(error, frame):
            raise error

    def stack(self, frame: FrameType | None) -> str:
        return errors.stack(frame, self._loop.suspended_frames() if self._loop else [])

    def end_stopped_cell(self) -> bool:
        if self._loop is None or self._loop.is_closed():
            return True
        with Pristine():
            ended = self._loop.end_work_of_cell()
            self._loop.end_cell()
        return ended

    def after_promotion(self) -> None:
        self._process, self._thread = getpid(), get_ident()

    def is_forked(self) -> bool:
        return getpid() != self._process

    def is_main_thread(self) -> bool:
        return get_ident() == self._thread and not self.is_forked()

    def describe(self, error: BaseException) -> Failure:
        return errors.describe(error, self.host, self._confinement)

    def loop(self) -> Loop:
        if self._loop is None or self._loop.is_closed():
            with Pristine():
                from .loop import Loop

                self._loop = Loop(self.describe)
        return self._loop

    def displays(self) -> Displays:
        if self._displays is None:
            from .displays import Displays

            self._displays = Displays(self)
        return self._displays

    def magics(self) -> Magics:
        if self._magics is None:
            with Pristine():
                from .magics import Magics

                self._magics = Magics(self)
        return self._magics

    def _saving(self) -> object:
        with Pristine():
            from .saving import Saving

            return Saving(self)


def _exit_code(error: BaseException) -> int | None:
    """The status with which a script would have ended, if the cell asked to exit."""
    if not isinstance(error, SystemExit):
        return None
    return error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)


def _may_be_rich(value: object) -> bool:
    """Spares ordinary values the import of `displays`."""
    methods = (name for kind in type(value).__mro__ for name in vars(kind))
    return any(name.startswith(("_repr_", "_ipython_display_")) for name in methods)


class _Lazy:
    def __init__(self, load: Callable[[], object]) -> None:
        self._load = load

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._load(), name)
