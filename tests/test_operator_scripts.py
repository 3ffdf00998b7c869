"""What scripts and services rely on: whole output, run ids, JSON errors and notice handlers."""

import json
import os
import pty
import shlex
from pathlib import Path

import pytest
from support.client import eventually
from support.daemon import ASLEEP, finish

UNIT = Path(__file__).parent.parent / "examples/cellkeep.service"
BIG = "import json; print(json.dumps(list(range(400_000))))"


def after_gate(before, after):
    """A cell that pauses until the test makes the file `gate`."""
    pause = "while not os.path.exists('gate'): time.sleep(0.01)"
    return f"import os, time\n{before}\n{pause}\n{after}"


def pending(cli):
    return [notice["seq"] for notice in cli.json("notices")["notices"]]


@pytest.mark.parametrize("typo", ["timeuot = 5", "timeout = 'soon'", "timeout 5", "[mcp.x"])
def test_a_typo_in_the_config_keeps_no_cell_from_being_stopped(cli, tmp_path, typo):
    run_id = cli.asleep()
    (file := tmp_path / "config.toml").write_text(f"state_dir = '{cli.state_dir}'\n{typo}\n")
    env = {"CELLKEEP_STATE_DIR": None, "XDG_STATE_HOME": tmp_path / "other"}
    for words in (["ps"], ["status"], ["stop", "--all"], ["notices"]):
        done = cli.run(*words, "--config", file, env=env)
        assert run_id in done.stdout
        assert "warning" in done.stderr
        assert str(file) in done.stderr
    cli.run("eval", "--config", file, "1", exits=2)
    assert "CELLKEEP_TIMEOUT" in cli.run("ps", env={"CELLKEEP_TIMEOUT": "soon"}).stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--sandbox", "off", "--sandbox-min", "basic"],
        ["--sandbox-min", "basic"],
        ["--sandbox", "off", "--cell-id", "x" * 300],
    ],
    ids=["asked", "the-daemons-default", "refused-run"],
)
def test_a_refused_eval_leaves_no_session_open(cli, flags):
    cli.serve("--sandbox", "off")
    refused = cli.start("eval", *flags, "1")
    assert refused.wait(60) in (1, 2)
    assert cli.connect().call("session.list") == {"sessions": []}


def test_a_refused_eval_leaves_an_open_session_alone(cli):
    cli.eval("x = 7")
    cli.run("eval", "--sandbox", "off", "1", exits=2)
    assert cli.eval("x")["value"] == "7"


def test_auto_start_can_be_forbidden_by_the_caller(cli, tmp_path):
    (file := tmp_path / "config.toml").write_text("auto_start = false")
    assert "auto_start is false" in cli.run("eval", "--config", file, "1", exits=1).stderr
    cli.run("eval", "1", env={"CELLKEEP_AUTO_START": "no"}, exits=1)
    cli.run("eval", "1", env={"CELLKEEP_AUTO_START": "maybe"}, exits=2)
    assert cli.daemon_pid() is None
    cli.run("serve", "--background", "--config", file)
    assert cli.eval("1", "--config", file)["value"] == "1"


def test_the_sample_unit_keeps_eval_from_replacing_its_daemon(cli):
    lines = [line for line in UNIT.read_text().splitlines() if not line.startswith("#")]
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    start, check, stop = (
        shlex.split(unit[key])[1:] for key in ("ExecStart", "ExecStartPost", "ExecStop")
    )
    service = cli.start(*start, env=dict([unit["Environment"].split("=")]))
    cli.run(*check)
    assert cli.json("health") == {"ok": True, "activeCount": 0, "pendingNotices": 0}
    assert cli.eval("1")["value"] == "1"
    cli.run(*stop)
    finish(service)
    assert "not running" in cli.run("health", exits=1).stderr
    assert "auto_start" in cli.run("eval", "1", exits=1).stderr
    assert cli.daemon_pid() is None
    cli.run("serve", "--background")
    cli.run("shutdown")
    assert cli.eval("2")["value"] == "2"


def test_a_pipe_gets_all_of_the_output(cli):
    for words in (["eval", BIG], ["wait", cli.detach(BIG, "-s", "other")]):
        done = cli.run(*words)
        assert (json.loads(done.stdout), done.stderr) == (list(range(400_000)), "")
    clipped = cli.run("eval", "-s", "short", "--head-bytes", 10, "--tail-bytes", 10, BIG)
    assert "bytes omitted" in clipped.stdout


def test_output_that_was_not_kept_fails_the_command(cli):
    run_id = cli.detach(BIG, "--spill-mb", 1)
    done = cli.run("wait", run_id, exits=1)
    assert "bytes omitted" in done.stdout
    assert "was not kept" in done.stderr


def test_eval_streams_and_a_pipe_gets_only_the_last_frame(cli, workspace):
    bars = r"print('first\n\ra 1%\n\rb 1%', end='', flush=True)"
    code = after_gate(bars, r"print('\033[A\ra 99%\n\rb 99%\nlast'); 7")
    caller = cli.start("eval", "--timeout", "1m", code)
    assert caller.stdout.readline() == "first\n"
    (workspace / "gate").touch()
    assert caller.stdout.read() == "a 99%\nb 99%\nlast\n7\n"
    assert caller.wait(60) == 0


def test_a_reader_that_leaves_does_not_detach_the_cell(cli, workspace):
    code = after_gate("print('one')", "for _ in range(10): print('more'); time.sleep(0.03)")
    caller = cli.start("eval", "--timeout", 80, code)
    assert caller.stdout.readline() == "one\n"
    caller.stdout.close()
    (workspace / "gate").touch()
    assert caller.wait(60) == 141
    status = cli.json("status")
    assert (status["activeCount"], status["pendingNotices"]) == (0, 0)


def test_a_terminal_sees_a_line_before_it_is_finished(cli, workspace):
    ours, theirs = pty.openpty()
    code = after_gate(r"print('\r40%', end='', flush=True)", "")
    caller = cli.start("eval", code, stdout=theirs, env={"TERM": "xterm", "NO_COLOR": None})
    os.close(theirs)
    with open(ours, "rb", 0) as terminal:
        shown = b""
        while b"40%" not in shown:
            shown += terminal.read(4096)
        (workspace / "gate").touch()
        finish(caller)


def test_a_queued_eval_prints_only_its_own_output(cli, workspace):
    first = cli.start("eval", "--timeout", 80, after_gate("print('one')", "print('more')"))
    assert first.stdout.readline() == "one\n"
    second = cli.start("eval", "--timeout", 80, "print('two')")
    eventually(lambda: len(cli.json("ps")["cells"]) == 2, "the queued cell")
    (workspace / "gate").touch()
    assert (first.stdout.read(), finish(second).stdout) == ("more\n", "two\n")


def test_exec_acknowledges_only_what_its_command_has_handled(cli, workspace):
    run_id = cli.detach("print('$(touch run)')")
    cli.run("wait", run_id)
    assert "notice 1 stays" in cli.run("notices", "--exec", "false", exits=1).stderr
    assert pending(cli) == [1]
    command = "echo $CELLKEEP_NOTICE_SEQ $CELLKEEP_NOTICE_RUN; cat"
    heading, notice = cli.run("notices", "--exec", command).stdout.splitlines()
    assert (heading, json.loads(notice)["cell"]["output"]) == (f"1 {run_id}", "$(touch run)\n")
    assert pending(cli) == []
    assert list(workspace.iterdir()) == []


def test_follow_backs_off_while_its_command_fails(cli, workspace):
    handler = cli.start(
        "notices", "--follow", "--exec", "test -e gate && echo $CELLKEEP_NOTICE_SEQ"
    )
    cli.run("wait", cli.detach("1"))
    assert "again in 1 s" in handler.stderr.readline()
    assert "again in 2 s" in handler.stderr.readline()
    assert pending(cli) == [1]
    (workspace / "gate").touch()
    assert handler.stdout.readline() == "1\n"
    cli.run("shutdown")
    cli.detach("2")
    assert handler.stdout.readline() == "2\n"
    eventually(lambda: pending(cli) == [], "the acknowledgements")


def test_follow_alone_prints_each_notice_once(cli):
    follower = cli.start("notices", "--follow", "--json")
    for seq in (1, 2):
        cli.detach("1")
        assert [it["seq"] for it in json.loads(follower.stdout.readline())["notices"]] == [seq]
    assert pending(cli) == [1, 2]


def test_a_script_gets_run_ids_and_acknowledges_as_it_goes(cli):
    run_id = cli.run("eval", "--timeout", 0, ASLEEP["py"]).stdout.removesuffix("\n")
    assert cli.run("ps", "-q").stdout == f"{run_id}\n"
    cli.run("wait", "--ack", "--timeout", "10ms", run_id, exits=3)
    cli.run("stop", "--ack", run_id)
    ended = cli.detach("1")
    cli.run("wait", ended)
    assert pending(cli) == [2]
    assert cli.run("wait", "--ack", ended).stdout == "1\n"
    assert (pending(cli), cli.run("ps", "-q").stdout) == ([], "")


def test_errors_are_json_under_json(cli):
    run_id = cli.asleep()
    for kind, exits, *words in [
        ("busy", 1, "eval", "1"),
        ("unknownCell", 1, "stop", "c9"),
        ("invalid", 2, "eval", "--memory-mb", "lots", "1"),
        ("invalid", 2, "ps", "--no-such-flag"),
    ]:
        error = cli.json(*words, exits=exits)["error"]
        assert (error["kind"], error["exitCode"]) == (kind, exits)
        assert error["message"]
    assert cli.json("stop", run_id, "c9", exits=1)["errors"][0]["kind"] == "unknownCell"


def test_times_take_units_wherever_they_are_given(serve, tmp_path):
    (file := tmp_path / "config.toml").write_text("idle_timeout = '2h'")
    manager = serve("--config", file, "--timeout", "10m", env={"CELLKEEP_INTERRUPT_GRACE": "250ms"})
    settings = manager.open()["settings"]
    names = ("timeout", "idleTimeout", "interruptGrace")
    assert [settings[name] for name in names] == [600, 7200, 0.25]


def test_ps_shows_the_first_line_of_a_cell_without_a_summary(cli, manager):
    manager.py("\n# Take a nap\n" + ASLEEP["py"], timeout=0)
    assert cli.run("ps").stdout.endswith("  # Take a nap\n")
