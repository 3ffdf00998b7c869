"""Shortens a traceback to the user's own frames and the last one."""

from __future__ import annotations

import os
from itertools import groupby
from traceback import FrameSummary, StackSummary, TracebackException
from typing import Any

from .imports import LIBRARY, in_library


class FoldedStack(StackSummary):
    def format(self, **options: Any) -> list[str]:
        libraries = [*_libraries(self)[:-1], None]
        lines = []
        for own, group in groupby(zip(self, libraries, strict=False), lambda pair: not pair[1]):
            frames, names = zip(*group, strict=True)
            if own:
                lines += StackSummary(frames).format(**options)
            else:
                count = f"{len(frames)} frame{'s' * (len(frames) > 1)}"
                lines.append(f"  [{count} in {', '.join(dict.fromkeys(names))}]\n")
        return lines


def drop_repeated_cause(report: TracebackException) -> None:
    """A library that raises an error again in the same words need not be quoted twice."""
    cause = report.__cause__
    if (
        cause is not None
        and not (cause.__cause__ or cause.__context__)
        and all(_libraries(cause.stack))
        and list(cause.format_exception_only()) == list(report.format_exception_only())
    ):
        report.__cause__ = None


def _libraries(frames: list[FrameSummary]) -> list[str | None]:
    """The library that each frame belongs to, or None for the user's own code."""
    names: list[str | None] = []
    for frame in frames:
        names.append(_library(frame.filename, names[-1] if names else None))
    return names


def _library(path: str, caller: str | None) -> str | None:
    if "-packages/" in path:
        inside = path.rpartition("-packages/")[2]
    elif in_library(path):
        inside = path.removeprefix(f"{LIBRARY}/")
    elif path.startswith("<frozen "):
        inside = path.removeprefix("<frozen ").removesuffix(">")
    elif path.startswith("<cell ") or os.path.exists(path):
        return None
    elif path.endswith((".pyx", ".pxi")):
        inside = caller or path
    else:
        return caller  # Generated code has no file, and belongs to whoever runs it.
    return inside.partition("/")[0].partition(".")[0]
