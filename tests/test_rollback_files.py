"""Open files work after a rollback, and no byte lands twice."""

import fcntl

import pytest
from hosts.fixtures import LEVELS
from support.python_kernel import note_of_crash, value

# Each makes `put`, which writes through a buffer, and `finish`.
WRITERS = {
    "append": "file = open('out', 'a'); put, finish = file.write, file.close",
    "write": "file = open('out', 'w'); put, finish = file.write, file.close",
    "update": "file = open('out', 'w+'); put, finish = file.write, file.close",
    "wrapped": (
        "import io; file = io.TextIOWrapper(io.BufferedWriter(io.FileIO('out', 'w')))\n"
        "put, finish = file.write, file.close"
    ),
    "c": (
        "import ctypes; libc = ctypes.CDLL(None); libc.fopen.restype = ctypes.c_void_p\n"
        "file = ctypes.c_void_p(libc.fopen(b'out', b'a'))\n"
        "put, finish = lambda text: libc.fputs(text.encode(), file), lambda: libc.fclose(file)"
    ),
    "raw": (
        "import os; file = os.open('out', os.O_RDWR | os.O_CREAT)\n"
        "put, finish = lambda text: os.write(file, text.encode()), lambda: os.close(file)"
    ),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", WRITERS)
def test_each_write_lands_once_and_in_order(serve, workspace, kind, level):
    manager = serve("--sandbox", level)
    value(manager, f"{WRITERS[kind]}\nput('one ')")
    assert note_of_crash(manager) == ""
    value(manager, "put('two ')")
    assert "dead" not in note_of_crash(manager, "put('undone '); finish()")
    value(manager, "put('three'); finish()")
    assert (workspace / "out").read_text() == "one two undone three"


def test_a_file_object_on_an_older_descriptor_is_flushed_too(manager, workspace):
    value(manager, "import os; number = os.open('out', os.O_WRONLY | os.O_CREAT)")
    value(manager, "file = open(number, 'w'); file.write('once')")
    note_of_crash(manager, "file.flush()")
    value(manager, "file.close()")
    assert (workspace / "out").read_text() == "once"


ARCHIVES = {
    "zip": (
        "import zipfile; box = zipfile.ZipFile('out', 'w')\n"
        "add = lambda it: box.writestr(it, it * 99)",
        "[*map(bytes.decode, map(zipfile.ZipFile('out').read, 'ab'))]",
    ),
    "gzip": (
        "import gzip; box = gzip.open('out', 'wt'); add = lambda it: print(it * 99, file=box)",
        "gzip.open('out', 'rt').read().split()",
    ),
    "parquet": (
        "import pyarrow as pa, pyarrow.parquet as pq\n"
        "table = lambda it: pa.table({'s': [it * 99]})\n"
        "box = pq.ParquetWriter('out', table('').schema); add = lambda it: box.write(table(it))",
        "pq.read_table('out')['s'].to_pylist()",
    ),
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_that_the_cell_finished_is_safe_from_its_old_writer(manager, kind):
    make, read = ARCHIVES[kind]
    value(manager, f"{make}\nadd('a')")
    note = note_of_crash(manager, "add('b'); box.close()")
    assert note == "Close and reopen 'out': the old handles are dead."
    manager.py("add('c')")
    manager.py("box.close()")
    assert value(manager, f"del box; {read}") == repr(["a" * 99, "b" * 99])


def test_a_file_that_the_cell_replaced_takes_no_more_lines(manager):
    value(manager, "import os; rows = open('rows.csv', 'a')")
    assert "reopen 'rows.csv'" in note_of_crash(
        manager, "write('t', ''); os.replace('t', 'rows.csv')"
    )
    assert manager.py("print(1, file=rows, flush=True)")["error"]["name"] == "OSError"


def test_an_archive_that_the_cell_left_alone_can_be_finished(manager):
    value(manager, "import zipfile; box = zipfile.ZipFile('a.zip', 'w'); box.writestr('a', '1')")
    assert note_of_crash(manager) == ""
    code = "box.writestr('b', '2'); box.close(); [*map(zipfile.ZipFile('a.zip').read, 'ab')]"
    assert value(manager, code) == "[b'1', b'2']"


def test_readers_go_back_to_their_positions_and_twins_still_share_theirs(manager, workspace):
    (workspace / "in.txt").write_text("abcdef")
    code = """
        import os
        first, other = os.open('in.txt', 0), os.open('in.txt', 0); twin = os.dup(first)
        os.read(first, 2), os.read(other, 2)
    """
    value(manager, code)
    assert note_of_crash(manager, "os.read(first, 3); os.read(other, 3)") == ""
    assert value(manager, "[os.read(it, 1) for it in (first, twin, other)]") == "[b'c', b'd', b'c']"


@pytest.mark.parametrize("level", LEVELS)
def test_files_without_a_name_come_back(serve, level):
    manager = serve("--sandbox", level)
    code = """
        import os, tempfile
        files = [tempfile.TemporaryFile(), open(os.memfd_create('m'), 'w+b')]
        for file in files: file.write(b'a')
    """
    value(manager, code)
    assert note_of_crash(manager, "for file in files: file.close()") == ""
    code = "[(file.write(b'b'), file.seek(0), file.read())[2] for file in files]"
    assert value(manager, code) == "[b'ab', b'ab']"


def is_locked(path, lock):
    with open(path, "r+") as file:
        try:
            lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_is_taken_again_unless_its_file_has_changed(manager, workspace, lock):
    value(manager, f"import fcntl; file = open('held', 'w'); fcntl.{lock}(file, fcntl.LOCK_EX)")
    assert note_of_crash(manager, "file.close(); write('held.txt', '')") == ""
    assert is_locked(workspace / "held", getattr(fcntl, lock))

    note = note_of_crash(manager, "file.write('x'); file.flush()")
    assert note == "Close and reopen 'held': the old handles are dead."
    assert not is_locked(workspace / "held", getattr(fcntl, lock))
    assert manager.py("file.write('y'); file.flush()")["error"]["name"] == "OSError"
    assert (workspace / "held").read_text() == "x"


def test_a_lock_that_another_process_has_taken_is_named(manager, workspace):
    value(manager, "import fcntl; file = open('held', 'w'); fcntl.flock(file, fcntl.LOCK_EX)")
    code = "import os; file.close(); print('free'); input(); os.abort()"
    cell = manager.until_output(manager.py(code, timeout=0, stdin=True), "free")
    with open(workspace / "held") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        manager.call("send", cellId=cell["runId"], text="\n")
        assert "reopen 'held'" in manager.call("wait", cellId=cell["runId"])["interruptNote"]


def test_a_mapping_goes_on_showing_its_file(manager, workspace):
    value(
        manager, "import numpy; cells = numpy.memmap('a.bin', 'uint8', 'w+', shape=3); cells[0] = 1"
    )
    assert note_of_crash(manager, "cells.sum()") == ""
    assert (
        note_of_crash(manager, "cells[1] = 2")
        == "Still open, with whatever the cell wrote: 'a.bin'."
    )
    value(manager, "cells[2] = 3")
    assert (workspace / "a.bin").read_bytes() == bytes([1, 2, 3])


def test_a_locked_mapping_that_has_changed_no_longer_reaches_its_file(manager, workspace):
    code = """
        import fcntl, mmap
        write('a.bin', '...'); file = open('a.bin', 'r+b'); fcntl.flock(file, fcntl.LOCK_EX)
        view = mmap.mmap(file.fileno(), 0); view[0:1] = b'a'
    """
    value(manager, code)
    assert note_of_crash(manager) == ""
    assert "reopen 'a.bin'" in note_of_crash(manager, "view[1:2] = b'b'")
    value(manager, "view[:] = b'xxx'")
    assert (workspace / "a.bin").read_bytes() == b"ab."
    assert not is_locked(workspace / "a.bin", fcntl.flock)


def test_a_note_names_each_file_whole(manager):
    names = [f"{'long name ' * 20}{number}" for number in range(10)]
    code = f"""
        import fcntl
        files = [open(name, 'w') for name in {names}]
        for file in files: fcntl.flock(file, fcntl.LOCK_EX)
    """
    value(manager, code)
    note = note_of_crash(manager, "for file in files: print(file=file, flush=True)")
    listed = ", ".join(map(repr, names[:8]))
    assert note == f"Close and reopen {listed} and 2 more: the old handles are dead."
