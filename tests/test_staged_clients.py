"""Staged workspaces through the commands, the Python client and MCP, and each way of closing."""

import json

import cellkeep
from support.client import eventually
from support.runs import Events
from support.session_scenes import use_staging
from support.staging import fill, tree

STAGED = "--workspace-mode", "staged"


def test_the_commands(cli, workspace):
    fill(workspace, {"a": "old\n"})
    cli.eval(r"for it in ('a', 'b', '.envrc', 'x\x1b]0;\n'): write(it, 'new\x07\n')", *STAGED)
    odd = r'"x\u{1b}]0;\n"'
    assert cli.run("changes").stdout == f"added    .envrc\nmodified a\nadded    b\nadded    {odd}\n"
    diff = cli.run("changes", "--diff").stdout
    assert "-old\n+new\\x07\n" in diff and "\x1b" not in diff
    assert cli.run("sync", "a").stdout == "written  a\n"
    cli.run("discard", "b", "x\x1b]0;\n")
    assert "has no" in cli.run("sync", "typo", exits=2).stderr
    assert cli.run("sync", exits=1).stdout.startswith("held     .envrc: ")
    assert "--recovery" in cli.run("close", "--no-sync", exits=1).stdout
    assert tree(workspace) == {"a": "new\x07\n"}

    cli.eval("write('b', '1'); write('.bashrc', '')", *STAGED)
    assert "--recovery" in cli.run("shutdown", exits=1).stderr
    assert tree(workspace).keys() == {"a", "b"} and len(cli.json("recoveries")["recoveries"]) == 2


def test_a_run_says_what_it_synced_before_it_ends(cli, workspace):
    words = "run", *STAGED, "--language", "py", "-"
    said = cli.run(*words, input="write('a', '1')").stdout
    assert said.index("written  a") < said.index("Passed")
    failed = cli.run(*words, "--json", input="write('b', '2'); write('.envrc', '')", exits=1)
    events = Events(map(json.loads, failed.stdout.splitlines()))
    (synced,) = events.of("workspace_synced")
    assert events.error["code"] == "sync" and synced["recovery"] in failed.stderr
    assert synced["sync"]["held"] == [".envrc"] and tree(workspace) == {"a": "1", "b": "2"}


def test_the_client(client, workspace):
    use_staging(client, workspace)
    with cellkeep.Manager(workspace_mode="staged") as manager:
        manager.session().run("write('last', '')")
    assert (workspace / "last").exists()


def test_an_idle_close_and_the_end_of_a_server_sync(serve, agent, workspace):
    manager = serve(*STAGED)
    manager.open(idleTimeout=0.05, persist=True)
    manager.py("write('idle', '1')")
    eventually((workspace / "idle").exists, "the idle close")
    assert manager.py("read('idle')")["value"] == "'1'"
    manager.py("write('.envrc', '')", session="other")
    assert manager.close() == 1

    model = agent(*STAGED)
    description = model.call("tools/list")["tools"][0]["description"]
    assert "cellkeep sync" in description and len(description) <= 2048
    assert "--recovery" in model.py("write('mcp', '2')").text
    assert not (workspace / "mcp").exists()
    assert model.close() == 0 and tree(workspace) == {"idle": "1", "mcp": "2"}
