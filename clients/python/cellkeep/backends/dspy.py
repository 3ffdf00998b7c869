"""A code interpreter for dspy's RLM and Flex. It needs `cellkeep[dspy]`."""

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput

from .._errors import Error
from .._loops import block_on
from .._reports import Cell
from .._tools import Tool
from ._seat import AnyManager, Seat, trouble

__all__ = ["CellkeepInterpreter"]

# dspy changes its tools between cells, gives them any signature, and looks for them in globals().
BIND = """
def _bind(docs, fields):
    from builtins import finish, tool
    def bound(name):
        call = lambda *args, **kwargs: tool.dspy(name=name, args=args, kwargs=kwargs)
        call.__name__, call.__qualname__, call.__doc__ = name, name, docs[name]
        return call
    def SUBMIT(*args, **kwargs):
        values = dict(zip(fields, args), **kwargs)
        if len(args) + len(kwargs) != len(fields) or values.keys() != set(fields):
            raise TypeError(f"SUBMIT takes exactly these: {', '.join(fields)}")
        finish(values)
    globals().update({name: bound(name) for name in docs}, SUBMIT=SUBMIT)
_bind(*_binding)
del _bind, _binding
"""


class CellkeepInterpreter:
    """`dspy.RLM(..., interpreter_factory=CellkeepInterpreter)`. Tools run on the host.

    It has a session of its own with these settings, in `manager` or else in a private one.
    """

    execution_instructions = (
        "Code runs in a sandboxed CPython, and variables persist. Tools and SUBMIT are global "
        "functions. Code that runs too long is stopped, and the variables survive."
    )

    def __init__(self, manager: AnyManager = None, **settings: Any) -> None:
        self.tools: dict[str, Callable[..., Any]] = {}
        self.output_fields: list[dict[str, Any]] | None = None
        self._seat = Seat(manager, settings)
        self._binding: list[Any] | None = None
        self._context = contextvars.Context()
        self._end: str | None = None

    def start(self) -> None:
        if self._end:
            raise CodeInterpreterError(self._end)
        docs = {name: inspect.getdoc(function) for name, function in self.tools.items()}
        fields = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        if self._binding != [docs, fields]:
            self._run(BIND, inputs={"_binding": [docs, fields]})
            self._binding = [docs, fields]

    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        self.start()
        # Tools must see the caller's dspy.context().
        self._context = contextvars.copy_context()
        cell = self._run(code, inputs=variables, result="json")
        if cell.finished and cell.json_error:
            raise CodeExecutionError(cell.json_error)
        if cell.finished:
            return FinalOutput(cell.json)
        return (
            cell.json if cell.json is not None else cell.value or cell.output.rstrip("\n") or None
        )

    def shutdown(self) -> None:
        self._end = "The interpreter was shut down."
        block_on(self._seat.close())

    def _call_tool(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self._context.copy().run(self.tools[name], *args, **kwargs)

    def _run(self, code: str, **options: Any) -> Cell:
        try:
            if not self._seat.is_opened:
                block_on(self._seat.offer([Tool(self._call_tool, name="dspy")]))
            cell = block_on(self._seat.run(code, **options))
        except Error as error:
            raise CodeInterpreterError(str(error)) from error
        if not cell.state_retained:
            # dspy asks that an interpreter which lost its variables is not used again.
            self._end = trouble(cell)
            raise CodeInterpreterError(self._end)
        if cell.state != "completed":
            is_syntax = cell.error and cell.error.name in ("SyntaxError", "IndentationError")
            raise (SyntaxError if is_syntax else CodeExecutionError)(cell.output + trouble(cell))
        return cell
