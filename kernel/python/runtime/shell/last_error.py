"""Keeps the error of the last cell that failed, for `sys.last_value` and `%tb`."""

import sys

_CO_RESUMABLE = 0x20 | 0x80 | 0x200
"""The flags of generators, coroutines and asynchronous generators."""


def remember(error: BaseException) -> None:
    """Sets `sys.last_value` and its kin. Frames lose their variables, which may fill the memory."""
    unseen, seen = [error], set()
    while unseen:
        part = unseen.pop()
        seen.add(id(part))
        related = [part.__cause__, part.__context__]
        if type(part).__name__.endswith("ExceptionGroup"):
            related += getattr(part, "exceptions", ())
        unseen += [other for other in related if other is not None and id(other) not in seen]
        entry = part.__traceback__
        while entry:
            # Clearing the frame of a generator or coroutine would end it, and it may live on.
            if not entry.tb_frame.f_code.co_flags & _CO_RESUMABLE:
                try:  # noqa: SIM105 - contextlib is slow to import
                    entry.tb_frame.clear()
                except RuntimeError:
                    pass  # It is still running.
            entry = entry.tb_next
    vars(sys).update(
        last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__
    )
