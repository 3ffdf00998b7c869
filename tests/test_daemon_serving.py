"""The daemon's socket, its start and its end."""

import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.client import PATIENCE, eventually
from support.daemon import finish, frozen
from support.processes import cpu_ticks, descendants, descriptor_count, is_alive


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("existing", [False, True])
def test_the_socket_and_its_folder_are_private_whatever_the_umask(cli, existing):
    if existing:
        cli.state_dir.mkdir()
        cli.state_dir.chmod(0o777)
    cli.run("serve", "--background", umask=0)
    assert (mode(cli.state_dir), mode(cli.socket), mode(cli.store)) == (0o700, 0o600, 0o600)
    assert mode(cli.state_dir / "cellkeep.log") == 0o600


def test_a_folder_that_holds_other_things_keeps_its_mode(cli):
    cli.state_dir.mkdir()
    (cli.state_dir / "letter.txt").touch()
    cli.state_dir.chmod(0o777)
    assert "other users can write to it" in cli.run("serve", exits=1).stderr
    assert mode(cli.state_dir) == 0o777
    cli.state_dir.chmod(0o755)
    assert "give it mode 700" in cli.serve().stderr.readline()
    assert mode(cli.state_dir) == 0o755


ASK_AS = """
import os, socket, sys
os.setuid(int(sys.argv[2]))
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
try:
    connection.sendall(b'{"id": 1, "method": "status"}\\n')
    print(connection.recv(1000).decode())
except ConnectionError:
    pass
"""


@pytest.mark.root
def test_another_user_is_refused_even_when_the_modes_let_them_in(cli):
    daemon = cli.serve()
    for path in (cli.state_dir.parent, cli.state_dir, cli.socket):
        path.chmod(0o777)

    def answer_to(user):
        command = [sys.executable, "-c", ASK_AS, cli.socket, str(user)]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    assert "activeCount" in answer_to(0)
    assert answer_to(65534).strip() == ""
    assert "belongs to user 65534" in daemon.stderr.readline()


@pytest.mark.parametrize("after_a_kill", [False, True])
def test_racing_starts_give_one_daemon(cli, after_a_kill):
    if after_a_kill:
        cli.run("serve", "--background")
        cli.kill_daemon()
        assert cli.socket.is_socket()
    count = "globalThis.n = (globalThis.n ?? 0) + 1"
    evals = [cli.start("eval", "-l", "js", "--timeout", 80, count) for _ in range(6)]
    starts = [cli.start("serve", "--background", "--json") for _ in range(6)]
    assert sorted(int(finish(process).stdout) for process in evals) == [1, 2, 3, 4, 5, 6]
    assert {json.loads(finish(process).stdout)["pid"] for process in starts} == {cli.daemon_pid()}
    assert (cli.state_dir / "cellkeep.log").read_text().count("listens on") == 1 + after_a_kill


def test_a_live_socket_is_never_replaced(cli):
    daemon = cli.serve()
    inode = cli.socket.stat().st_ino
    assert "already listens" in cli.run("serve", exits=1).stderr
    with frozen(daemon.pid):
        (cli.state_dir / "cellkeep.db.lock").unlink()
        assert "already listens" in cli.run("serve", exits=1).stderr
    assert (cli.socket.stat().st_ino, cli.daemon_pid()) == (inode, daemon.pid)


def test_a_file_in_the_place_of_the_socket_is_kept(cli):
    cli.state_dir.mkdir()
    cli.socket.write_text("mine")
    assert "is not a socket" in cli.run("eval", "1", exits=1).stderr
    assert cli.socket.read_text() == "mine"


def test_a_state_folder_may_be_too_long_for_a_socket_address(cli, serve):
    cli.use(cli.state_dir / ("deep " * 30) / ("é" * 60))
    private = serve("--state-dir", cli.state_dir).js(
        "await new Promise(r => setTimeout(r, 6e5))", timeout=0
    )
    run_ids = {cli.asleep(), private["runId"]}
    assert cli.socket.is_socket()
    assert {cell["runId"] for cell in cli.json("stop", "--all")["cells"]} == run_ids
    cli.run("shutdown")
    assert not cli.socket.exists()


@pytest.mark.parametrize("ending", ["shutdown", signal.SIGTERM, signal.SIGINT])
def test_a_clean_end_stops_the_cells_and_keeps_their_notices(cli, ending):
    daemon = cli.serve()
    run_id = cli.asleep()
    kernels = descendants(daemon.pid)
    poll = cli.connect().start("notices", all=True, wait=PATIENCE)
    waiter = cli.start("wait", "--json", run_id)
    cli.run("status")
    if ending == "shutdown":
        assert cli.json("shutdown") == {"wasRunning": True}
        assert not is_alive(daemon.pid)
    else:
        daemon.send_signal(ending)
    assert "has shut down" in finish(daemon).stderr
    assert not cli.socket.exists()
    assert kernels
    eventually(lambda: not any(map(is_alive, kernels)), "the kernels' end")
    (notice,) = cli.json("notices")["notices"]
    assert (notice["cell"]["state"], notice["cell"]["cause"]) == ("cancelled", "shutdown")
    assert poll.result(PATIENCE)["notices"] == [notice]
    assert json.loads(finish(waiter, exits=1).stdout) == notice["cell"]
    assert cli.json("shutdown") == {"wasRunning": False}


def test_a_second_signal_ends_a_slow_shutdown_at_once(cli):
    daemon = cli.serve()
    run_id = cli.asleep()
    with cli.locked_store():
        daemon.terminate()
        eventually(lambda: not cli.socket.exists(), "the shutdown's start")
        daemon.terminate()
        finish(daemon, exits=143)
    assert [notice["cell"]["runId"] for notice in cli.json("notices")["notices"]] == [run_id]


def test_a_hangup_does_not_end_the_daemon(cli):
    daemon = cli.serve()
    daemon.send_signal(signal.SIGHUP)
    assert cli.connect().call("info")["pid"] == daemon.pid


def test_a_background_daemon_keeps_nothing_of_its_starter(cli):
    reading, writing = os.pipe()
    cli.eval("1", "-l", "js", "--network", env={"CELLKEEP_MEMORY_MB": 77}, pass_fds=[writing])
    os.close(writing)
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    os.close(reading)
    pid = cli.daemon_pid()
    assert (os.getsid(pid), Path(f"/proc/{pid}/cwd").resolve()) == (pid, Path("/"))
    settings = cli.connect().open("another")["settings"]
    assert (settings["network"], settings.get("memoryMb"), settings["timeout"]) == (False, None, 30)


def test_background_passes_its_settings_on(cli, workspace):
    (workspace / "data").mkdir()
    started = cli.json("serve", "--background", "--read", "data", "--hard-limit-max", 50)
    assert (started["socket"], started["hardLimitMax"]) == (str(cli.socket), 50)
    assert cli.connect().open()["settings"]["read"] == [str(workspace / "data")]


def test_a_daemon_that_cannot_start_says_why_to_its_starter(cli):
    done = cli.run("serve", "--background", "--parallel-width", 0, exits=2)
    assert done.stderr == "cellkeep: parallelWidth is 0; give a number from 1 to 256.\n"


def test_the_daemon_looks_after_its_socket_and_its_log(cli):
    pid = cli.json("serve", "--background")["pid"]
    log = cli.state_dir / "cellkeep.log"
    with log.open("a") as file:
        file.write("x" * 2**21)
    cli.socket.unlink()
    assert eventually(cli.daemon_pid, "a new socket") == pid
    eventually(lambda: log.with_suffix(".log.1").exists() and log.exists(), "a new log")
    assert log.stat().st_size < 1000
    with frozen(pid):
        shutil.rmtree(cli.state_dir)
    eventually(lambda: not is_alive(pid), "the end of a daemon with no state folder")


def test_a_thousand_idle_long_polls_cost_no_cpu_and_all_wake(cli, many_descriptors):
    daemon = cli.serve()
    client = cli.connect()
    client.call("status")
    at_rest = descriptor_count(daemon.pid)
    poll = {"id": 1, "method": "notices", "params": {"wait": 600}}
    lines = f'{json.dumps(poll)}\n{{"id": 2, "method": "status"}}\n'
    with contextlib.ExitStack() as stack:
        pollers = []
        for _ in range(1000):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(cli.socket))
            connection.settimeout(PATIENCE)
            connection.sendall(lines.encode())
            pollers.append(stack.enter_context(connection.makefile("rb")))
        assert {json.loads(poller.readline())["id"] for poller in pollers} == {2}
        before = cpu_ticks(daemon.pid)
        time.sleep(3)
        ticks = cpu_ticks(daemon.pid) - before
        print(f"clock ticks in 3 s: {ticks}")
        assert ticks <= 2
        run_id = client.js("1", timeout=0)["runId"]
        woken = [json.loads(poller.readline())["result"]["notices"] for poller in pollers]
        assert [notice["cellId"] for (notice,) in woken] == [run_id] * 1000
    client.call("session.close")
    eventually(lambda: descriptor_count(daemon.pid) < at_rest + 20, "the connections' end")


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_daemon_out_of_descriptors_recovers(cli):
    daemon = cli.serve()
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (40, 40))
    clients = [cli.connect() for _ in range(40)]
    assert "cannot accept" in daemon.stderr.readline()
    for client in clients[:-1]:
        client.disconnect()
    assert clients[-1].call("status")["activeCount"] == 0
