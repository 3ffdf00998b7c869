"""Copies with `files: "own"`."""

import base64

import pytest
from hosts.fixtures import on
from support.copies import Handle, opened, refused

LOOK = "import os; {n: open(n).read() for n in sorted(os.listdir()) if os.path.isfile(n)}"
CHANGE = {
    "py": "import os; write('kept', 'new'); write('added', 'new'); os.remove('gone')",
    "js": "const fs = require('fs'); await write('kept', 'new');"
    "fs.writeFileSync('added', 'new'); fs.unlinkSync('gone')",
    "bash": "printf new > kept; printf new > added; rm gone",
}
BEFORE, AFTER = "{'gone': 'old', 'kept': 'old'}", "{'added': 'new', 'kept': 'new'}"


def fill(workspace):
    for name in ("kept", "gone"):
        (workspace / name).write_text("old")


@on("strict", "strict-abi1", "strict-unprivileged")
@pytest.mark.parametrize("language", CHANGE)
def test_nobody_else_sees_the_changes(box, language):
    fill(box.workspace)
    base = Handle(box.host.manager, box.open().name)
    for each in CHANGE:
        base.ok("", language=each)
    base.ok(CHANGE[language], language=language, scratch=True, files="own")
    fork = base.fork(files="own")
    assert fork.ok(LOOK) == BEFORE
    fork.ok(CHANGE[language], language=language)
    assert (fork.ok(LOOK), base.ok(LOOK)) == (AFTER, BEFORE)
    assert fork.ok("os.getcwd()") == base.ok("os.getcwd()")
    assert sorted(path.name for path in box.workspace.iterdir()) == ["gone", "kept"]

    sharing, apart = fork.fork(), fork.fork(files="own")
    assert apart.ok(LOOK) == AFTER
    sharing.ok("write('kept', 'shared')")
    assert (fork.ok("read('kept')"), apart.ok("read('kept')")) == ("'shared'", "'new'")
    fork.close()
    assert sharing.ok("cat kept", language="bash") == "shared"
    apart.restore(base)
    assert apart.ok(LOOK) == BEFORE
    for session in (sharing, apart):
        session.close()


@pytest.mark.namespaces
def test_the_temporary_folder_and_the_file_calls_are_its_own_too(manager, workspace):
    base = opened(manager)
    base.ok("write('local://note', 'base'); write('/tmp/note', 'base'); write('old/f', 'base')")
    fork = base.fork(files="own")
    assert fork.ok("import os; os.rename('old', 'new'); os.listdir()") == "['new']"
    assert (workspace / "old/f").read_text() == "base"
    both = "read('local://note'), read('/tmp/note')"
    assert fork.ok(both) == "('base', 'base')"
    fork.ok("write('local://note', 'fork'); write('/tmp/note', 'fork')")
    assert (base.ok(both), fork.ok(both)) == ("('base', 'base')", "('fork', 'fork')")
    fork.call("file.write", path="sent", data=base64.b64encode(b"up").decode())
    assert fork.ok("read('sent')") == "'up'" and not (workspace / "sent").exists()
    assert base64.b64decode(fork.call("file.read", path="local://note")["data"]) == b"fork"


@pytest.mark.namespaces
def test_open_files_and_databases_move_to_its_own_files(manager, workspace):
    base = opened(manager)
    base.ok(
        "import mmap, sqlite3\n"
        "log = open('log', 'w'); log.write('base ')\n"
        "write('page', 'base'); held = open('page', 'r+b'); page = mmap.mmap(held.fileno(), 0)\n"
        "db = sqlite3.connect('db', isolation_level=None); db.execute('create table t (n)')\n"
        "look = lambda: (read('log'), read('page'), db.execute('select * from t').fetchall())"
    )
    fork = base.fork(files="own")
    fork.ok("log.write('fork'); log.flush(); page[:] = b'fork'")
    fork.ok("db.execute('insert into t values (1)')")
    assert fork.ok("look()") == "('base fork', 'fork', [(1,)])"
    assert base.ok("look()") == "('base ', 'base', [])"


@pytest.mark.namespaces
@pytest.mark.parametrize("name", ["a\nb", "a\r", "a\\012"])
def test_a_mapped_file_of_any_name_moves_too(manager, name):
    base = opened(manager)
    base.ok(f"import mmap; name = {name!r}; held = open(name, 'w+b', 0); held.write(b'base')")
    base.ok("page = mmap.mmap(held.fileno(), 0)")
    fork = base.fork(files="own")
    assert fork.ok("page[:] = b'fork'; open(name).read()") == "'fork'"
    assert base.ok("open(name).read()") == "'base'"


@pytest.mark.namespaces
def test_it_is_as_confined_as_its_original(manager, workspace, tmp_path):
    (tmp_path / "shown").mkdir()
    (tmp_path / "secret").write_text("x")
    (workspace / ".git/hooks").mkdir(parents=True)
    base = opened(manager, read=[tmp_path / "shown"], tempMb=8)
    base.ok("import os")
    fork = base.fork(files="own")
    for path, mode in [
        (tmp_path / "secret", "r"),
        (tmp_path / "shown/new", "w"),
        ("/usr/new", "w"),
        ("/proc/sys/kernel/hostname", "w"),
        (f"/dev/.copies{workspace}/new", "w"),
        (f"/proc/1/root{workspace}/new", "w"),
    ]:
        assert "[Errno" in fork.run(f"open({str(path)!r}, {mode!r})")["error"]["message"]
    assert "CapPrm:\\t0000000000000000" in fork.ok("open('/proc/self/status').read()")
    assert [path.name for path in workspace.iterdir()] == [".git"]


def test_a_host_that_cannot_do_it_says_so(manager):
    base = opened(manager, sandbox="basic")
    base.set(1)
    refused("unavailable", "strict", base.fork, files="own")
    refused("unavailable", "strict", base.run, "1", scratch=True, files="own")
    assert base.get() == 1


@pytest.mark.parametrize("sandbox", ["strict"])
def test_what_it_installs_is_its_own(installing, index):
    base = Handle(installing())
    base.ok("1")
    fork = base.fork(files="own")
    fork.ok("%pip install alpha")
    assert fork.ok("import alpha, beta; beta.VERSION") == "'1.0'"
    assert base.run("import alpha")["error"]["name"] == "ModuleNotFoundError"
