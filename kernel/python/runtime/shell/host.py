"""The contract between the shell and the process that holds it. Only type checkers import this."""

from collections.abc import Callable
from types import FrameType
from typing import Protocol, TypeAlias

Failure: TypeAlias = tuple[str, str, str]
"""An error's name, message and traceback."""

Result: TypeAlias = tuple[str | None, Failure | None, int | None]
"""A cell's value, its error and its exit code: valid UTF-8, each text within the limits."""


class Host(Protocol):
    """What the shell needs of its process. Any thread may call it, and so may a forked child."""

    workspace: str
    scratch: str
    is_confined: bool
    has_namespaces: bool
    """Whether the file tree, the process ids and an offline loopback are the kernel's own."""
    is_judged: bool
    """Whether the keeper judges the calls that namespaces would have made harmless."""
    network: bool
    memory_mb: int
    max_processes: int
    parallel_width: int

    def display(self, mime_type: str, data: str, text: str | None) -> None:
        """`data` is JSON text for `application/json`, base64 for binary types, else text.

        `text` says the same as markup in `data` does, for a reader who cannot render that.
        """

    def phase(self, title: str) -> None: ...

    def note_compiled(self, path: str) -> None:
        """Names an installed source file that has no bytecode, for the shared cache."""

    def send_data(self, is_json: bool, text: str, is_finished: bool) -> None:
        """The running cell's result as JSON, or else why it is none."""

    def tools(self) -> str:
        """The running cell's host tools, as JSON: `[{name, description, inputSchema}]`."""

    def call_tool(self, name: str, arguments: str) -> tuple[bool, str]:
        """Takes JSON; gives `(True, JSON)` or `(False, message)`.

        It waits without the GIL, and calls may overlap. A stop ends the wait in every thread
        with `KeyboardInterrupt`.
        """

    def stop_requested(self) -> bool:
        """Whether the cell given to `run` has been told to stop; true before its SIGINT is sent."""

    def claim_process_place(self) -> int | None:
        """A ticket, or None at `max_processes`. It may wait for a fresh count, without the GIL."""

    def keep_process_place(self, ticket: int) -> None:
        """Says that the ticket's process has started."""


class Driven(Protocol):
    """What the process calls on `Shell(host)`, always from the main thread."""

    def run(
        self, run_id: str, code: str, bindings: str | None, prepare: Callable[[], None] | None
    ) -> Result:
        """Runs a cell and never raises. Its output is written by the time this returns.

        `prepare` runs first, as a part of the cell that a stop can end.
        """

    def on_sigint(self, number: int, frame: FrameType | None) -> None:
        """The SIGINT handler. Outside `run` it does nothing, so a late signal is harmless."""

    def on_crowded(self, number: int, frame: FrameType | None) -> None:
        """The handler for when a cell's processes have been killed for passing `max_processes`."""

    def stack(self, frame: FrameType | None) -> str:
        """Where the cell is, given the main thread's frame in a signal handler."""

    def end_stopped_cell(self) -> bool:
        """Ends the asyncio tasks and timers of the last cell. False if some would not end."""

    def after_promotion(self) -> None:
        """Called in a promoted checkpoint, which is another process."""
