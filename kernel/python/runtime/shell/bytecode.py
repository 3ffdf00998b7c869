"""The entries of the shared bytecode cache. As a script, this is the compiler that writes them.

An entry is a `.pyc` file followed by the source that it was compiled from. It counts only while
the source's file holds those very bytes.
"""

from __future__ import annotations

import marshal
import os
import sys
from _frozen_importlib_external import MAGIC_NUMBER
from _imp import source_hash
from stat import S_ISREG

# With these flags Python checks nothing, which frees the next eight bytes for our two lengths.
_START = MAGIC_NUMBER + b"\1\0\0\0"
_HEADER_BYTES = len(_START) + 8
_LARGEST_SOURCE = 16 << 20
_MOST_WRITTEN = 128 << 20


def look_up(folder: str, source_path: str) -> bytes | None:
    """The entry for the bytes that the source's file holds now."""
    try:
        entry = _read(f"{folder}/{_name_for(source_path)}")
        return entry if _is_for(entry, _read(source_path)) else None
    except OSError:
        return None


def _is_for(entry: bytes, source: bytes) -> bool:
    return entry.startswith(_header(len(entry), len(source))) and entry.endswith(source)


def _name_for(source_path: str) -> str:
    return source_hash(0, os.fsencode(source_path)).hex()


def _read(absolute_path: str) -> bytes:
    # Linux ignores `dir_fd` here, but under `basic` a call with one does not wait for the keeper.
    descriptor = os.open(absolute_path, os.O_RDONLY, dir_fd=-1)
    try:
        return os.read(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)


def _header(entry_bytes: int, source_bytes: int) -> bytes:
    return _START + entry_bytes.to_bytes(4, "little") + source_bytes.to_bytes(4, "little")


def _read_source(path: str, roots: list[str]) -> bytes:
    """A cell chose the path, and may have planted what it leads to."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        real, found = os.readlink(f"/proc/self/fd/{file.fileno()}"), os.fstat(file.fileno())
        is_installed = any(real.startswith(root + "/") for root in roots)
        if not (is_installed and S_ISREG(found.st_mode) and found.st_size <= _LARGEST_SOURCE):
            raise ValueError(path)
        return file.read(found.st_size)


def _store(name: str, entry: bytes) -> None:
    """Racing compilers each rename a whole file into place."""
    draft = f"{name}.{os.urandom(8).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, name)
    except OSError:
        os.remove(draft)
        raise


def _compile_all(roots: list[str], paths: list[str]) -> None:
    """Fills the current folder."""
    written = 0
    for path in paths:
        name = os.path.abspath(_name_for(path))
        try:
            source = _read_source(path, roots)
            if os.path.exists(name) and _is_for(_read(name), source):
                continue
            code = marshal.dumps(compile(source, path, "exec", dont_inherit=True))
        except Exception:
            continue  # A kernel that imports it will report what is wrong.
        size = _HEADER_BYTES + len(code) + len(source)
        _store(name, _header(size, len(source)) + code + source)
        written += size
        if written > _MOST_WRITTEN:
            return


def _main() -> None:
    os.nice(10)
    # The job lies in the descriptor after this script's: two lists, with a NUL between names.
    job = int(os.path.basename(sys.argv[0])) + 1
    roots, _, paths = os.fsdecode(os.pread(job, os.fstat(job).st_size, 0)).partition("\0\0")
    _compile_all(roots.split("\0"), paths.split("\0"))


if __name__ == "__main__":
    _main()
