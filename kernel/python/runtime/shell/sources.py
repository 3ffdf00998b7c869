"""The text of cells, each kept only while code or a class from it lives."""

from __future__ import annotations

from _weakref import ref
from sys import _getframe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from types import CodeType, FrameType, MethodType
    from typing import Any
else:
    # Spares a kernel the import of `types`.
    CodeType = type((lambda: None).__code__)
    MethodType = type((lambda: None).__get__(0))

_CO_OPTIMIZED = 0x1


class Source:
    __slots__ = ("__weakref__", "_lines", "filename", "flags", "text")

    def __init__(self, filename: str, text: str) -> None:
        self.filename = filename
        self.text = text
        self.flags = 0
        """What it was compiled with."""
        self._lines: list[str] | None = None
        # Callbacks here are C methods: Python code in one could swallow an interrupt.
        _by_filename[filename] = ref(self, MethodType(_by_filename.pop, filename))

    @property
    def lines(self) -> list[str]:
        if self._lines is None:
            self._lines = [f"{line}\n" for line in self.text.removesuffix("\n").split("\n")]
        return self._lines

    def keep_for(self, code: CodeType) -> None:
        """Lives as long as `code` or any code inside it."""
        unseen = [code]
        while unseen:
            code = unseen.pop()
            _pin(code, self)
            unseen += [inner for inner in code.co_consts if type(inner) is CodeType]

    def keep_for_classes(self, code: CodeType, namespace: Mapping[str, object]) -> None:
        """Lives as long as the classes that `code` has just made, which may hold no code."""
        defined = None
        for name in code.co_names:
            made: Any = namespace.get(name)
            if not issubclass(type(made), type) or id(made) in _classes:
                continue
            members = type.__getattribute__(made, "__dict__")
            if members.get("__module__") != "__main__":
                continue
            if defined is None:
                defined = class_bodies(code)
            bodies = defined.get(name)
            self.keep_for_class(made, bodies[-1].co_firstlineno if bodies else None)
            if bodies:
                self.keep_for_classes(bodies[-1], members)

    def keep_for_class(self, made: type, line: int | None) -> None:
        pin = _Pin(made, MethodType(_classes.pop, id(made)))
        pin.source, pin.line = self, line
        _classes[id(made)] = pin


class _Pin(ref):  # type: ignore[type-arg]
    """A weak reference that holds a source. Equal code from two cells needs two of them."""

    __slots__ = ("line", "source")
    source: Source
    line: int | None
    __hash__ = object.__hash__
    __eq__ = object.__eq__


_by_filename: dict[str, ref[Source]] = {}
_pins: set[_Pin] = set()
_classes: dict[int, _Pin] = {}


def _pin(code: CodeType, source: Source) -> None:
    pin = _Pin(code, _pins.discard)
    pin.source = source
    _pins.add(pin)


def class_bodies(code: CodeType) -> dict[str, list[CodeType]]:
    """The bodies of the classes that `code` defines, by name."""
    bodies: dict[str, list[CodeType]] = {}
    for inner in code.co_consts:
        if type(inner) is not CodeType:
            continue
        if inner.co_name.startswith("<generic parameters of "):
            for name, generic in class_bodies(inner).items():
                bodies.setdefault(name, []).extend(generic)
        elif not inner.co_flags & _CO_OPTIMIZED:
            bodies.setdefault(inner.co_name, []).append(inner)
    return bodies


def find(filename: str) -> Source | None:
    reference = _by_filename.get(filename)
    return reference() if reference else None


def line(filename: str, number: int) -> str:
    """A line of a cell, counted from 1, or nothing."""
    source = find(filename)
    return source.lines[number - 1] if source and 0 < number <= len(source.lines) else ""


def newest_first() -> list[Source]:
    return [source for name in reversed(list(_by_filename)) if (source := find(name))]


def of_class(made: type) -> tuple[Source, int | None] | None:
    """The cell that made a class, and the line of its `class` statement if it has one."""
    if pin := _classes.get(id(made)):
        return pin.source, pin.line
    if "<locals>" not in made.__qualname__ and (place := _in_running_cell(made)):
        return place
    # A class made inside a function: that function's code still holds its body.
    places = [
        (pin.source, body.co_firstlineno)
        for pin in list(_pins)
        if (code := pin()) is not None and code.co_flags & _CO_OPTIMIZED
        for body in class_bodies(code).get(made.__name__, ())
    ]
    return places[0] if len(places) == 1 else None


def _in_running_cell(made: type) -> tuple[Source, int] | None:
    """The latest `class` statement of that name which the calling cell has reached."""
    frame: FrameType | None = _getframe()
    while frame:
        source = find(frame.f_code.co_filename) if frame.f_code.co_name == "<module>" else None
        lines = [
            code.co_firstlineno
            for pin in (list(_pins) if source else ())
            if pin.source is source and (code := pin()) and not code.co_flags & _CO_OPTIMIZED
            if code.co_name == made.__name__ and code.co_firstlineno <= frame.f_lineno
            if getattr(code, "co_qualname", made.__qualname__) == made.__qualname__
        ]
        if source and lines:
            return source, max(lines)
        frame = frame.f_back
    return None
