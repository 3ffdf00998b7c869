"""Reads pickles that fail to load, as when a package is missing, and keeps what it can.

They share one memo, so none can be passed over. This goes through all of each, slowly, and puts a
`Missing` where an object could not be made. Pickling a variable again then shows if it holds one.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import IO, Any

from .remaking import FILLERS, Missing

Step = Callable[[Any], None]


def explain(error: BaseException) -> str:
    is_plain = isinstance(error, pickle.PickleError | TypeError)
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


def _first_cause(error: BaseException, operands: list[Any]) -> str:
    for operand in operands:
        if type(operand) is Missing:
            return operand.why
        if type(operand) is tuple:
            operands += operand
    return explain(error)


def _making(step: Step, count: int) -> Step:
    """For a step that turns the top `count` items of the stack into one object."""

    def tolerant(self: Any) -> None:
        operands, rest = self.stack[-count:], len(self.stack) - count
        try:
            step(self)
        except (Exception, SystemExit) as error:
            missing = Missing(_first_cause(error, operands))
            self.stack[rest:] = [missing]
            if any(operands[0] is filler for filler in FILLERS):
                self.broken[id(operands[1][0])] = operands[1][0], missing.why

    return tolerant


def _filling(step: Step, count: int) -> Step:
    """For a step that puts `count` items, or with 0 all since the mark, into the object below."""

    def tolerant(self: Any) -> None:
        operands = self.stack[-count:]
        try:
            step(self)
        except (Exception, SystemExit) as error:
            filled = self.stack[-1]
            self.broken[id(filled)] = filled, _first_cause(error, [filled, *operands])

    return tolerant


def _steps() -> dict[int, Any]:
    steps: dict[int, Any] = dict(pickle._Unpickler.dispatch)
    makers = {pickle.STACK_GLOBAL: 2, pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3}
    fillers = {pickle.BUILD: 1, pickle.APPEND: 1, pickle.SETITEM: 2}
    fillers |= {pickle.APPENDS: 0, pickle.SETITEMS: 0, pickle.ADDITEMS: 0}
    for tolerate, counts in ((_making, makers), (_filling, fillers)):
        for (opcode,), count in counts.items():
            steps[opcode] = tolerate(steps[opcode], count)
    return steps


class Salvager(pickle._Unpickler):
    dispatch = _steps()

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.broken: dict[int, tuple[object, str]] = {}
        """By `id`, the objects that were made but could not be filled in, each with the reason."""
