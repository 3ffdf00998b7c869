"""The limits on a session's temporary files and on its files in memory."""

import pytest
from hosts.fixtures import LEVELS, on, value

pytestmark = on(*LEVELS, "basic-unprivileged")

# Each runaway is slow and ends by itself, at 400 MiB.
PRELUDE = """
import os, resource, shutil, tempfile, time
kept, temp = 42, os.environ['TMPDIR']
def fill(write):
    for number in range(400):
        write(number, bytes(1 << 20))
        time.sleep(0.02)
def save(number, data):
    os.makedirs(f'{temp}/a/b', exist_ok=True)
    with open(f'{temp}/a/b/{number}', 'wb') as file:
        file.write(data)
def wait_for_room():
    for _ in range(1000):
        if resource.getrlimit(resource.RLIMIT_FSIZE)[0]:
            return open('after', 'wb', 0).write(b'room')
        time.sleep(0.01)
"""
WRITE = "fill(lambda _, data: file.write(data))"
RUNAWAYS = {
    "named": ("fill(save)", "shutil.rmtree(temp + '/a')", "tempMb (8 MiB)"),
    "nameless": (f"file = tempfile.TemporaryFile(buffering=0); {WRITE}", "file.close()", "tempMb"),
    "memfd": (
        f"file = open(os.memfd_create('m'), 'wb', 0); {WRITE}",
        "file.close()",
        "memoryMb (64 MiB)",
    ),
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_writes_fail_at_the_limit_until_a_cell_makes_room(box, kind):
    runaway, clean_up, setting = RUNAWAYS[kind]
    session = box.open(tempMb=8, memoryMb=64, rollback=kind == "named")
    value(session.py(PRELUDE))
    cell = session.py(runaway)
    assert (cell["state"], cell["kernelState"]) == ("failed", "kept"), cell
    assert "File too large" in cell["error"]["message"]
    assert "Delete or close" in str(cell["error"])
    after = session.py(f"{clean_up}; wait_for_room(), kept")
    assert value(after) == "(4, 42)"
    assert setting in str(cell) + str(after)


def test_a_cell_that_lifts_the_stop_is_rolled_back(box):
    session = box.open(tempMb=8)
    value(session.py(PRELUDE))
    cell = session.py("""
def defy(number, data):
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
    try:
        save(number, data)
    except OSError:
        pass
fill(defy)
""")
    assert cell["kernelState"] == "rolledBack" and "tempMb" in cell["error"]["message"], cell
    assert value(session.py("shutil.rmtree(temp + '/a'); wait_for_room(), kept")) == "(4, 42)"


def test_the_workspace_does_not_count_even_through_a_link(box):
    session = box.open(tempMb=8)
    value(session.py(PRELUDE + "os.symlink(os.getcwd(), temp + '/link')"))
    code = "for _ in range(30): file.write(bytes(1 << 20)); time.sleep(0.05)"
    value(session.py(f"file = open('big', 'wb', 0)\n{code}"))
    assert (box.workspace / "big").stat().st_size == 30 << 20


def test_javascript_is_refused_the_write_that_would_pass_the_limit(box):
    session = box.open(tempMb=8)
    value(session.js("const data = 'x'.repeat(3 << 20); await write('local://a', data)"))
    value(session.js("for (let i = 0; i < 5; i++) await write('local://b', data)"))
    cell = session.js("await write('local://c', data)")
    assert cell["kernelState"] == "kept" and "tempMb" in cell["error"]["message"], cell
    assert not (session.scratch() / "c").exists()
    value(session.js("await write('in-the-workspace', data)"))
    value(session.js("await write('local://a', ''); await write('local://c', data)"))
