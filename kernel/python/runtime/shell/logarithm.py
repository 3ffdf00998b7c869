"""Notices when the `log` helper is taken for `math.log`."""

from opcode import opmap
from types import FrameType

from .streams import say

_NOT_A_LOGARITHM = (
    "Hint: log() writes a line of progress and gives None. "
    "For the logarithm, use `from math import log` or numpy.log."
)
_hinted_file = ""


def hint_if_meant(caller: FrameType | None) -> None:
    """Says so once a cell, and never for a bare statement such as `log(step)`."""
    global _hinted_file
    if caller and caller.f_code.co_filename != _hinted_file and _uses_result(caller):
        _hinted_file = caller.f_code.co_filename
        say(_NOT_A_LOGARITHM)


def _uses_result(caller: FrameType) -> bool:
    """Whether the call that a frame is making is more than a statement."""
    # Zeros after a call are the interpreter's cache.
    following = caller.f_code.co_code[caller.f_lasti + 2 : caller.f_lasti + 40 : 2].lstrip(b"\0")
    return not following.startswith(bytes([opmap["POP_TOP"]]))
