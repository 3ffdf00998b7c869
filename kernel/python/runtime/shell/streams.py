"""`sys.stdout` and `sys.stderr`: unbuffered, so they keep their order with C code and children."""

from __future__ import annotations

import sys
from io import FileIO, TextIOWrapper
from os import set_blocking, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_builtin_print = print
_system = vars(sys)
_raw_write = FileIO.write
# A pipe takes 4,096 bytes whole or not at all.
_ATOMIC_CHARACTERS = 1024


class _Descriptor(FileIO):
    def write(self, data: Any, /) -> int:
        """Writes all of it: the text layer would lose what a signal or a full pipe left over."""
        done = _raw_write(self, data) or 0
        if type(data) is bytes and done == len(data):
            return done
        whole = bytes(data)
        while done < len(whole):
            set_blocking(self.fileno(), True)  # A child may have changed the shared pipe.
            done += _raw_write(self, memoryview(whole)[done:]) or 0
        return done

    def close(self) -> None:
        """Stays open, since logging handlers and later cells hold the same stream."""


_out: Any = None
_err: Any = None


def restore() -> None:
    """Undoes what a cell did to the streams, so that the next cell's output is not lost."""
    global _out, _err
    _out = _restore("stdout", 1, _out)
    _err = _restore("stderr", 2, _err)


def _restore(name: str, descriptor: int, stream: TextIOWrapper | None) -> TextIOWrapper:
    current = _system.get(name)
    if current is not stream:
        try:  # noqa: SIM105 - contextlib is slow to import
            current.flush()  # type: ignore[union-attr]
        except Exception:
            pass
    # A detached stream has no buffer.
    if stream is None or stream.buffer is None:
        raw = _Descriptor(descriptor, "w", closefd=False)
        raw.name = f"<{name}>"
        stream = TextIOWrapper(raw, "utf-8", "backslashreplace", "\n", write_through=True)
        stream.mode = "w"  # type: ignore[misc]
        _system[f"__{name}__"] = stream
    elif not stream.write_through:
        stream.reconfigure(write_through=True)
    _system[name] = stream
    return stream


def say(line: str) -> None:
    """Writes a line to the cell's output, wherever the cell has pointed `sys.stdout`."""
    _out.write(f"{line}\n")


def print_whole(*values: object, **options: Any) -> None:
    # The built-in writes each value and the line's end apart. Unbuffered, that doubles the system
    # calls and mixes the lines of threads.
    stream: Any = _system.get("stdout")
    if stream is _out and not options and "write" not in stream.__dict__:
        line = f"{values[0]!s}\n" if len(values) == 1 else " ".join(map(str, values)) + "\n"
        if len(line) <= _ATOMIC_CHARACTERS:
            try:
                write(1, line.encode())
                return
            except (UnicodeEncodeError, BlockingIOError):
                pass
        stream.write(line)
        return
    if options.get("file") is not None:
        stream = options["file"]
    if stream is _out or stream is _err:
        pieces = _Pieces()
        _builtin_print(*values, **{**options, "file": pieces})
        stream.write("".join(pieces))
    else:
        _builtin_print(*values, **options)


class _Pieces(list[str]):
    write = list.append

    def flush(self) -> None:
        pass


print_whole.__name__ = print_whole.__qualname__ = "print"
print_whole.__module__ = "builtins"
print_whole.__doc__ = _builtin_print.__doc__


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """Like a function written in C, it is no method in a class, and it pickles by name."""

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"


PRINT = _Builtin(print_whole)
vars(PRINT).update(__module__="builtins", __doc__=print_whole.__doc__)
