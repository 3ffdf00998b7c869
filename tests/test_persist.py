"""The `persist` setting: the daemon saves a session by itself, and loads it when it opens again."""

import re

from support.agents import GATED
from support.client import eventually
from support.saves import run

LOADED = r"Its variables were loaded from a save of \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"


def saves(state_dir, name="py"):
    return list(state_dir.glob(f"saved/*/{name}"))


def test_variables_outlive_a_shutdown_and_the_first_cell_says_what_is_missing(cli):
    cli.eval("x = 41; steps = (n for n in [1])", "--persist")
    cli.eval("let y = 2", "-l", "js")
    cli.eval("z=3", "-l", "bash")
    cli.eval("x += 1")
    cli.run("shutdown")
    cell = cli.eval("x")
    assert cell["value"] == "42"
    told = cell["kernelReplaced"]
    assert re.match(f"The daemon restarted. {LOADED}", told) and 'Missing: "steps"' in told
    assert "kernelReplaced" not in cli.eval("x")
    assert [it["name"] for it in cli.json("vars", "-l", "js")["variables"]] == ["y"]
    assert cli.eval("echo $z", "-l", "bash")["output"] == "3\n"


def test_the_background_save_outlives_a_kill_and_delays_no_cell(cli, state_dir, workspace):
    gate = GATED.replace("\n", "\n  ")
    code = f"class Slow:\n def __reduce__(self):\n  open('saving', 'w').close()\n  {gate}"
    cli.eval(code + "return int, ()\nx = 42; slow = Slow()", "--persist")
    eventually((workspace / "saving").exists, "the save's start")
    assert cli.eval("x")["value"] == "42" and not saves(state_dir)
    cli.asleep()
    (workspace / "go").touch()
    eventually(lambda: saves(state_dir), "the save")
    cli.kill_daemon()
    assert cli.eval("x, slow")["value"] == "(42, 0)"


def test_variables_outlive_an_idle_close(manager):
    manager.open(persist=True, idleTimeout=0.3)
    run(manager, "py", "x = 0")
    for count in range(1, 4):
        eventually(lambda: not manager.call("session.list")["sessions"], "the idle close")
        cell = manager.py("x += 1; x")
        assert cell["value"] == str(count)
        assert re.match(
            f"The session was idle for 0.3 s and closed. {LOADED}", cell["kernelReplaced"]
        )


def test_a_close_or_a_reset_gives_the_variables_up(cli, state_dir):
    for session in "closed", "reset":
        cli.eval("x = 1", "--persist", "-s", session)
    cli.run("shutdown")
    assert len(saves(state_dir)) == 2
    assert cli.eval("'x' in dir()", "-s", "reset", "--reset")["value"] == "False"
    cli.run("close", "-s", "closed")
    assert cli.eval("'x' in dir()", "--persist", "-s", "closed")["value"] == "False"
    cli.run("close", "-s", "closed")
    cli.run("shutdown")
    assert len(saves(state_dir)) == 1
    assert cli.eval("'x' in dir()", "-s", "reset")["value"] == "False"


def test_a_save_that_does_not_load_is_told_of_and_kept(cli, state_dir):
    cli.eval("x = 1", "--persist")
    cli.run("shutdown")
    cell = cli.eval("'x' in dir()", "--sandbox", "off")
    assert cell["value"] == "False" and "this session has no sandbox" in cell["kernelReplaced"]
    cli.run("shutdown")
    (kept,) = saves(state_dir, "py.unloaded")
    assert str(kept) in cell["kernelReplaced"]
    cli.run("load", "-s", "rescued", kept)
    assert cli.eval("x", "-s", "rescued")["value"] == "1"

    saves(state_dir)[0].write_bytes(kept.read_bytes()[:-5])
    assert "is cut short" in cli.eval("1")["kernelReplaced"]


def test_an_mcp_session_goes_on_in_the_next_daemon(cli, agent):
    model = agent("--session", "work", "--persist")
    model.py("x = 42")
    cli.run("shutdown")
    reply = agent("--session", "work").py("x")
    assert reply.value == "42" and re.search(LOADED, reply.text)
    assert "is new" not in reply.text and "none of its kernels" not in reply.text


def test_forks_persist_by_their_own_names_and_as_an_undo_or_a_restore_left_them(cli, state_dir):
    def restart():
        cli.run("shutdown")
        cli.eval("0", "-s", "other")
        return cli.connect()

    for session in "snapshot", "base":
        cli.eval(f"x = {session!r}", "--persist", "--undo-depth", "1", "-s", session)
    daemon = restart()
    # The fork waits for the load, and takes the place of the earlier session with its save.
    daemon.call("session.fork", session="base", **{"as": "snapshot"})
    daemon.call("session.fork", session="base", **{"as": "restored"})
    run(daemon, "py", "x = 'undone'", "base")
    run(daemon, "py", "x = 'given up'", "restored")
    run(daemon, "js", "let y = 1", "restored")
    for folder, name, text in ("base", "py", b"undone"), ("restored", "js", b"y"):
        path = state_dir / "saved" / folder / name
        eventually(lambda: path.exists() and text in path.read_bytes(), "the save")  # noqa: B023
    daemon.call("undo", session="base", language="py")
    daemon.call("session.restore", session="restored", **{"from": "snapshot"})
    daemon = restart()
    cell = daemon.call("run", session="base", language="py", code="x", scratch=True)
    assert re.search(LOADED, cell["kernelReplaced"])
    assert {run(daemon, "py", "x", it) for it in ("base", "snapshot", "restored")} == {"'base'"}
    assert run(daemon, "js", "typeof y", "restored") == "'undefined'"


def test_a_kill_before_a_session_is_stored_leaves_no_folder(cli, state_dir):
    cli.serve()
    with cli.locked_store():
        cli.connect().open("unstored", persist=True)
        assert (state_dir / "saved/unstored").is_dir()
        cli.kill_daemon()
    cli.serve()
    assert list((state_dir / "saved").iterdir()) == []
