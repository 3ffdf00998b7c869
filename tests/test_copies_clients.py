"""Copies through the Python client, MCP and the command line."""

import subprocess
import sys

from hosts.fixtures import HAS_NAMESPACES
from support.agents import GATED
from support.client import PATIENCE
from support.python_client import ROOT
from support.session_scenes import use_copies


def said_by(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True, timeout=PATIENCE * 2)


def test_the_client_forks_restores_and_undoes(client):
    use_copies(client)


def test_a_model_runs_scratch_cells_and_undoes_its_last_cell(agent, workspace):
    model = agent()
    model.py("x = 1")
    model.js("var y = 1")
    cell = model.js("y = 2").cell
    assert f"as before cell {cell}" in model.eval(action="undo").text
    assert model.js("y").value == "1"
    held = model.py("x = 2\n" + GATED, timeout=0).cell
    assert "scratch" in model.py("x").text and model.py("x", scratch="true").value == "1"
    assert model.eval(action="undo", language="py")["isError"]
    (workspace / "go").touch()
    model.eval(action="wait", cell_id=held)
    assert not model.eval(action="undo", language="py")["isError"]
    assert "No Python cell is left to undo" in model.eval(action="undo", language="py").text
    assert model.py("x").value == "1"


def test_the_commands(cli):
    assert "No session" in cli.run("fork", "b", exits=1).stderr
    cli.eval("x = 1", "--undo-depth", 1)
    assert cli.run("fork", "b").stdout == 'Session "b" is open.\n'
    assert cli.eval("x += 1; x", "--scratch")["value"] == "2"
    assert cli.eval("x += 10; x", "-s", "b")["value"] == "11"
    assert cli.json("restore", "b") == {}
    cell = cli.eval("x += 100; x")
    assert cell["value"] == "111" and cli.json("undo") == {"cellId": cell["cellId"]}
    assert "left to undo" in cli.run("undo", exits=1).stderr
    assert cli.eval("x")["value"] == "11"


def test_the_example_programs(as_installed):
    said = said_by(ROOT / "examples/rollouts.py", "12")
    lines = 1 if HAS_NAMESPACES else 13
    assert said.startswith("12 episodes;") and said.endswith(f"at 0. Lines in its log: {lines}\n")
    assert said_by(ROOT / "examples/tree_search.py") == "3 becomes 82 by n *= n, n *= n, n += 1\n"
