"""`packages`: who may install, who is asked, and what a refusal says."""

import json

import pytest
from hosts.fixtures import value
from support.agents import ACCEPT, FORMS, NEW, OLD, converse
from support.indexes import bash, levels, output
from test_mcp_approval import DECLINE

pytestmark = levels


@pytest.fixture
def asked(agent, user, index, sandbox, environment):
    def start(version=OLD, *flags):
        for name in [name for name, it in user.variables.items() if it is None]:
            environment.pop(name, None)
        variables = {name: str(it) for name, it in user.variables.items() if it is not None}
        flags = ["--sandbox", sandbox, *flags]
        return agent(*flags, version=version, capabilities=FORMS, env=variables)

    return start


@pytest.mark.parametrize("packages", ["ask", "deny"])
def test_a_refusal_names_the_flag_and_is_not_tried_again(installing, index, user, packages):
    # The tests' own venv has pip and uv.
    manager = installing(
        packages=packages, VIRTUAL_ENV=(user.programs / "uv").readlink().parents[1]
    )
    for cell in manager.py("%pip install alpha"), manager.py("import alpha"):
        assert "`--packages allow`" in json.dumps(cell["error"])
    assert "`--packages allow`" in manager.js("await import('left')")["error"]["message"]
    assert "`--packages allow`" in output(manager.py("!pip install alpha"))
    for command in "python -m pip install alpha", "uv pip install alpha", "npm install left":
        said = bash(manager, command)["output"]
        assert "--packages=allow" in said and "retr" not in said.lower(), said
    assert index.asked == []


def test_auto_approves_what_would_be_asked_but_not_what_is_denied(installing, index):
    code = "!uv pip install beta\nimport beta; beta.VERSION"
    assert installing("--auto", packages="deny").py(code)["state"] == "failed"
    assert index.asked == []
    assert value(installing("--auto", packages="ask").py(code)) == "'1.0'"


@pytest.mark.parametrize("version", [OLD, NEW])
def test_the_user_is_asked_until_one_yes_covers_the_session(asked, index, version):
    model = asked(version)
    code = "!uv pip install alpha beta\nimport alpha; alpha.VERSION"
    refused, _ = converse(model, [DECLINE], code=code)
    assert "did not approve" in refused.text and index.asked == []
    result, (question,) = converse(model, [ACCEPT], code=code)
    assert result.value == "'1.0'"
    assert question["message"].startswith(f"Cell {result.cell} wants to install ")
    assert "added 2 packages" in model.eval(language="bash", code="npm install left").text


def test_the_question_is_withdrawn_when_its_cell_is_stopped(asked, index):
    model = asked()
    cell = model.py("%pip install alpha", timeout=0).cell
    question = model.until_request("elicitation/create")
    model.eval(action="stop", cell_id=cell)
    assert model.until_request("notifications/cancelled")["params"]["requestId"] == question["id"]
    model.send(id=question["id"], result=ACCEPT)
    assert converse(model, [DECLINE], code="%pip install alpha")[0]["isError"]
    assert index.asked == []
