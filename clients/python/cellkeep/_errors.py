"""One exception for each kind of refusal."""

from ._reports import Cell, Json, decode


class Error(Exception):
    """A call was refused or could not be answered. A cell that raises is a result, not an Error."""

    kind: str = "unknown"
    """The protocol's name for it. A kind that this release does not know is a plain Error."""
    errno_name: str | None = None
    """For a file that could not be used, the system's name for the cause, such as "ENOENT"."""


class InvalidError(Error):
    """A parameter or setting is bad."""

    kind = "invalid"


class UnknownSessionError(Error):
    """No session of that name is open."""

    kind = "unknownSession"


class SessionConflictError(Error):
    """The session is open with other settings."""

    kind = "sessionConflict"


class UnknownCellError(Error):
    """No cell of that id is remembered."""

    kind = "unknownCell"


class CellIdInUseError(Error):
    """An unsettled cell has this id."""

    kind = "cellIdInUse"


class BusyError(Error):
    """Another cell holds the kernel. Wait for it or stop it."""

    kind = "busy"
    cell: Cell
    """The cell that holds the kernel."""


class LimitError(Error):
    """A size or count is over its limit."""

    kind = "limit"


class UnavailableError(Error):
    """A program, sandbox layer or folder is missing, or the manager is shutting down."""

    kind = "unavailable"


class DisconnectedError(Error):
    """The manager has died or was closed. A call that was pending may have taken effect."""

    kind = "disconnected"


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def refusal(fault: Json) -> Error:
    data = fault.get("data") or {}
    kind = data.get("kind", Error.kind)
    error = _BY_KIND.get(kind, Error)(fault["message"])
    error.kind, error.errno_name = kind, data.get("errno")
    if isinstance(error, BusyError):
        error.cell = decode(Cell, data["cell"])
    return error
