"""What the guest's loop calls on the main thread, and what the shell knows as its host."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import gc
import sys
from _io import _IOBase

from . import _guest, threads
from .shell import Shell
from .shell.pristine import Pristine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import TextIO

    from .buffers import Buffers
    from .shell.host import Result


class Host:
    display = staticmethod(_guest.display)
    phase = staticmethod(_guest.phase)
    note_compiled = staticmethod(_guest.note_compiled)
    send_data = staticmethod(_guest.send_data)
    tools = staticmethod(_guest.tools)
    call_tool = staticmethod(_guest.call_tool)
    stop_requested = staticmethod(_guest.stop_requested)
    claim_process_place = staticmethod(_guest.claim_process_place)
    keep_process_place = staticmethod(_guest.keep_process_place)

    def __init__(self, settings: _guest.Settings) -> None:
        self.workspace = settings["workspace"]
        self.scratch = settings["scratch"]
        self.is_confined = settings["is_confined"]
        self.has_namespaces = settings["has_namespaces"]
        self.is_judged = settings["is_judged"]
        self.network = settings["network"]
        self.memory_mb = settings["memory_mb"]
        self.max_processes = settings["max_processes"]
        self.parallel_width = settings["parallel_width"]


class Kernel:
    def __init__(self, settings: _guest.Settings) -> None:
        self._shell = Shell(Host(settings))
        self._workspace = settings["workspace"]
        self._stdin: TextIO | None = None
        self._work = threads.CellWork()
        self._is_unwinding = False
        self._buffers: Buffers | None = None
        self._dead_files: set[str] = set()
        self._undone_closings = 0
        self._handlers = (
            (_signal.SIGINT, self._shell.on_sigint),
            (_guest.STOP_SIGNAL, self._on_stop),
            (_guest.STACK_SIGNAL, self._on_stack),
            (_guest.CROWDED_SIGNAL, self._shell.on_crowded),
        )
        sys.unraisablehook = _guest.on_unraisable
        faulthandler.register(_guest.DUMP_SIGNAL, _guest.DUMP_DESCRIPTOR, all_threads=False)

    def run(self, run_id: str, code: str, bindings: str | None, has_input: bool) -> Result:
        self._work, self._is_unwinding = threads.CellWork(), False
        if has_input:
            # What this cell leaves unread in the buffer is not for the next.
            self._stdin = None
        prepare = self._close_dead if self._dead_files else None
        return self._shell.run(run_id, code, bindings, prepare)

    def variables(self) -> str:
        with Pristine():
            from .shell import variables

            return variables.describe(self._shell.namespace)

    def _close_dead(self) -> None:
        with Pristine():
            from . import databases

            dead_files, self._dead_files = self._dead_files, set()
            databases.close_connections(dead_files)

    def reset_surroundings(self) -> None:
        for number, handler in self._handlers:
            if _signal.getsignal(number) is not handler:
                _signal.signal(number, handler)
                # C code that is asked for its stack must not see a read fail.
                _signal.siginterrupt(number, number != _guest.STACK_SIGNAL)
        if self._stdin is None or not _is_open(self._stdin):
            self._stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
        sys.stdin = sys.__stdin__ = self._stdin  # type: ignore[misc,assignment]

    def _on_stop(self, number: int, frame: FrameType | None) -> None:
        # After SIGINT's handler has raised, this one may be put off until the cell is over.
        if self._is_unwinding or not _guest.stop_requested():
            return
        # The cell may wait for its threads as it unwinds, as `with ThreadPoolExecutor()` does.
        self._work.interrupt()
        if not _guest.sigint_was_sent():
            self._shell.on_sigint(_signal.SIGINT, frame)

    def _on_stack(self, number: int, frame: FrameType | None) -> None:
        try:  # noqa: SIM105 - contextlib is slow to import
            _guest.send_stack(self._shell.stack(frame))
        except Exception:
            pass  # The cell must not notice. The manager falls back on faulthandler.

    def unwind(self) -> bool:
        """Ends what a stopped cell started. It waits for threads until the keeper kills it."""
        self._is_unwinding = True
        self._work.interrupt()
        if not self._shell.end_stopped_cell():
            return False
        self._work.end()
        return True

    has_had_threads = staticmethod(threads.have_been_started)

    def flush_files(self, descriptors: list[int]) -> list[int]:
        if self._buffers is None:
            from .buffers import Buffers

            self._buffers = Buffers()
        return self._buffers.flush(descriptors)

    def after_promotion(self, losses: _guest.Losses) -> list[str]:
        """Mends what can be mended, and returns sentences on the rest."""
        self._shell.after_promotion()
        threads.renumber(dict(losses["thread_ids"]))
        # A library that crashes as it closes a dead connection must not cost every later cell.
        self._undone_closings = self._undone_closings + 1 if self._dead_files else 0
        if self._undone_closings > 1:
            self._dead_files.clear()
        self._dead_files.update(losses["dead_files"])
        with Pristine():
            from . import identity, promotion

            identity.keep(losses["old_process"])
            pools = promotion.forget_children()
            return promotion.describe(losses, pools, self._workspace)

    def exit(self, has_files: bool) -> None:
        """The parts of an interpreter's exit that leave a mark on files."""
        # A client may kill the manager while a slow handler runs.
        if has_files:
            _flush_all()
        atexit._run_exitfuncs()
        if not has_files:
            return
        _flush_all()
        # Archives write their last bytes when they are dropped.
        self._shell.namespace.clear()
        gc.collect()


def _flush_all() -> None:
    for file in _guest.instances(gc, [_IOBase], "tracked"):
        try:  # noqa: SIM105
            file.flush()
        except Exception:
            pass  # It is closed, or not for writing.


def _is_open(stream: TextIO) -> bool:
    try:
        return not stream.closed
    except ValueError:  # It was detached from its buffer.
        return False
