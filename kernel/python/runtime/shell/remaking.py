"""What a save calls as it loads, to make the objects that `definitions` wrote.

Saves name this module and its functions, so their names and arguments must never change.
"""

from __future__ import annotations

import builtins
import functools
import marshal
import sys
from abc import ABCMeta
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from pickle import UnpicklingError
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .sources import Source


class Missing:
    """Stands where an object could not be made. It is never saved."""

    __slots__ = ("why",)

    def __init__(self, why: str) -> None:
        self.why = why


def module(name: str) -> ModuleType:
    return sys.modules.get(name) or import_module(name)


def source(filename: str, text: str, flags: int) -> Source:
    made = Source(filename, text)
    made.flags = flags
    return made


def code(magic: bytes, version: str, bytecode: bytes, cell: Source | None) -> CodeType:
    if magic != MAGIC_NUMBER:
        raise UnpicklingError(f"it holds code for Python {version}; define it again")
    made: CodeType = marshal.loads(bytecode)
    if cell:
        cell.keep_for(made)
    return made


def function(
    body: CodeType, home: ModuleType | None, closure: tuple[CellType, ...] | None
) -> FunctionType:
    scope = {"__builtins__": builtins} if home is None else vars(home)
    return FunctionType(body, scope, closure=closure)


def fill_function(made: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    fields, used_globals = state
    made.__globals__.update(used_globals)
    fill_fields(made, fields)


def fill_fields(made: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        object.__setattr__(made, name, value)


def fill_cell(cell: CellType, state: tuple[object]) -> None:
    (cell.cell_contents,) = state


def cached_function(wrapped: FunctionType, options: dict[str, Any]) -> object:
    return functools.lru_cache(**options)(wrapped)


def bare_class(
    metaclass: type[type],
    name: str,
    bases: tuple[type, ...],
    first: dict[str, Any],
    place: tuple[Source, int | None] | None,
) -> type:
    """Runs no metaclass and no `__init_subclass__`: what those did is among the saved members."""
    plain = ABCMeta if issubclass(metaclass, ABCMeta) else type
    with ExitStack() as hooks:
        for ancestor in {id(it): it for base in bases for it in base.__mro__}.values():
            # A class of C code cannot be changed.
            with suppress(KeyError, TypeError):
                hooks.enter_context(_without_subclass_hook(ancestor))
        made: type = plain.__new__(metaclass, name, bases, first)
    if place:
        place[0].keep_for_class(made, place[1])
    return made


@contextmanager
def _without_subclass_hook(base: type) -> Iterator[None]:
    hook = vars(base)["__init_subclass__"]
    type.__setattr__(base, "__init_subclass__", classmethod(lambda _: None))
    try:
        yield
    finally:
        type.__setattr__(base, "__init_subclass__", hook)


def fill_class(made: type, state: tuple[None, dict[str, Any]]) -> None:
    for name, value in state[1].items():
        type.__setattr__(made, name, value)


def enum_member(kind: type, base: Any, arguments: tuple[object, ...]) -> object:
    return base.__new__(kind, *arguments)


FILLERS = (fill_cell, fill_class, fill_fields, fill_function)
"""Those that complete their first argument."""
