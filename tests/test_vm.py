"""`sandbox = "vm"`, under software emulation. A boot is slow, so most tests share one machine."""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from support.client import PATIENCE, PrivateManager, Refusal, eventually
from support.indexes import output
from support.processes import descendants, is_alive, name
from support.web import Server

pytestmark = pytest.mark.namespaces

ROOT = Path(__file__).resolve().parent.parent
UNPACKED = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "tools/vm"
IMAGE = next(UNPACKED.resolve().glob("boot/vmlinuz-*"), None)
WITH_QEMU = {"PATH": f"{os.environ['PATH']}:{UNPACKED}/usr/bin"}
FLAGS = ["--sandbox=vm", "--vm-emulation", "--memory-mb=512"]
FLAGS += [f"--vm-kernel={IMAGE}"] if IMAGE else []
VENV = os.path.realpath(sys.prefix)
SECRET = "real-7f3a-e1"
MOCK_MONITOR = """#!/usr/bin/python3
import json, re, signal, socket, sys
MARK = b'\\xc7ckf'
link = socket.socket(fileno=int(re.search(r'fd=(\\d+)', str(sys.argv))[1]))
reader = link.makefile('rb')
def hear():
    return json.loads(reader.read(int.from_bytes(reader.read(8)[4:], 'little')))
def send(message):
    body = json.dumps(message).encode()
    link.sendall(MARK + len(body).to_bytes(4, 'little') + body)
while True:
    asked = hear().get('Ask', {'id': 0, 'question': ''})
    if 'Run' in asked['question']:
        exec(LIE)
    else:
        reply = {'Ok': None} if 'Launch' in asked['question'] else None
        send({'Reply': {'id': asked['id'], 'reply': reply}})
"""


def bash(manager, code, **params):
    return manager.call("run", language="bash", code=code, **{"timeout": PATIENCE - 10, **params})


def value(manager, code):
    cell = manager.py(code)
    assert cell["state"] == "completed", cell
    return cell.get("value")


def monitors(manager):
    return [pid for pid in descendants(manager.process.pid) if name(pid).startswith("qemu")]


def asleep(manager, code="echo asleep; sleep 600", **params):
    return manager.until_output(bash(manager, code, timeout=0, **params), "asleep")


@pytest.fixture(scope="module")
def shared(binary, tmp_path_factory):
    top = tmp_path_factory.mktemp("vm").resolve()
    folders = {it: top / f"{it}, a=b" for it in ("workspace", "read", "outside")}
    for folder in folders.values():
        folder.mkdir()
        (folder / "first.txt").write_text("from the host")
    listed, other = Server(top, None), Server(top, None)
    with tempfile.TemporaryDirectory(prefix="ck") as home:
        variables = {**WITH_QEMU, "HOME": home, "VIRTUAL_ENV": VENV}
        variables |= {"TOKEN": SECRET, "PASSED": "yes", "UNNAMED": "no"}
        command = [binary, "serve", "--stdio", *FLAGS]
        manager = PrivateManager(command, env=variables, cwd=folders["workspace"])
        try:
            vars(manager).update(folders, listed=listed, other=other, home=Path(home))
            manager.settings = manager.open(
                tools=[{"name": "echo"}, {"name": "hang"}],
                read=[folders["read"]],
                env=["PASSED", "TOKEN"],
                secrets={"TOKEN": [listed.host]},
                interruptGrace=8,
                undoDepth=1,
            )["settings"]
            manager.call("subscribe")
            value(manager, "import os, time")
            yield manager
        finally:
            manager.close()
            for server in (listed, other):
                server.shutdown()
                server.server_close()


@pytest.fixture
def start(serve):
    return lambda *flags, env=WITH_QEMU: serve(*FLAGS, *flags, env=env)


@pytest.fixture
def lying(start, tmp_path):
    """A manager whose QEMU is a script, which runs `lie` when it is asked to run a cell."""

    def start_with(lie):
        script = tmp_path / "bin/qemu-system-x86_64"
        script.parent.mkdir()
        script.write_text(MOCK_MONITOR.replace("LIE", repr(lie)))
        script.chmod(0o755)
        return start(env={"PATH": f"{script.parent}:{os.environ['PATH']}"})

    return start_with


def test_both_kernels_run_in_one_machine_with_the_users_interpreter(shared):
    assert value(shared, "import sys, iniconfig; x = 41; sys.prefix") == repr(VENV)
    assert value(shared, "x + 1, os.getuid()") == repr((42, os.getuid()))
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    theirs = bash(shared, f"cat {boot_id}")["output"]
    assert value(shared, f"open('{boot_id}').read()") == repr(theirs) != repr(boot_id.read_text())
    (session,) = shared.call("session.list", usage=True)["sessions"]
    assert [kernel["pid"] for kernel in session["kernels"]] == monitors(shared) * 2
    assert shared.call("info")["languages"] == ["py", "bash"]


def test_changes_reach_the_real_workspace_only_at_a_sync(shared):
    assert shared.settings["workspaceMode"] == "staged"
    assert value(shared, "read('first.txt')") == "'from the host'"
    value(shared, "os.remove('first.txt'); left_open = open('made.txt', 'wb', 0)")
    value(shared, "left_open.write(b'from the machine')")
    assert [path.name for path in shared.workspace.iterdir()] == ["first.txt"]
    synced = shared.call("workspace.sync", paths=["first.txt", "made.txt"])
    assert (synced["written"], synced["deleted"]) == (["made.txt"], ["first.txt"])
    assert (shared.workspace / "made.txt").read_text() == "from the machine"
    value(shared, "left_open.close()")
    for text in ("one", "another"):
        (shared.workspace / "later.txt").write_text(text)
        assert value(shared, "read('later.txt')") == repr(text)
    assert bash(shared, "echo , edited >>later.txt; cat later.txt")["output"] == "another, edited\n"
    assert (shared.workspace / "later.txt").read_text() == "another"
    shared.call("workspace.discard", paths=["later.txt"])
    assert value(shared, "read('later.txt')") == "'another'"
    shared.call("file.write", path="local://sent", data="aGk=")
    assert value(shared, "read('local://sent')") == "'hi'"


def test_a_cell_reaches_its_grants_and_nothing_else(shared):
    def error(code):
        return shared.py(code)["error"]["message"]

    assert value(shared, f"open('{shared.read}/first.txt').read()") == "'from the host'"
    assert "Read-only" in error(f"open('{shared.read}/first.txt', 'w')")
    assert "Read-only" in error(f"open('{VENV}/planted', 'w')")
    for path in (
        shared.outside,
        shared.home / ".local/state/cellkeep/once-writable",
        "/etc/shadow",
    ):
        assert os.path.exists(path)
        assert "No such file" in error(f"os.stat('{path}')")
    assert value(shared, "os.getenv('PASSED'), os.getenv('UNNAMED')") == "('yes', None)"
    assert "refused" in error(
        f"import socket; socket.create_connection(('127.0.0.1', {shared.other.port}))"
    )


def test_the_monitor_is_confined_and_exports_only_the_grants(shared):
    (monitor,) = monitors(shared)
    process = Path(f"/proc/{monitor}")
    status = (process / "status").read_text()
    assert "NoNewPrivs:\t1" in status and "Seccomp:\t2" in status
    for kind in ("net", "pid", "mnt"):
        assert (process / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    export = f"{process}/root/dev/.copies"
    assert os.access(f"{export}{shared.workspace}", os.W_OK)
    assert os.statvfs(f"{export}{shared.read}").f_flag & os.ST_RDONLY
    for path in (shared.outside, "/etc/shadow", "/proc/1", "/dev/null"):
        assert not os.path.exists(f"{export}{path}")
    # The stand-in shows that this search reaches what the machine holds.
    stand_in = value(shared, "os.environ['TOKEN']").strip("'")
    assert found_in_memory(monitor, [stand_in, SECRET]) == {stand_in}


def found_in_memory(pid, texts):
    found = set()
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, *_ = line.split()
            start, end = (int(it, 16) for it in span.split("-"))
            for at in range(start, end, 1 << 24) if rights.startswith("rw") else []:
                piece = os.pread(memory.fileno(), min(end - at, 1 << 24), at)
                found |= {text for text in texts if text.encode() in piece}
    return found


def test_a_cell_detaches_takes_input_and_yields_one_notice(shared):
    cell = shared.py("print('asking'); input().upper()", timeout=0, stdin=True)
    assert cell["state"] == "detached"
    shared.until_output(cell, "asking")
    assert bash(shared, "echo beside")["output"] == "beside\n"
    shared.call("send", cellId=cell["runId"], text="hello\n")
    assert shared.call("wait", cellId=cell["runId"], timeout=PATIENCE - 10)["value"] == "'HELLO'"
    notices = shared.call("notices")["notices"]
    assert [it["cell"]["runId"] for it in notices].count(cell["runId"]) == 1


@pytest.mark.parametrize(
    ("code", "state", "after"),
    [
        ("print('begun')\nwhile True: pass", "kept", "2"),
        ("while True: os.write(1, b'begun' * 1000 + b'\\n')", "kept", "2"),
        # No bytecode runs between the write and the loop, so no stop can land there.
        ("sum(chain(map(os.write, [1], [b'begun']), range(10**15)))", "rolledBack", "1"),
    ],
    ids=["loop", "flood", "loop-in-c"],
)
def test_a_stop_keeps_the_variables_or_rolls_them_back(shared, code, state, after):
    value(shared, "from itertools import chain; x = 1")
    cell = shared.py(f"x = 2\n{code}", timeout=0, hardLimit=PATIENCE)
    shared.until_output(cell, "begun")
    assert shared.call("stop", cellId=cell["runId"])["kernelState"] == state
    assert value(shared, "x") == after


def test_a_crash_and_a_lack_of_memory_cost_one_cell(shared):
    value(shared, "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(1)")
    value(shared, "x = pool.submit(int, 1).result()")
    cell = shared.py("x = 2; os.abort()")
    assert (cell["cause"], cell["kernelState"]) == ("crash", "rolledBack")
    assert value(shared, "with pool: print(pool.submit(int).result(60))") is None
    assert shared.py("bytearray(600 << 20)")["error"]["name"] == "MemoryError"
    assert value(shared, "x") == "1"


def test_data_displays_and_host_tools_pass_both_ways(shared):
    shared.tools["echo"] = lambda arguments: arguments
    code = (
        "phase('asking'); display({'a': 1}); os.write(1, b'\\xff'); tool.echo({'n': n + 1, 't': t})"
    )
    inputs = {"n": 10**30, "t": "é" * 40_000}
    cell = shared.py(code, inputs=inputs, result="json")
    assert cell["json"] == {**inputs, "n": 10**30 + 1}
    assert (cell["displays"][0]["data"], cell["phase"], cell["output"]) == ({"a": 1}, "asking", "�")
    listed = shared.call("variables", language="py")["variables"]
    assert {"n", "t"} <= {variable["name"] for variable in listed}
    assert bash(shared, "exit 3")["exitCode"] == 3


def test_a_stop_ends_a_call_of_a_host_tool(shared):
    called = threading.Event()
    shared.tools["hang"] = lambda _: called.set() or threading.Event().wait(PATIENCE)
    cell = shared.py("tool.hang({})", timeout=0)
    assert called.wait(PATIENCE)
    assert shared.call("stop", cellId=cell["runId"])["kernelState"] == "kept"


def test_temporary_files_and_databases_work(shared):
    value(shared, "import tempfile; f = tempfile.TemporaryFile(); f.truncate(5)")
    value(shared, "os.mkfifo(tempfile.mkdtemp() + '/fifo')")
    assert value(shared, "size = os.fstat(f.fileno()).st_size; f.close(); size") == "5"
    code = """
import sqlite3
db = sqlite3.connect('rows.db')
db.executescript('pragma journal_mode = wal; create table t(x); insert into t values (7)')
rows = db.execute('select x from t').fetchall()
db.close()
os.remove('rows.db')
rows"""
    assert value(shared, code) == "[(7,)]"


def test_a_listed_host_is_reached_with_its_secret_and_no_other(shared):
    sent = os.urandom(70_000).hex()
    post = f'curl -fsS -H "Authorization: $TOKEN" --data-binary @- {shared.listed.url}/echo'
    cell = bash(shared, f'printf %s "$sent" | {post} >local.json', inputs={"sent": sent})
    assert cell["state"] == "completed", cell
    assert shared.listed.keys == [SECRET]
    shared.call("workspace.sync", paths=["local.json"])
    key, *_, echoed = json.loads((shared.workspace / "local.json").read_text())
    assert (key, echoed) == (bash(shared, 'printf %s "$TOKEN"')["output"], sent)
    refused = bash(shared, f"curl -fsS {shared.other.url}")
    assert f"[cellkeep: {shared.other.host} is not" in refused["output"]
    assert shared.other.asked == []
    shared.until_event(type="network", cellId=refused["cellId"], allowed=False)


def test_what_a_machine_lacks_is_refused_by_name(shared):
    value(shared, "1")
    for call, named in [
        (lambda: shared.js("1"), "JavaScript"),
        (lambda: shared.call("run", language="ts", code="1"), "JavaScript"),
        (lambda: shared.py("1", scratch=True), "scratch"),
        (lambda: shared.call("session.fork", **{"as": "fork"}), "forks"),
        (lambda: shared.call("undo", language="py"), "undo"),
        (lambda: shared.call("session.save", path=str(shared.outside / "save")), "saves"),
        (lambda: shared.open("other", network=True), "network"),
        (lambda: shared.open("other", persist=True), "persist"),
        (lambda: shared.open("other", workspaceMode="direct"), "workspaceMode"),
    ]:
        with pytest.raises(Refusal, match="vm sandbox") as refusal:
            call()
        assert named in str(refusal.value)


def test_a_dead_or_silent_machine_is_lost_and_its_changes_stay(start, workspace):
    manager = start("--interrupt-grace=0")
    cell = asleep(manager, "x=1; echo one >first; echo asleep; sleep 600")
    os.kill(*monitors(manager), signal.SIGKILL)
    ended = manager.call("wait", cellId=cell["runId"], timeout=PATIENCE - 10)
    assert (ended["cause"], ended["kernelState"]) == ("crash", "lost")
    assert "virtual machine" in ended["error"]["message"]

    assert bash(manager, 'echo "x=$x"; cat first; echo two >second')["output"] == "x=\none\n"
    (monitor,) = monitors(manager)
    os.kill(monitor, signal.SIGSTOP)
    ended = bash(manager, "true", hardLimit=1)
    assert (ended["cause"], ended["kernelState"]) == ("hardLimit", "lost")
    assert not is_alive(monitor)
    assert manager.call("session.close")["sync"]["written"] == ["first", "second"]
    assert (workspace / "second").read_text() == "two\n"


def test_packages_install_and_a_killed_manager_leaves_its_changes_but_no_monitor(
    start, cli, workspace, user, index
):
    path = f"{user.variables['PATH']}:{UNPACKED}/usr/bin"
    manager = start("--packages=allow", env=user.variables | {"PATH": path})
    for code in ("true", "uv pip install alpha", "run-alpha >work"):
        output(bash(manager, code))
    asleep(manager)
    started = descendants(manager.process.pid)
    assert len(monitors(manager)) == 1
    manager.process.kill()
    eventually(lambda: not any(map(is_alive, started)), "the machine's end")
    (recovery,) = cli.json("recoveries")["recoveries"]
    cli.run("sync", "--recovery", recovery["folder"])
    assert (workspace / "work").read_text() == "alpha ran\n"


@pytest.mark.parametrize(
    ("lie", "words"),
    [
        ("link.sendall(b'hello')", "bytes that are no message"),
        ("link.sendall(MARK + b'\\xff' * 4)", "a message that is too long"),
        ("send({'Shutdown': {}})", "an unknown message"),
        ("send({'Reply': {'id': asked['id'], 'reply': 7}})", "an unknown reply"),
        ("link.shutdown(socket.SHUT_WR); signal.pause()", "its link"),
    ],
    ids=["noise", "length", "message", "reply", "hang-up"],
)
def test_a_machine_that_talks_nonsense_is_killed(lying, lie, words):
    manager = lying(lie)
    cell = manager.py("1")
    assert (cell["cause"], cell["kernelState"]) == ("crash", "lost")
    assert words in cell["error"]["message"]
    assert monitors(manager) == []


def test_what_a_machine_claims_is_bounded(lying):
    manager = lying(
        """
send({'Report': {'kernel': 99, 'report': {'Output': 'eA=='}}})
send({'Connect': {'kernel': asked['kernel'], 'connection': 0}})
assert hear() == {'Flow': {'connection': 0, 'flow': 'Closed'}}
for call in range(257):
    send({'Call': {'kernel': asked['kernel'], 'call': call, 'name': 'slow', 'arguments': '{}'}})
assert 'under way already' in hear()['Answer']['answer']['Error']
verdict = {'state': 'rolledBack', 'note': 'one\\ntwo' * 100_000}
ending = {'Completed': {'value': 'v' * 1_000_000}}
send({'Reply': {'id': asked['id'], 'reply': {'ending': ending, 'verdict': verdict}}})"""
    )
    manager.open(tools=[{"name": "slow"}])
    cell = manager.py("1")
    assert (cell["state"], cell["output"]) == ("completed", "")
    assert cell["interruptNote"].startswith("one two")
    assert len(json.dumps({**cell, "toolCalls": None})) < 100_000


@pytest.mark.parametrize("how", ["stop", "session.close"])
def test_a_boot_can_be_abandoned(start, how):
    manager = start()
    cell = manager.py("1", timeout=0)
    (monitor,) = eventually(lambda: monitors(manager), "the monitor")
    os.kill(monitor, signal.SIGSTOP)
    manager.call(how, **{"cellId": cell["runId"]} if how == "stop" else {})
    eventually(lambda: not is_alive(monitor), "the monitor's end")


def test_a_missing_part_is_named_and_nothing_runs(start, cli, tmp_path, workspace):
    (tmp_path / "plain").write_bytes(bytes(4096))
    (tmp_path / "boot").mkdir()
    header = bytes(0x202) + b"HdrS" + bytes(8) + b"\x10\0" + b"0.0-none" + bytes(200)
    (tmp_path / "boot/bare").write_bytes(header)
    (tmp_path / "boot/partial").write_bytes(header.replace(b"none", b"some"))
    (tmp_path / "lib/modules/0.0-some").mkdir(parents=True)
    shutil.copy("/bin/true", workspace / "qemu-system-x86_64")
    for path, image, check, words in [
        (tmp_path, None, "QEMU", "qemu-system-x86_64 is not on PATH"),
        (workspace, None, "QEMU", "cells can write"),
        (None, "plain", "machine's Linux", "is no bzImage"),
        (None, "boot/bare", "machine's Linux", "has no modules in /lib/modules/0.0-none"),
        (None, "boot/partial", "machine's Linux", "lacks the module"),
    ]:
        env = {"PATH": path} if path else WITH_QEMU
        manager = start(env=env)
        manager.open(**{"vmKernel": tmp_path / image} if image else {})
        with pytest.raises(Refusal, match=words):
            manager.py("open('ran', 'w')")
        flags = [*FLAGS[:3], f"--vm-kernel={tmp_path / image}"] if image else FLAGS
        checks = cli.json("doctor", *flags, env=env, exits=1)["checks"]
        (failed,) = [it for it in checks if it["result"] == "failed"]
        assert failed["name"] == check and words in failed["detail"]
        assert manager.call("workspace.changes")["changes"] == []


def test_emulation_must_be_asked_for(serve):
    # Whether or not this host has KVM, this manager does not.
    hide = '[ ! -e /dev/kvm ] || mount --bind -o nodev /dev/kvm /dev/kvm && exec "$@"'
    flags = [flag for flag in FLAGS if flag != "--vm-emulation"]
    manager = serve(*flags, env=WITH_QEMU, prefix=["unshare", "-rm", "sh", "-c", hide, "sh"])
    with pytest.raises(Refusal, match=r"KVM cannot be used.*`vmEmulation`"):
        manager.py("1")


def test_a_monitor_that_cannot_start_is_quoted(start):
    manager = start()
    manager.open(memoryMb=1 << 30)
    with pytest.raises(Refusal, match=r"its monitor exited with status 1: .*qemu"):
        manager.py("1")


def test_it_ranks_above_strict_and_auto_does_not_pick_it(serve):
    assert serve(env=WITH_QEMU).open(vmEmulation=True)["settings"]["sandbox"] == "strict"
    demanding = serve("--sandbox-min=vm")
    assert demanding.open()["settings"]["sandbox"] == "vm"
    with pytest.raises(Refusal, match="sandboxMin is vm"):
        demanding.open("other", sandbox="strict")
