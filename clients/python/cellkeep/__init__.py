"""Sandboxed Python, JavaScript and bash kernels whose cells detach, stop and keep variables.

    with cellkeep.Manager() as manager:
        session = manager.session("a")
        cell = session.run("sum(range(10**12))", timeout=0.2)
        session.stop(cell.cell_id).state_retained

`AsyncManager` is the same for asyncio, and `cellkeep.ray` spreads sessions over a Ray cluster.
"""

from ._async import AsyncManager, AsyncSession
from ._errors import (
    BusyError,
    CellIdInUseError,
    DisconnectedError,
    Error,
    InvalidError,
    LimitError,
    SessionConflictError,
    UnavailableError,
    UnknownCellError,
    UnknownSessionError,
)
from ._files import FileEntry
from ._reports import (
    ActiveCell,
    Cell,
    CellError,
    Display,
    Event,
    Info,
    KernelInfo,
    Notice,
    Nudge,
    OutputPage,
    SessionInfo,
    SessionUsage,
    Status,
    ToolUse,
    Truncation,
    Undone,
    Variable,
)
from ._saving import SavedVariable, SaveReport, SkippedVariable
from ._staged import Change, Recovery, Synced, Unapplied
from ._sync import Manager, Session
from ._tools import Tool, ToolCall, current_call

__all__ = [
    "ActiveCell",
    "AsyncManager",
    "AsyncSession",
    "BusyError",
    "Cell",
    "CellError",
    "CellIdInUseError",
    "Change",
    "DisconnectedError",
    "Display",
    "Error",
    "Event",
    "FileEntry",
    "Info",
    "InvalidError",
    "KernelInfo",
    "LimitError",
    "Manager",
    "Notice",
    "Nudge",
    "OutputPage",
    "Recovery",
    "SaveReport",
    "SavedVariable",
    "Session",
    "SessionConflictError",
    "SessionInfo",
    "SessionUsage",
    "SkippedVariable",
    "Status",
    "Synced",
    "Tool",
    "ToolCall",
    "ToolUse",
    "Truncation",
    "Unapplied",
    "UnavailableError",
    "Undone",
    "UnknownCellError",
    "UnknownSessionError",
    "Variable",
    "current_call",
]
