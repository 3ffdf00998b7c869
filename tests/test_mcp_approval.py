"""Who decides on a call to another MCP server, and who fills in that server's forms."""

import fcntl
import json
import os
import pty
import subprocess
import termios

import pytest
from support.agents import ACCEPT, FORMS, NEW, OLD, TASKS, Result, converse
from support.client import PATIENCE, eventually

DECLINE = {"action": "decline"}
ALWAYS = {"action": "accept", "content": {"always": True}}
either_protocol = pytest.mark.parametrize("version", [OLD, NEW])


def test_with_nobody_to_ask_calls_are_refused_before_the_server_is_up(agent, servers, tmp_path):
    servers.add("up", "--after", tmp_path / "never", start_timeout=300)
    code = (
        "(await Promise.allSettled([1, 2, 3].map(() => tool.up.echo()))).map(c => c.reason.message)"
    )
    assert agent().js(code).value.count("nobody to ask") == 3


def test_auto_approves_what_would_be_asked_but_not_what_is_denied(agent, servers):
    servers.add(tools={"fail": "deny"})
    model = agent("--auto", capabilities=FORMS)
    assert model.py("parallel([tool.up.echo] * 3)").value == "['done', 'done', 'done']"
    assert "config denies up.fail" in model.py("tool.up.fail()").text
    assert {call["params"]["name"] for call in servers.received("tools/call")} == {"echo"}


def test_a_denied_server_is_not_even_started(agent, servers):
    servers.add(approval="deny")
    assert "config denies up.echo" in agent().py("tool.up.echo()").text
    assert servers.received("initialize") == []


@either_protocol
def test_the_user_approves_or_declines_each_call_and_the_code_runs_once(agent, servers, version):
    servers.add()
    model = agent(version=version, capabilities=FORMS)
    code = "print('once')\nprint(tool.up.echo(text='first'))\ntool.up.echo(text='second')"
    result, questions = converse(model, [ACCEPT, DECLINE], code=code)
    assert "Output:\n| once\n| first\nError:" in result.text and "did not approve" in result.text
    assert questions[1]["message"] == f'Cell {result.cell} wants to call up.echo\n  text: "second"'
    assert len(servers.received("tools/call")) == 1


@either_protocol
def test_always_covers_parallel_and_later_calls_of_that_tool_alone(agent, servers, version):
    servers.add()
    model = agent(version=version, capabilities=FORMS)
    assert converse(model, [ALWAYS], code="len(parallel([tool.up.echo] * 20))")[0].value == "20"
    assert model.js("await tool.up.echo()").value == "'done'"
    assert converse(model, [DECLINE], code="tool.up.where()")[0]["isError"]


def test_a_question_is_withdrawn_when_its_cell_is_stopped(agent, servers):
    servers.add()
    model = agent(capabilities=FORMS)
    cell = model.py("tool.up.echo()", timeout=0).cell
    question = model.until_request("elicitation/create")
    model.eval(action="stop", cell_id=cell)
    assert model.until_request("notifications/cancelled")["params"]["requestId"] == question["id"]
    model.send(id=question["id"], result=ALWAYS)
    assert converse(model, [DECLINE], code="tool.up.echo()")[0]["isError"]
    assert servers.received("tools/call") == []


def test_a_detached_cell_asks_through_wait(agent, servers):
    servers.add()
    model = agent(version=NEW, capabilities=FORMS)
    cell = model.py("tool.up.echo()", timeout=0).cell
    eventually(lambda: "needs an answer" in model.eval(action="peek", cell_id=cell).text)
    assert converse(model, [ACCEPT], action="wait", cell_id=cell)[0].value == "'done'"


def test_many_questions_go_on_in_a_new_call_before_the_client_gives_up(agent, servers):
    servers.add()
    model = agent(version=NEW, capabilities=FORMS)
    first, _ = converse(model, [ACCEPT] * 8, code="len([tool.up.echo() for _ in range(11)])")
    assert "needs an answer" in first.text
    assert converse(model, [ACCEPT] * 3, action="wait", cell_id=first.cell)[0].value == "11"


def test_a_task_asks_through_its_input_requests(agent, servers):
    servers.add()
    model = agent(version=NEW, capabilities=FORMS | TASKS)
    task = {"taskId": model.py("tool.up.echo()", timeout=0)["taskId"]}
    (key,) = eventually(lambda: model.call("tasks/get", **task).get("inputRequests"))
    model.call("tasks/update", **task, inputResponses={key: ACCEPT})
    assert (
        Result(eventually(lambda: model.call("tasks/get", **task).get("result"))).value == "'done'"
    )


def form(required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return f"tool.up.form(message='Which?', requestedSchema={schema!r})"


@either_protocol
@pytest.mark.parametrize("flags", [[], ["--modern"]])
def test_a_servers_form_goes_to_the_user(agent, servers, version, flags):
    servers.add("up", *flags, approval="allow")
    model = agent(version=version, capabilities=FORMS)
    answer = {"action": "accept", "content": {"colour": "red"}}
    result, (question,) = converse(model, [answer], code=form(colour={"type": "string"}))
    assert question["message"] == "The MCP server up asks: Which?"
    assert result.value == repr(answer)


@pytest.fixture
def run(binary, environment, workspace):
    """Starts `cellkeep run` on one Python cell."""
    started = []

    def start(code, *flags, **popen):
        (workspace / "cell.py").write_text(code)
        command = [binary, "run", "--format", "json", "--timeout", "80", *flags, "cell.py"]
        popen = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **popen}
        started.append(subprocess.Popen(command, env=environment, cwd=workspace, **popen))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def outcome(process):
    """The exit code, the cell's value and the reasons of any session_error."""
    events = list(map(json.loads, process.communicate(timeout=PATIENCE)[0].splitlines()))
    (cell,) = (event["cell"] for event in events if event["type"] == "cell_end")
    reasons = [event["reason"] for event in events if event["type"] == "session_error"]
    return process.returncode, cell.get("value"), reasons


def test_a_headless_run_fails_on_a_refusal_unless_the_cell_catches_it(run, servers):
    servers.add()
    assert outcome(run("parallel([tool.up.echo] * 3)")) == (1, None, ["permission"])
    assert outcome(run("try: tool.up.echo()\nexcept ToolError: pass\n1")) == (0, "1", [])
    assert outcome(run("tool.up.echo()", "--auto")) == (0, "'done'", [])
    assert outcome(run("tool.up.fail()", "--auto")) == (1, None, ["cell_error"])


def test_a_headless_run_gives_a_form_its_defaults_or_cancels_it(run, servers):
    servers.add(approval="allow")
    filled, blank = {"type": "integer", "default": 3}, {"type": "string"}
    forms = [form(["n"], n=filled, note=blank), form(["name"], n=filled, name=blank), form()]
    answers = [{"action": "accept", "content": {"n": 3}}, *[{"action": "cancel"}] * 2]
    assert outcome(run(f"str([{', '.join(forms)}])")) == (0, repr(str(answers)), [])


def test_no_event_holds_a_credential(run, servers):
    servers.add(approval="allow", env={"API_TOKEN": "tok-5f1c9e0a77"})
    events = run("print(tool.up.leak()); tool.up.fail()").communicate(timeout=PATIENCE)[0]
    assert b"no luck with [redacted]" in events and b"tok-5f1c9e0a77" not in events


def test_a_headless_run_asks_on_its_terminal(run, servers):
    servers.add()
    ours, theirs = pty.openpty()
    code = """
def attempt():
    try:
        return tool.up.echo(text="\\x1b[2J")[-1]
    except ToolError:
        return "no"
[attempt() for _ in range(4)]
"""
    process = run(
        code,
        stdin=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    )
    os.close(theirs)
    for answer in b"y\n", b"\n", b"a\n":
        shown = b""
        while b"[N]o: " not in shown:
            shown += os.read(ours, 4096)
        assert b'wants to call up.echo\r\n  text: "\\u001b[2J"' in shown
        os.write(ours, answer)
    assert outcome(process) == (0, "['J', 'no', 'J', 'J']", [])
    os.close(ours)
