"""Files in and out: over the protocol, through the Python client, and on the command line."""

import asyncio
import base64
import errno
import io
import json
import os
import pickle
import random
import socket
import tracemalloc
from collections import Counter

import cellkeep
import pytest
from support.client import PATIENCE, Refusal
from support.processes import status_kib

MIB = 1 << 20
NOISE = random.Random(1).randbytes(5 * MIB + 17)


@pytest.fixture(params=["strict", "basic"])
def level(request):
    return request.param


@pytest.fixture
def files(serve, level):
    return serve("--sandbox", level)


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/note").write_text("secret")
    return tmp_path / "outside"


def encoded(data):
    return base64.b64encode(data).decode()


def write(manager, path, data, **params):
    return manager.call("file.write", path=str(path), data=encoded(data), **params)


def read(manager, path, **params):
    return base64.b64decode(manager.call("file.read", path=str(path), **params)["data"])


def names(manager, path, **params):
    return [it["name"] for it in manager.call("file.list", path=str(path), **params)["entries"]]


def refusal(manager, method, path, **params):
    with pytest.raises(Refusal) as caught:
        manager.call(f"file.{method}", path=str(path), **{"data": "", **params})
    return caught.value.kind, caught.value.data.get("errno")


def line(number, method, attached=None, **params):
    request = {"id": number, "method": method, "params": params, "attached": attached}
    return json.dumps(request).encode() + b"\n"


def test_cells_and_callers_see_the_same_files(files, workspace):
    assert write(files, "deep/er/a.bin", b"\0\xffab") == {}
    write(files, "deep/er/a.bin", b"cd", append=True)
    write(files, "local://in", b"scratch")
    assert (workspace / "deep/er/a.bin").read_bytes() == b"\0\xffabcd"
    cell = files.py("write('local://out', read('local://in').upper())")
    assert cell["state"] == "completed", cell
    assert read(files, "local://out") == b"SCRATCH"
    piece = files.call("file.read", path="deep/er/a.bin", offset=2, limit=3)
    assert piece == {"data": encoded(b"abc"), "size": 6}
    assert read(files, "deep/er/a.bin", offset=2**64 - 1) == b""
    write(files, "deep/er/a.bin", b"z")
    assert read(files, workspace / "deep/er/a.bin") == b"z"

    (workspace / "deep/link").symlink_to("er")
    (workspace / "deep/plain").write_text("four")
    os.mkfifo(workspace / "deep/fifo")
    assert files.call("file.list", path="deep")["entries"] == [
        {"name": "er", "kind": "directory", "size": 0},
        {"name": "fifo", "kind": "other", "size": 0},
        {"name": "link", "kind": "symlink", "size": 0},
        {"name": "plain", "kind": "file", "size": 4},
    ]
    assert refusal(files, "remove", "deep/er") == ("invalid", "ENOTEMPTY")
    for path in ("link/a.bin", "link", "er", "fifo"):
        assert files.call("file.remove", path=f"deep/{path}") == {}
    assert os.listdir(workspace / "deep") == ["plain"]


def test_no_path_or_link_leads_out_of_the_grants(files, workspace, outside, state_dir):
    (workspace / "out").symlink_to(outside)
    (workspace / "leak").symlink_to(outside / "note")
    denied = ("invalid", "EACCES")
    for path in (outside / "note", "../outside/note", "out/note"):
        for method in ("read", "write", "remove"):
            assert refusal(files, method, path) == denied
    assert refusal(files, "read", "leak") == refusal(files, "write", "leak") == denied
    for folder in ("out", "local://..", "/proc/self"):
        assert refusal(files, "list", folder) == denied
    assert refusal(files, "write", ".git/hooks/pre-commit") == denied
    assert refusal(files, "remove", ".") == refusal(files, "remove", "local://") == denied

    files.open("reader", read=[outside])
    assert read(files, "leak", session="reader") == b"secret"
    assert names(files, "out", session="reader") == ["note"]
    for method in ("write", "remove"):
        assert refusal(files, method, "out/note", session="reader") == denied
    files.call("file.remove", path="leak")
    assert (outside / "note").read_text() == "secret"
    files.open("writer", write=[outside])
    files.call("file.remove", path="out/note", session="writer")
    assert refusal(files, "remove", outside, session="writer") == denied
    assert os.listdir(outside) == []


def test_the_client_streams_paths_bytes_and_file_objects(client, tmp_path, level):
    session = client.session("a", sandbox=level)
    (source := tmp_path / "source").write_bytes(NOISE)
    for number, given in enumerate([source, str(source), NOISE, io.BytesIO(NOISE)]):
        session.upload(given, f"local://in/{number}")
        assert session.download(f"local://in/{number}") == NOISE
    assert session.list_files("local://in")[0] == cellkeep.FileEntry("0", "file", len(NOISE))
    (target := tmp_path / "target").touch(0o600)
    session.download("local://in/0", target)
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (NOISE, 0o600)
    for data in (b"", NOISE[:MIB], b"\n" * (MIB + 1)):
        session.upload(data, "edge")
        session.download("edge", sink := io.BytesIO())
        assert sink.getvalue() == data
    session.remove_file("edge")
    assert session.list_files() == []

    session.close()
    session.upload(b"again", "local://a")
    assert client.session("a", sandbox=level).download("local://a") == b"again"


SWAP = """
import ctypes, os, time
os.mkdir('way'); open('way/note', 'w').write('plain'); os.symlink({outside!r}, 'other')
exchange, end = ctypes.CDLL(None).renameat2, time.monotonic() + 80
print('swapping', flush=True)
while time.monotonic() < end:
    assert exchange(-100, b'way', -100, b'other', 2) == 0
"""


def test_a_cell_that_swaps_a_folder_for_a_link_gains_nothing(files, outside):
    (outside / "only-outside").touch()
    cell = files.py(SWAP.format(outside=str(outside)), timeout=0)
    files.until_output(cell, "swapping")
    seen = Counter()

    def attempt(call, *arguments, **params):
        try:
            seen[repr(call(*arguments, **params))] += 1
        except Refusal as refused:
            seen[refused.data["errno"]] += 1

    while min(seen["b'plain'"], seen["EACCES"]) < 200:
        attempt(read, files, "way/note")
        attempt(names, files, "way")
        attempt(write, files, "way/made", b"")
        attempt(files.call, "file.remove", path="way/only-outside")
        assert files.call("peek", cellId=cell["runId"])["state"] == "detached"
    files.call("stop", cellId=cell["runId"])
    assert not [it for it in seen if "secret" in it or "only-outside" in it]
    assert sorted(os.listdir(outside)) == ["note", "only-outside"]


@pytest.mark.namespaces
def test_tmp_is_the_one_that_cells_see(serve, tmp_path):
    manager, path = serve("--sandbox", "strict"), f"/tmp/{random.Random(str(tmp_path)).random()}"
    write(manager, path, b"in")
    assert manager.py(f"open({path!r}, 'a+').write(open({path!r}).read())")["value"] == "2"
    assert read(manager, path) == b"inin"
    assert not os.path.exists(path)


def test_a_refusal_names_its_cause_and_nothing_blocks(files, workspace):
    os.mkfifo(workspace / "fifo")
    (workspace / "loop").symlink_to("loop")
    write(files, "folder/plain", b"kept")
    for method, path, cause in [
        *[(method, "missing", "ENOENT") for method in ("read", "list", "remove")],
        *[(method, "fifo", "EINVAL") for method in ("read", "write")],
        *[(method, "folder", "EISDIR") for method in ("read", "write")],
        ("list", "fifo", "ENOTDIR"),
        ("write", "folder/plain/below", "ENOTDIR"),
        ("read", "loop", "ELOOP"),
        ("read", "nul\0", "EINVAL"),
    ]:
        assert refusal(files, method, path) == ("invalid", cause), (method, path)
    for data in ("not base64!", None, 7):
        assert refusal(files, "write", "folder/plain", data=data) == ("invalid", None)
    assert refusal(files, "read", "folder/plain", offset=-1) == ("invalid", None)
    assert read(files, "folder/plain") == b"kept"


def test_what_passes_a_limit_is_refused(manager, workspace):
    assert refusal(manager, "read", "x/" * 2048) == ("limit", "ENAMETOOLONG")
    with open(workspace / "vast", "wb") as vast:
        vast.truncate(1 << 40)
    assert refusal(manager, "read", "vast", limit=16 * MIB + 1) == ("limit", None)
    assert read(manager, "vast", offset=(1 << 40) - 3, limit=1 << 40) == bytes(3)

    (workspace / "many").mkdir()
    for number in range(50_001):
        os.mknod(workspace / f"many/{number}")
    assert refusal(manager, "list", "many") == ("limit", "EFBIG")
    manager.call("file.remove", path="many/0")
    assert len(names(manager, "many")) == 50_000


def test_writes_respect_temp_mb(client, level):
    session = client.session("a", sandbox=level, temp_mb=8)
    session.upload(NOISE, "local://first")
    with pytest.raises(cellkeep.LimitError, match="tempMb") as caught:
        session.upload(NOISE, "local://second")
    assert caught.value.errno == errno.EDQUOT
    assert "second" not in [entry.name for entry in session.list_files("local://")]
    session.upload(NOISE, "in-the-workspace")
    session.remove_file("local://first")
    session.upload(NOISE, "local://second")


def test_calls_sent_at_once_take_effect_in_order(manager):
    manager.py("1")
    pieces = [bytes([number]) * (200_000 if number % 10 == 0 else 1) for number in range(100)]
    for piece in pieces:
        manager.start("file.write", path="log", data=encoded(piece), append=True)
    cell = manager.start("run", language="py", code="len(open('log', 'rb').read())")
    assert read(manager, "log") == b"".join(pieces)
    assert cell.result(PATIENCE)["value"] == str(sum(map(len, pieces)))


def test_a_call_opens_its_session_and_a_closed_one_leaves_nothing(manager, state_dir):
    assert manager.call("session.list")["sessions"] == []
    manager.start("file.write", session="new", path="local://a/left", data=encoded(NOISE[:MIB]))
    assert [it["session"] for it in manager.call("session.list")["sessions"]] == ["new"]
    manager.call("session.close", session="new")
    assert not list(state_dir.rglob("left"))
    write(manager, "local://a/left", b"", session="new")
    assert list(state_dir.rglob("left"))


def test_attached_bytes_are_never_taken_for_requests(cli, workspace):
    cli.serve()
    inner = line(99, "file.write", path="smuggled", data="")
    too_much = inner.ljust(16 * MIB + 1, b"\n")
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        connection.settimeout(PATIENCE)
        connection.connect(str(cli.socket))

        def ask(method, attached=None, **params):
            length = attached and len(attached)
            connection.sendall(line(1, method, length, **params) + (attached or b""))
            return json.loads(answers.readline())

        assert ask("file.write", inner, path="a")["result"] == {}
        assert ask("file.write", too_much, path="a")["error"]["data"]["kind"] == "limit"
        for method, params in [("nothing", {}), ("file.write", {"path": "a", "data": ""})]:
            assert ask(method, inner, **params)["error"]["data"]["kind"] == "invalid"
        answer = ask("file.read", path="a", attach=True)
        assert (answer["result"], answers.read(answer["attached"])) == ({"size": len(inner)}, inner)
        connection.sendall(line(1, "file.write", 10, path="cut") + b"short")
        connection.shutdown(socket.SHUT_WR)
        assert answers.read() == b""
    assert os.listdir(workspace) == ["a"]


def test_unread_pieces_stay_within_the_budget_and_all_come_later(cli, workspace):
    daemon, count = cli.serve(), 80
    (workspace / "big").write_bytes(NOISE)
    other = cli.connect()
    names(other, ".")
    before = status_kib(daemon.pid, "VmHWM")
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
        connection.settimeout(PATIENCE)
        connection.connect(str(cli.socket))
        requests = (line(number, "file.read", path="big", attach=True) for number in range(count))
        connection.sendall(b"".join(requests))
        for _ in range(500):
            assert names(other, ".") == ["big"]
        for _ in range(count):
            assert answers.read(json.loads(answers.readline())["attached"]) == NOISE
    assert status_kib(daemon.pid, "VmHWM") - before < 96 * 1024


def test_the_client_holds_a_few_pieces_of_a_large_file(client, tmp_path):
    session = client.session()
    with open(tmp_path / "large", "wb") as large:
        large.truncate(96 * MIB)
    tracemalloc.start()
    try:
        session.upload(tmp_path / "large", "local://large")
        session.download("local://large", tmp_path / "back")
        assert tracemalloc.get_traced_memory()[1] < 24 * MIB
    finally:
        tracemalloc.stop()
    assert (tmp_path / "back").stat().st_size == 96 * MIB


def test_the_client_raises_what_fits_and_a_failure_loses_nothing(client, workspace, outside):
    session = client.session()
    with pytest.raises(FileNotFoundError, match="missing") as caught:
        session.download("missing", outside / "note")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), cellkeep.InvalidError)
    with pytest.raises(PermissionError):
        session.upload(b"x", outside / "note")
    (workspace / "own").write_bytes(NOISE)
    with pytest.raises(FileNotFoundError):
        session.upload(outside / "missing", "own")
    with pytest.raises(TypeError, match="binary"):
        session.upload(io.StringIO("text"), "own")
    session.upload(workspace / "own", "own")
    assert (workspace / "own").read_bytes() == NOISE
    (outside / "twin").write_bytes(NOISE[:-1] + b"!")
    session.upload(outside / "twin", "own")
    assert (workspace / "own").read_bytes() == NOISE[:-1] + b"!"


def test_a_download_that_breaks_off_leaves_the_target_as_it_was(as_installed, workspace, outside):
    async def main():
        async with cellkeep.AsyncManager() as manager:
            session = await manager.session()
            with open(workspace / "shrinks", "wb") as file:
                file.truncate(1 << 30)
                download = asyncio.create_task(session.download("shrinks", outside / "note"))
                while len(os.listdir(outside)) == 1 and not download.done():
                    await asyncio.sleep(0)
                file.truncate(0)
            with pytest.raises(OSError, match="shrank"):
                await download

    asyncio.run(main())
    assert {it.name: it.read_text() for it in outside.iterdir()} == {"note": "secret"}


def test_the_command_line_moves_files_in_the_session_of_eval(cli, workspace):
    data = NOISE[: 2 * MIB + 5]
    cli.run("file", "write", "local://a", input=data, encoding=None)
    cli.run("file", "write", "--append", "local://a", input="!")
    assert cli.run("file", "read", "local://a", encoding=None).stdout == data + b"!"
    assert cli.eval("import os; os.path.getsize(os.environ['TMPDIR'] + '/a')")["value"] == "2097158"

    cli.run("file", "write", "odd\x1b]0;name", input="four")
    assert "\x1b" not in (listed := cli.run("file", "list", ".").stdout) and " 4  odd" in listed
    (entry,) = json.loads(cli.run("file", "list", "--json", ".").stdout)["entries"]
    piece = json.loads(cli.run("file", "read", "--json", entry["name"]).stdout)
    assert piece == {"data": encoded(b"four"), "size": 4}
    with open(workspace / entry["name"]) as source:
        assert "itself" in cli.run("file", "write", entry["name"], stdin=source, exits=2).stderr
        cli.run("file", "write", "local://a", stdin=source)
    assert cli.run("file", "read", "local://a").stdout == "four"
    cli.run("file", "remove", entry["name"])
    assert "No such file" in cli.run("file", "read", entry["name"], exits=1).stderr
    assert os.listdir(workspace) == []
