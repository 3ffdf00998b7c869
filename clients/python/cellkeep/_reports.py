"""What a manager reports. Fields that this release does not know are dropped, and states are
plain strings, so a newer manager breaks nothing."""

import dataclasses
import functools
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

_HINTED_SETTING = re.compile(r"^Hint: .*", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class CellError:
    """Why a cell failed."""

    name: str
    message: str
    traceback: str = ""

    def __post_init__(self) -> None:
        # The manager spells a setting as the protocol does.
        for name in ("message", "traceback"):
            text = getattr(self, name)
            object.__setattr__(self, name, _HINTED_SETTING.sub(_as_keyword, text))


def _as_keyword(hinted: re.Match[str]) -> str:
    return re.sub(r"`\w+`", lambda it: re.sub("(?=[A-Z])", "_", it[0]).lower(), hinted[0])


@dataclass(frozen=True, kw_only=True)
class Display:
    """Rich output. `data` is base64 for binary types, a value for JSON, and otherwise text."""

    mime_type: str
    data: Any = None
    text: str | None = dataclasses.field(default=None, compare=False)
    """The same thing as plain text, where `data` is markup and its object has such a form."""


@dataclass(frozen=True, kw_only=True)
class Truncation:
    """The size of an output that is shown in part. `dropped_bytes` is what the file lacks."""

    total_bytes: int
    total_lines: int
    dropped_bytes: int = 0
    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    """A host tool call that a cell made."""

    name: str
    ok: bool
    duration_ms: int


@dataclass(frozen=True, kw_only=True)
class Nudge:
    """Says that a detached cell has shown nothing for `quiet_after` seconds or longer."""

    quiet_seconds: float
    activity: str
    """`computing`, `tool`, `input` or `waiting`."""
    stack: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A cell at one moment."""

    session: str
    cell_id: str
    run_id: str
    """Never reused, and accepted wherever a cell id is."""
    language: str
    state: str
    """`running`, `detached`, `completed`, `failed` or `cancelled`."""
    started_at_ms: int
    duration_ms: int
    summary: str | None = None
    first_line: str | None = None
    """The first line of its code, if it has no summary."""
    output: str = ""
    """Standard output and error, in write order; with `streams="split"`, standard output alone."""
    stderr: str | None = None
    """Standard error, with `streams="split"`."""
    truncated: Truncation | None = None
    """Set when `output` is not all of it; `Session.output` has the rest."""
    late_output: str | None = None
    """What the kernel's threads and children wrote since the previous cell ended."""
    value: str | None = None
    """The last expression, as `repr` or `util.inspect` shows it."""
    json: Any = None
    """The last expression as data, if `run` had `result="json"`; or what `finish` was given."""
    json_error: str | None = None
    """Why that value could not be made into data."""
    finished: bool = False
    """The cell ended by calling `finish`."""
    error: CellError | None = None
    exit_code: int | None = None
    """The status of a bash cell that ended by itself, or of a Python cell that exited."""
    displays: tuple[Display, ...] = ()
    cause: str | None = None
    """`error`, `timeout`, `crash`, `memory`, `stop`, `hardLimit` or `shutdown`."""
    stop_reason: str | None = None
    hard_limit_seconds: float | None = None
    kernel_state: str | None = None
    """`kept`, `rolledBack`, `lost` or `unknown`, once the cell has settled."""
    state_retained: bool | None = None
    """Whether the variables survived; None until that is known."""
    interrupt_note: str | None = None
    """What was lost and what to redo, worded for a model."""
    kernel_generation: int | None = None
    """Rises whenever the kernel is replaced by an empty one."""
    kernel_replaced: str | None = None
    """Why this cell found an empty kernel, if no earlier cell reported the loss."""
    no_checkpoint: str | None = None
    nudge: Nudge | None = None
    """Its latest nudge, until it shows something again or ends."""
    queued: bool = False
    scratch: bool = False
    """It ran in a throw-away copy. `kernel_state` speaks of the session's own kernel."""
    notice_seq: int | None = None
    stack: str | None = None
    phase: str | None = None
    tool_calls: tuple[ToolUse, ...] = ()

    @property
    def settled(self) -> bool:
        """The cell has ended, and `kernel_state` says what became of the variables."""
        return self.kernel_state is not None


@dataclass(frozen=True, kw_only=True)
class Notice:
    """The end of a cell that had detached. `content` says it in words for a model."""

    seq: int
    cell_id: str
    content: str
    cell: Cell


@dataclass(frozen=True, kw_only=True)
class OutputPage:
    """A piece of a cell's unclipped output. Offsets count bytes of UTF-8."""

    text: str
    next_offset: int
    total_bytes: int


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A name that cells have bound. `summary` is a short look at its value."""

    name: str
    type: str
    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class Undone:
    """The cell that `undo` took back. `note` says what did not come back."""

    cell_id: str
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class ActiveCell:
    """A detached cell whose notice is still to come."""

    id: str
    run_id: str
    session: str
    description: str
    language: str
    started_at_ms: int


@dataclass(frozen=True, kw_only=True)
class Status:
    """What an agent should stay awake for. The counts are never both 0 while a notice is owed."""

    active_count: int
    pending_notices: int
    items: tuple[ActiveCell, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in a session. Which fields are set depends on `type`."""

    type: str
    """`wake_source_state`, `cell_start`, `output`, `cell_detached`, `cell_end`, `notice`,
    `nudge`, `network` or `lagged`. Skip any other."""
    timestamp: int
    """Milliseconds since the epoch."""
    session: str
    cell_id: str | None = None
    run_id: str | None = None
    language: str | None = None
    summary: str | None = None
    offset: int | None = None
    text: str | None = None
    cell: Cell | None = None
    notice: Notice | None = None
    status: Status | None = None
    host: str | None = None
    port: int | None = None
    allowed: bool | None = None
    quiet_seconds: float | None = None
    activity: str | None = None
    stack: str | None = None


@dataclass(frozen=True, kw_only=True)
class Info:
    """A manager. `sandbox` is the level in force, or None if the one asked for cannot be had."""

    version: str
    schema_version: str
    pid: int
    sandbox: str | None = None
    languages: tuple[str, ...] = ()
    state_dir: str
    hard_limit_max: float


@dataclass(frozen=True, kw_only=True)
class SessionUsage:
    """What a session's kernels cost, with all that their cells started."""

    cpu_ms: int
    memory_bytes: int
    processes: int
    """The kernels and the processes that their cells started. JavaScript has none."""


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    """One of a session's kernels. Its `pid` is on its manager's host; JavaScript has none."""

    language: str
    pid: int | None = None


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """An open session. `idle_ms` is 0 while it has a live cell."""

    session: str
    live_cells: int = 0
    usage: SessionUsage | None = None
    """None if its node is gone, or its daemon is of an older release."""
    idle_ms: int | None = None
    kernels: tuple[KernelInfo, ...] = ()


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def decode(kind: type[T], fields: Json) -> T:
    hint: Any = kind
    report: T = _decoder(hint)(fields)
    return report


@functools.cache
def _decoder(hint: Any) -> Callable[[Any], Any]:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return _decoder(typing.get_args(hint)[0])
    if typing.get_origin(hint) is tuple:
        each = _decoder(typing.get_args(hint)[0])
        return lambda items: tuple(map(each, items))
    if not (isinstance(hint, type) and dataclasses.is_dataclass(hint)):
        return lambda value: value
    hints = typing.get_type_hints(hint)
    known = {
        camel_case(field.name): (field.name, _decoder(hints[field.name]))
        for field in dataclasses.fields(hint)
    }
    return lambda fields: hint(
        **{
            name: convert(fields[key])
            for key, (name, convert) in known.items()
            if fields.get(key) is not None
        }
    )
