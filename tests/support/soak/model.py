"""What a session's kernels and files must hold, given what the manager has said."""

import re
from collections import deque
from dataclasses import dataclass, field

from support.soak.cells import COMPLETED, RAISED, STAMP

KILL_PATIENCE_MS = 10_000


@dataclass
class Kernel:
    # The stamps that it may hold. There are two after a stop that may have come before the code.
    stamps: set = field(default_factory=lambda: {0})
    # The latest cells that are known to have begun, each with the stamps from before it.
    steps: deque = field(default_factory=deque)
    # The stamps that it has been sent of late, of which a background save has one.
    sent: deque = field(default_factory=lambda: deque(maxlen=5000))
    generation: int | None = None
    is_lost: bool = False
    has_restarted: bool = False


@dataclass
class Files:
    # As cells see them, and as the host's folder has them if they are staged.
    seen: dict
    synced: dict | None = None
    # What else each may hold if the daemon dies now. None stands for no file.
    doubts: dict = field(default_factory=dict)


@dataclass
class Session:
    name: str
    settings: dict
    files: Files
    # It is never reset, and its memory is judged.
    is_lasting: bool = False
    kernels: dict = field(default_factory=lambda: {language: Kernel() for language in STAMP})
    # The language of the cell that other work is done beside.
    busy: str | None = None

    @property
    def stamps(self):
        return {language: set(kernel.stamps) for language, kernel in self.kernels.items()}

    def take(self, stamps):
        for language, kernel in self.kernels.items():
            kernel.stamps = set(stamps[language])
            kernel.steps.clear()

    def restart(self):
        self.busy = None
        for kernel in self.kernels.values():
            kernel.stamps = {0, *kernel.sent} if self.settings.get("persist") else {0}
            kernel.is_lost = kernel.has_restarted = True
            kernel.steps.clear()

    def judge(self, cell, is_reset=False, is_scratch=False):
        """Holds a settled cell to the model, and takes its verdict in."""
        kernel, stamp = self.kernels[cell["language"]], int(cell["cellId"])
        before, verdict = {0} if is_reset else kernel.stamps, cell["kernelState"]
        if shown := re.search(r"<(\d+)>", cell["output"]):
            assert int(shown[1]) in before, f"a false verdict: the stamp should be in {before}"
            before = {int(shown[1])}
        if (cell["state"], cell.get("cause")) in (COMPLETED, RAISED):
            assert shown and verdict == "kept"
        assert ("kernelReplaced" in cell) == kernel.has_restarted
        if kernel.has_restarted and before != {0}:
            assert "loaded from a save" in cell["kernelReplaced"]
        if kernel.generation:
            is_new = cell["kernelGeneration"] > kernel.generation
            assert is_new == (kernel.is_lost or is_reset)
        is_closing = cell.get("cause") == "shutdown"
        if is_scratch:
            assert verdict == "kept" or is_closing
            return
        has_checkpoint = self.settings.get("rollback", True) and "noCheckpoint" not in cell
        match verdict:
            case "kept":
                kernel.stamps = {stamp} if shown else before | {stamp}
            case "rolledBack":
                assert has_checkpoint
                kernel.stamps = before
            case "lost":
                assert is_reset or is_closing or not has_checkpoint
                kernel.stamps = {0}
            case _:
                assert cell["durationMs"] >= KILL_PATIENCE_MS
                kernel.stamps = {0}
        kernel.generation, kernel.has_restarted = cell["kernelGeneration"], False
        kernel.is_lost = verdict not in ("kept", "rolledBack")
        kernel.steps.append((cell["cellId"], before))
        depth = self.settings.get("undoDepth", 0) if shown and not is_reset else 0
        while len(kernel.steps) > depth:
            kernel.steps.popleft()
