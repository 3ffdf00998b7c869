"""Sessions in view: their cost, their leftovers, `ack`, the log, `events` and draining."""

import json
import os
import resource
import signal

import cellkeep
import pytest
from support.client import PATIENCE, Refusal, eventually
from support.daemon import ASLEEP, finish, frozen
from support.processes import descendants, is_alive, name
from support.ray_driver import play
from support.session_scenes import use_every_part
from test_operator_terminal import CONTROLS, SEQUENCES, Screen

# One child stays with the kernel, and one leaves both its parent and its group.
LEAVES_TWO = """
import subprocess
x = 42
child = subprocess.Popen(["sleep", "120"])
subprocess.run("sleep 120 &", shell=True, start_new_session=True)
"""
CRASH = "import os; os._exit(3)"


def sleepers(pid):
    return [each for each in descendants(pid) if name(each) == "sleep" and is_alive(each)]


def refusal(call, *args, **params):
    with pytest.raises(Refusal) as raised:
        call(*args, **params)
    return raised.value


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_leftovers_show_and_a_sweep_keeps_variables_and_checkpoint(cli, sandbox):
    cli.eval(LEAVES_TWO, "-s", "a", "--sandbox", sandbox)
    daemon = cli.daemon_pid()
    eventually(lambda: len(sleepers(daemon)) == 2)
    (session,) = cli.json("sessions")["sessions"]
    assert (session["liveCells"], session["usage"]["processes"]) == (0, 3)
    assert session["usage"]["memoryBytes"] > 0 and session["idleMs"] >= 0
    (kernel,) = session["kernels"]
    assert kernel["language"] == "py" and len(sleepers(kernel["pid"])) == 1

    assert cli.json("sweep", "-s", "a") == {"killed": 2}
    assert sleepers(daemon) == []
    assert cli.json("sessions")["sessions"][0]["usage"]["processes"] == 1
    assert cli.eval(CRASH, "-s", "a", "--sandbox", sandbox, exits=1)["kernelState"] == "rolledBack"
    assert cli.eval("x", "-s", "a", "--sandbox", sandbox)["value"] == "42"


def test_a_sweep_right_after_a_cell_never_takes_the_new_checkpoint(manager):
    for number in range(40):
        manager.py(f"x = {number}")
        assert manager.call("session.sweep") == {"killed": 0}
    assert manager.py(CRASH)["kernelState"] == "rolledBack"
    assert manager.py("x")["value"] == "39"


def test_a_sweep_is_refused_beside_a_live_cell_and_without_a_session(manager):
    assert refusal(manager.call, "session.sweep").kind == "unknownSession"
    manager.open()
    assert manager.call("session.sweep") == {"killed": 0}
    manager.until_output(manager.py(LEAVES_TWO + ASLEEP["py"], timeout=0), "asleep")
    assert refusal(manager.call, "session.sweep").kind == "busy"
    assert manager.call("session.list", usage=True)["sessions"][0]["idleMs"] == 0
    assert "usage" not in manager.call("session.list")["sessions"][0]
    eventually(lambda: len(sleepers(manager.process.pid)) == 2)


def test_sessions_covers_private_managers_and_names_one_that_hangs(cli, serve):
    assert cli.json("sessions") == {"sessions": []}
    private = serve()
    private.js("1", session=SEQUENCES)
    (session,) = cli.json("sessions")["sessions"]
    assert (session["session"], session["managerPid"]) == (SEQUENCES, private.process.pid)
    assert (session["kernels"], session["usage"]["processes"]) == ([{"language": "js"}], 0)
    shown = cli.run("sessions").stdout
    assert "retitled" in shown and not CONTROLS.search(shown)
    assert cli.json("sessions", "-s", "other") == {"sessions": []}
    assert "No session" in cli.run("sweep", "-s", "other", exits=1).stderr
    with frozen(private.process.pid):
        assert "does not answer" in cli.run("sessions", exits=1).stderr


def test_top_shows_the_load_of_a_child_that_outlived_its_cell(cli):
    spin = "ulimit -t 60; while :; do :; done"
    cli.eval(f"import subprocess; p = subprocess.Popen({spin!r}, shell=True)", "-s", "spinner")
    screen = Screen(cli)
    try:
        screen.open()
        assert "sessions: 1" in screen.until(r"^[1-9]\d*% +\S+ +2 +0 .* daemon +spinner$")
    finally:
        screen.tmux("kill-server")


def test_wait_and_stop_acknowledge_only_when_asked_and_settled(client):
    session = client.session()
    first = session.run("1", timeout=0)
    assert session.wait(first.run_id).notice_seq == 1
    asleep = session.run(ASLEEP["py"], timeout=0)
    assert not session.wait(asleep.run_id, timeout=0, ack=True).settled
    assert session.stop(asleep.run_id, ack=True).notice_seq == 2
    assert [notice.seq for notice in session.notices(timeout=0, ack=False)] == [1]
    assert session.wait(first.run_id, ack=True).value == "1"
    assert session.status().pending_notices == 0


def test_the_limit_that_a_loop_of_waits_meets_names_ack(manager):
    for _ in range(1000):
        run_id = manager.js("1", timeout=0)["runId"]
        manager.call("wait", cellId=run_id)
    error = refusal(manager.js, "1")
    assert error.kind == "limit" and "ack on wait and stop" in str(error)
    manager.call("wait", cellId=run_id, ack=True)
    assert manager.js("2")["value"] == "2"


@pytest.mark.parametrize("level", [None, "info"])
def test_the_log_has_one_line_for_a_cells_end(cli, level):
    daemon = cli.serve(env={"CELLKEEP_LOG": level})
    client, session = cli.connect(), SEQUENCES + "\nforged"
    plain = client.py("print('secret')", session=session)
    crashed = client.py(CRASH, session=session)
    limited = client.py(ASLEEP["py"], session=session, hardLimit=0.2)
    cli.run("shutdown")
    log = finish(daemon).stderr

    def lines(cell):
        return [line for line in log.splitlines() if f"run={cell['runId']} " in line]

    assert len(lines(plain)) == (level == "info")
    (line,) = lines(crashed)
    assert "WARN" in line and "cause=crash kernelState=rolledBack" in line
    (line,) = lines(limited)
    assert "cause=hardLimit" in line
    assert "secret" not in log and "\nforged" not in log and not CONTROLS.search(log)


def test_a_log_that_nobody_reads_holds_up_neither_cells_nor_the_end(cli):
    daemon = cli.serve(env={"CELLKEEP_LOG": "info"})
    client = cli.connect()
    assert {client.js("1", session="s" * 250)["state"] for _ in range(400)} == {"completed"}
    cli.run("shutdown")
    assert daemon.wait(PATIENCE) == 0


def test_events_follows_a_daemon_that_starts_later(cli):
    text, data = cli.start("events"), cli.start("events", "--json", "-s", SEQUENCES)
    cli.serve()
    assert json.loads(data.stdout.readline())["type"] == "wake_source_state"
    client = cli.connect()
    os.set_blocking(text.stdout.fileno(), False)
    eventually(lambda: client.js("1") and text.stdout.buffer.read())
    os.set_blocking(text.stdout.fileno(), True)

    run_id = client.js("console.log('hi'); throw 1", session=SEQUENCES, timeout=0)["runId"]
    own = (line for line in text.stdout if run_id in line)
    lines = [next(own) for _ in range(3)]
    assert [line.split()[1] for line in lines] == ["start", "detach", "end"]
    assert "state=failed" in lines[2] and not CONTROLS.search("".join(lines))
    events = (json.loads(line) for line in data.stdout)
    assert next(it for it in events if it["type"] == "cell_start")["runId"] == run_id
    assert next(it for it in events if it["type"] == "output")["text"] == "hi\n"
    text.send_signal(signal.SIGINT)
    assert text.wait(PATIENCE) == 130


@pytest.mark.parametrize("ending", ["waits", "leaves", "cuts short"])
def test_a_drain_refuses_new_cells_and_lets_live_ones_end(cli, ending):
    daemon = cli.serve()
    client = cli.connect()
    run_id = client.py("input()", stdin=True, timeout=0)["runId"]
    drain = cli.start("shutdown", "--drain")
    eventually(lambda: client.start("run", language="js", code="1").exception(PATIENCE))
    assert "draining" in str(refusal(client.js, "1"))
    assert refusal(client.open, "new").kind == "unavailable"
    assert drain.poll() is None
    if ending == "leaves":
        drain.kill()
        drain.wait()
    if ending == "cuts short":
        cli.run("shutdown")
    else:
        client.start("send", cellId=run_id, text="last\n")
    finish(daemon)
    finish(drain, exits=-signal.SIGKILL if ending == "leaves" else 0)
    (notice,) = cli.json("notices")["notices"]
    assert notice["cell"].get("value") == (None if ending == "cuts short" else "'last'")


def test_shutdown_answers_with_the_loss_of_a_notice(cli):
    # With Python's own SIGXFSZ disposition, a limit on file size acts as a full disk.
    daemon = cli.serve(restore_signals=False)
    client = cli.connect()
    client.until_output(client.js(ASLEEP["js"], timeout=0), "asleep")
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (0, 0))
    assert "could not be stored" in str(refusal(client.call, "shutdown"))
    finish(daemon, exits=1)


def test_the_python_client_measures_sweeps_acknowledges_and_drains(client):
    use_every_part(client)


def test_so_does_a_ray_cluster(ray_environment):
    play("one_node", ray_environment)


@pytest.mark.parametrize("daemon", [False, True])
def test_values_for_env_are_refused(as_installed, daemon):
    with pytest.raises(cellkeep.InvalidError, match=r'env=\["NAME"\]'):
        cellkeep.Manager(daemon=daemon, env={"A": "1"})
