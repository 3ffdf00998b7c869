"""`ps`, `peek`, `wait`, `stop`, `attach`, `send`, `status` and `notices`."""

import json
import signal
import subprocess

import pytest
from support.client import PATIENCE, eventually
from support.daemon import ASLEEP, finish, frozen


def run_ids(result):
    return {cell["runId"] for cell in result["cells"]}


def test_with_no_daemon_there_is_nothing_and_none_is_started(cli):
    assert cli.json("ps") == cli.json("ps", "--all") == cli.json("stop", "--all") == {"cells": []}
    assert cli.json("notices") == cli.json("notices", "--wait", 0.1) == {"notices": []}
    idle = {"source": "cellkeep", "activeCount": 0, "pendingNotices": 0, "items": []}
    assert cli.json("status") == idle
    for command in ("peek", "wait", "stop", "attach"):
        assert 'No cell "c9"' in cli.run(command, "c9", exits=1).stderr
    assert not cli.state_dir.exists()


def test_ps_shows_what_a_runaway_costs_and_stop_keeps_the_variables(cli):
    done = cli.eval("held = b'x' * (100 << 20)")["runId"]
    run_id = cli.detach(
        "def spin():\n while True: pass\nspin()", "--summary", "spin", "--hard-limit", 80
    )

    def spinning():
        (cell,) = cli.json("ps")["cells"]
        return cell.get("usage", {}).get("cpuMs", 0) > 400 and cell

    assert eventually(spinning, "some CPU time")["usage"]["memoryBytes"] > 100 << 20
    heading, row = (line.split() for line in cli.run("ps").stdout.splitlines())
    shown = dict(zip(heading, row, strict=True))
    assert {"RUN": run_id, "STATE": "detached", "SUMMARY": "spin"}.items() <= shown.items()
    assert float(shown["MEMORY"].removesuffix("M")) > 100
    assert run_ids(cli.json("ps", "--all")) == {run_id, done}
    eventually(lambda: "in spin" in cli.run("peek", "--stack", run_id).stdout, "the stack")
    assert "state: kept" in cli.run("stop", run_id).stdout
    assert cli.eval("len(held) >> 20")["value"] == "100"


def test_commands_cover_every_session_unless_one_is_given(cli):
    one, other = (cli.asleep("-s", name, "--cell-id", "job") for name in ("one", "other"))
    assert run_ids(cli.json("ps")) == {one, other}
    assert run_ids(cli.json("ps", "-s", "one")) == {one}
    assert [cli.json("status", *scope)["activeCount"] for scope in ([], ["-s", "one"])] == [2, 1]
    assert cli.json("peek", "-s", "other", "job")["runId"] == other
    assert run_ids(cli.json("stop", "--all", "-s", "one")) == {one}
    assert cli.json("notices", "-s", "other") == {"notices": []}
    assert run_ids(cli.json("stop", other, "unknown", exits=1)) == {other}
    assert len(cli.json("notices")["notices"]) == 2


def test_stop_all_lets_no_queued_cell_run(cli, manager, workspace):
    first = manager.start("run", language="js", code=ASLEEP["js"], timeout=PATIENCE)
    code = "await write('ran', '')"
    queued = [manager.start("run", language="js", code=code) for _ in range(63)]
    others = [manager.js(ASLEEP["js"], session=f"s{n}", timeout=0) for n in range(5)]
    assert cli.run("ps").stdout.count("queued") == len(queued)
    assert len(cli.json("stop", "--all")["cells"]) == 1 + len(queued) + len(others)
    assert {run.result(PATIENCE)["state"] for run in [first, *queued]} == {"cancelled"}
    assert not (workspace / "ran").exists()


def test_wait_exits_as_the_cell_ended(cli):
    assert cli.run("wait", cli.detach("print('out'); 42")).stdout == "out\n42\n"
    assert "KeyError" in cli.run("wait", cli.detach("{}[1]"), exits=1).stderr
    run_id = cli.asleep()
    assert cli.json("wait", "--timeout", 0.05, run_id, exits=3)["state"] == "detached"
    assert "0 or more" in cli.run("wait", "--timeout", -1, run_id, exits=2).stderr
    waiter = cli.start("wait", run_id)
    cli.run("stop", run_id, "--reason", "no longer needed")
    assert "no longer needed" in finish(waiter, exits=1).stderr


def test_attach_replays_then_follows_and_ctrl_c_leaves_the_cell_running(cli):
    run_id = cli.detach("print('early')\nprint(input())\nprint(input())\n7", "--stdin")
    cli.until_output(run_id, "early")
    leaver, stayer = cli.start("attach", run_id), cli.start("attach", run_id)
    assert leaver.stdout.readline() == stayer.stdout.readline() == "early\n"
    cli.run("send", run_id, "live")
    assert leaver.stdout.readline() == stayer.stdout.readline() == "live\n"
    leaver.send_signal(signal.SIGINT)
    assert "not stopped" in finish(leaver, exits=130).stderr
    assert cli.json("peek", run_id)["state"] == "detached"
    cli.run("send", run_id, "last")
    assert finish(stayer).stdout == "last\n7\n"


def test_attach_misses_and_repeats_nothing_of_a_flood_however_slow_its_reader(cli):
    flood = "print('go'); input()\nfor n in range(3000): print(f'{n} é' * 300)"
    expected = "go\n" + "".join(f"{n} é" * 300 + "\n" for n in range(3000))
    run_id = cli.detach(flood, "--stdin")
    stalled = cli.start("attach", run_id)
    assert stalled.stdout.readline() == "go\n"
    eager = cli.start("attach", "--json", run_id)
    cli.run("send", run_id, "")
    *pieces, end = map(json.loads, finish(eager).stdout.splitlines())
    assert "".join(piece["text"] for piece in pieces) == expected
    assert (end["type"], end["cell"]["state"]) == ("cell_end", "completed")
    assert "go\n" + finish(stalled).stdout == expected
    assert cli.run("attach", run_id).stdout == expected


def test_send_feeds_text_a_pipe_and_the_end_of_input(cli):
    run_id = cli.detach("import sys; sys.stdin.read()", "--stdin")
    cli.run("send", run_id, "a")
    cli.run("send", run_id, "-n", "b")
    cli.run("send", run_id, "-", input="c\nd")
    assert cli.json("send", run_id, "--eof") == {}
    assert cli.json("wait", run_id)["value"] == repr("a\nbc\nd")
    assert "has ended" in cli.run("send", run_id, "late", exits=1).stderr


def test_a_notice_stays_until_it_is_acknowledged(cli):
    poller = cli.start("notices", "--wait")
    first = cli.detach("'one'")
    assert f"Notice 1, session {cli.workspace}\nCell {first}" in finish(poller).stdout
    for code in ("2", "3"):
        cli.run("wait", cli.detach(code))

    def seqs(*flags):
        return [notice["seq"] for notice in cli.json("notices", *flags)["notices"]]

    assert (seqs(), seqs("--after", 1), seqs("--limit", 1, "--ack")) == ([1, 2, 3], [2, 3], [1])
    with open("/dev/full", "w") as full:
        assert "Cannot write" in cli.run("notices", "--ack", stdout=full, exits=1).stderr
    cli.run("ack", 3)
    assert seqs() == [2]


def test_operators_reach_the_cells_of_a_private_manager(cli, serve):
    one, other = serve(), serve()
    one.py("x = 42")
    cells = [manager.py(ASLEEP["py"], cellId="c1", timeout=0) for manager in (one, other)]
    one.until_output(cells[0], "asleep")
    places = {cell["runId"]: cell["managerPid"] for cell in cli.json("ps")["cells"]}
    assert places == {cells[0]["runId"]: one.process.pid, cells[1]["runId"]: other.process.pid}
    assert "Several managers" in cli.run("stop", "c1", exits=2).stderr
    assert "asleep" in cli.run("peek", cells[0]["runId"]).stdout
    assert cli.json("stop", cells[0]["runId"])["kernelState"] == "kept"
    assert cli.json("notices", "--ack") == {"notices": []}
    assert one.call("notices")["notices"][0]["cell"]["cause"] == "stop"
    assert one.py("x")["value"] == "42"
    assert cli.daemon_pid() is None


@pytest.mark.parametrize("command", ["mcp", "run"])
def test_operators_stop_the_cells_of_mcp_and_run(cli, workspace, command):
    if command == "run":
        (workspace / "job.py").write_text(ASLEEP["py"])
        owner = cli.start("run", "--timeout", 80, "job.py")
    else:
        owner = cli.start("mcp", stdin=subprocess.PIPE)
        client = {"name": "test", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        call = {"name": "eval", "arguments": {"language": "py", "code": ASLEEP["py"]}}
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ]:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=owner.stdin, flush=True)
    (cell,) = eventually(lambda: cli.json("ps")["cells"], "the cell")
    assert cell["managerPid"] == owner.pid
    cli.until_output(cell["runId"], "asleep")
    assert cli.json("stop", cell["runId"])["cause"] == "stop"
    finish(owner, exits=1 if command == "run" else 0)
    assert list((cli.state_dir / "managers").iterdir()) == []


def test_the_socket_of_a_private_manager_goes_however_it_ends(cli, serve):
    closed, killed = serve(), serve()
    closed.call("status"), killed.call("status")
    doors = cli.state_dir / "managers"
    assert [door.stat().st_mode & 0o777 for door in doors.iterdir()] == [0o600, 0o600]
    closed.close()
    killed.process.kill()
    killed.process.wait()
    assert len(list(doors.iterdir())) == 1
    assert cli.json("ps") == {"cells": []}
    assert list(doors.iterdir()) == []


def test_a_frozen_manager_is_named_and_holds_up_no_other(cli, serve):
    stuck, healthy = serve(), serve()
    hidden = stuck.js(ASLEEP["js"], timeout=0)["runId"]
    first, second = (healthy.js(ASLEEP["js"], session=name, timeout=0)["runId"] for name in "ab")
    with frozen(stuck.process.pid):
        listing = cli.json("ps", exits=1)
        assert run_ids(listing) == {first, second}
        assert f"process id {stuck.process.pid} does not answer" in listing["unreachable"][0]
        assert cli.json("stop", first)["state"] == "cancelled"
        assert run_ids(cli.json("stop", "--all", exits=1)) == {second}
    assert run_ids(cli.json("ps")) == {hidden}
