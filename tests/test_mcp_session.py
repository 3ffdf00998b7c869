"""`cellkeep mcp --session`: a session in the daemon, which outlives its clients."""

import pytest
from support.agents import ACCEPT, FORMS, GATED, NEW, OLD, TASKS, converse
from support.client import PATIENCE, Refusal, eventually


@pytest.fixture
def named(agent, cli):
    """Starts servers for a session of the daemon, which `cli` ends after the test."""
    return lambda *flags, name="work", **options: agent("--session", name, *flags, **options)


def test_variables_cells_and_notices_outlive_the_client(named, cli, workspace):
    first = named()
    assert "This session is new" in first.py("x = 41").text
    slow = first.py(GATED + "x + 1", timeout=0).cell
    quick = first.eval(
        language="bash", code="until [ -e now ]; do sleep 0.01; done", timeout=0
    ).cell
    assert first.close() == 0
    (workspace / "now").touch()
    assert cli.json("wait", quick)["state"] == "completed"

    second = named()
    listed = second.eval(action="list")
    assert len(listed.notices) == 1 and quick in listed.notices[0]
    assert "picked up from before this server started" in listed.text
    assert "with its variables in Python and Bash" in listed.text
    assert f"From before: Cell {slow} (py) is still running" in listed.text
    (workspace / "go").touch()
    result = second.eval(action="wait", cell_id=slow)
    assert result.value == "42" and not result.notices and "picked up" not in result.text
    assert cli.json("status")["pendingNotices"] == 0


@pytest.mark.parametrize("capabilities", [{}, TASKS], ids=["plain", "tasks"])
def test_a_cell_whose_server_is_killed_goes_on_and_its_notice_comes(
    named, cli, workspace, capabilities
):
    first = named(version=NEW, capabilities=capabilities)
    first.begin(code=GATED + "'done'", timeout=0 if capabilities else 80)
    eventually(lambda: cli.json("ps")["cells"], "the cell")
    first.process.kill()
    eventually(lambda: cli.json("status")["activeCount"], "the cell to detach")
    (workspace / "go").touch()
    assert "'done'" in named().until_notice()


@pytest.mark.parametrize("version", [OLD, NEW])
def test_the_server_outlasts_the_daemon(named, cli, version):
    model = named("--set-env", "MARK=ours", version=version)
    model.py("x = 1")
    call = model.begin(code=GATED)
    eventually(lambda: cli.json("ps")["cells"], "the cell")
    cli.kill_daemon()
    with pytest.raises(Refusal, match="daemon ended before it answered"):
        call.result(PATIENCE)
    after = model.py("env('MARK'), 'x' in dir()")
    assert after.value == "('ours', False)" and "The daemon restarted" in after.text


def test_a_session_that_was_closed_reopens_with_the_servers_settings(named, cli, workspace):
    model = named("--set-env", "MARK=ours")
    model.py("1")
    cli.run("close", "-s", "work")
    assert model.py("import os; os.getcwd(), env('MARK')").value == repr((str(workspace), "ours"))
    assert str(workspace) in model.call("tools/list")["tools"][0]["description"]


def test_a_model_reaches_only_its_own_sessions_cells(named, cli):
    theirs = cli.asleep("-s", "other")
    model = named()
    assert "There is no cell" in model.eval(action="stop", cell_id=theirs).text
    assert cli.json("peek", theirs)["state"] == "detached"
    assert '| {"a":[1]}' in model.py("display({'a': [1]})").text


def test_a_session_of_eval_is_joined_unless_a_setting_differs(named, cli):
    cli.eval("x = 42", "-s", "work")
    assert named(patient=False).py("x").value == "42"
    assert (
        "open with network set to false"
        in cli.run("mcp", "-s", "work", "--network", exits=2).stderr
    )


@pytest.mark.parametrize("version", [OLD, NEW])
def test_each_client_decides_for_its_own_session(named, servers, cli, version):
    servers.add()
    asked = named(version=version, capabilities=FORMS)
    assert named("--auto", name="trusting").py("tool.up.echo()").value == "'done'"
    assert "nobody to ask" in named(name="plain").py("tool.up.echo()").text
    result, (question,) = converse(asked, [ACCEPT], code="tool.up.echo()")
    assert result.value == "'done'" and "wants to call up.echo" in question["message"]

    call = asked.begin(code="tool.up.echo()")
    call.result(PATIENCE) if version == NEW else asked.until_request("elicitation/create")
    asked.close()
    (cell, *_) = cli.json("ps", "--all", "-s", "work")["cells"]
    assert "did not approve" in cli.json("wait", cell["runId"], exits=1)["error"]["message"]
