"""An exception as a cell's error: Python's own report, without the shell's frames."""

from __future__ import annotations

from . import sources
from .hints import hint
from .imports import in_library
from .limits import bounded
from .pristine import Pristine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import TypeVar

    from .host import Failure, Host

    T = TypeVar("T")

_OUR_FOLDER = "<cellkeep>/"


def describe(error: BaseException, host: Host, confinement: str) -> Failure:
    name = bounded(type(error).__name__)
    with Pristine():
        try:
            message = bounded(str(error))
        except (Exception, SystemExit):
            message = "<the exception's __str__ failed>"
        try:
            report = report_of(error, folded=True)
        except (Exception, SystemExit):
            # Memory or descriptors have run out, or the cell broke the import system.
            report = _plain_report(error, name, message)
        try:
            advice = hint(error, host, confinement)
        except Exception:
            advice = None
    if advice:
        message, report = f"{message}\nHint: {advice}".lstrip(), f"{report}Hint: {advice}\n"
    return name, bounded(message), bounded(report)


def report_of(error: BaseException, *, folded: bool) -> str:
    from traceback import StackSummary, TracebackException

    from .folding import FoldedStack, drop_repeated_cause

    report = TracebackException(type(error), error, error.__traceback__, compact=True)
    stack_type = FoldedStack if folded else StackSummary
    unseen = [report]
    while unseen:
        part = unseen.pop()
        part.stack = stack_type(_without_ours(part.stack, lambda frame: frame.filename))
        if folded:
            drop_repeated_cause(part)
        related = [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        unseen += [other for other in related if other is not None]
    return "".join(map(bounded, report.format()))


def _without_ours(frames: list[T], filename: Callable[[T], str]) -> list[T]:
    """The standard library's frames go too, where it was working for the shell."""
    shown = []
    ours = False
    for frame in frames:
        name = filename(frame)
        library = name.startswith("<frozen ") or in_library(name)
        ours = name.startswith(_OUR_FOLDER) or (ours and library)
        if not ours and not name.startswith("<frozen importlib."):
            shown.append(frame)
    return shown


def _plain_report(error: BaseException, name: str, message: str) -> str:
    places = []
    entry = error.__traceback__
    while entry:
        places.append((entry.tb_frame.f_code, entry.tb_lineno))
        entry = entry.tb_next
    summary = f"{name}: {message}" if message else name
    return f"Traceback (most recent call last):\n{_format(places)}{summary}\n"


def stack(frame: FrameType | None, suspended: list[FrameType]) -> str:
    """Runs in a signal handler, so it imports nothing: the cell may be inside an import."""
    running: list[FrameType] = []
    while frame:
        running.append(frame)
        frame = frame.f_back
    return bounded(_format([(each.f_code, each.f_lineno) for each in suspended or running[::-1]]))


def _format(places: list[tuple[CodeType, int]]) -> str:
    # What lies outside the shell's outermost frame is the process's own start-up.
    names = [code.co_filename for code, _ in places]
    start = next((n for n, name in enumerate(names) if name.startswith(_OUR_FOLDER)), 0)
    lines = []
    for code, number in _without_ours(places[start:], lambda place: place[0].co_filename):
        lines.append(f'  File "{code.co_filename}", line {number}, in {code.co_name}\n')
        if text := _source_line(code.co_filename, number or 0).strip():
            lines.append(f"    {text}\n")
    return "".join(lines)


def _source_line(filename: str, number: int) -> str:
    if filename.startswith("<"):
        return sources.line(filename, number)
    try:
        with open(filename, "rb") as file:
            line = next((line for n, line in enumerate(file, 1) if n == number), b"")
    except OSError:
        return ""
    return line.decode(errors="replace")
