"""The wire protocol with the real kernels."""

import json
import signal
import subprocess

import pytest
from support.client import PATIENCE, Refusal, eventually
from support.processes import descendants, is_alive

SPIN = {
    "py": "print('spinning')\nwhile True: pass",
    "js": "console.log('spinning'); while (true) {}",
}
both_languages = pytest.mark.parametrize("language", ["py", "js"])


def spin(manager, language, **params):
    cell = manager.call(
        "run", language=language, code=SPIN[language], timeout=0, hardLimit=120, **params
    )
    return manager.until_output(cell, "spinning")


def refusal(manager, method, **params):
    with pytest.raises(Refusal) as caught:
        manager.call(method, **params)
    return caught.value


@both_languages
def test_a_slow_cell_detaches_stops_and_yields_one_notice(manager, language):
    run = getattr(manager, language)
    manager.call("subscribe")
    run("x = 42")
    cell = spin(manager, language, cellId="slow", summary="a  long\nloop")
    assert (cell["state"], cell["summary"]) == ("detached", "a long loop")
    item = {"id": "slow", "description": "a long loop"}
    item |= {key: cell[key] for key in ("runId", "session", "language", "startedAtMs")}
    assert manager.call("status") == {
        "source": "cellkeep",
        "activeCount": 1,
        "pendingNotices": 0,
        "items": [item],
    }
    busy = refusal(manager, "run", language=language, code="x")
    assert (busy.kind, busy.data["cell"]["cellId"]) == ("busy", "slow")
    assert manager.call("wait", cellId="slow", timeout=0.01)["state"] == "detached"

    poll = manager.start("notices", wait=PATIENCE)
    stopped = manager.call("stop", cellId="slow", reason="enough")
    assert (stopped["state"], stopped["cause"], stopped["stateRetained"]) == (
        "cancelled",
        "stop",
        True,
    )
    [notice] = poll.result(PATIENCE)["notices"]
    assert (notice["seq"], notice["cellId"], notice["cell"]) == (1, "slow", stopped)
    assert cell["runId"] in notice["content"] and "| spinning" in notice["content"]
    assert manager.call("notices", after=1) == {"notices": []}
    assert manager.call("ack", seqs=[1]) == {}
    assert run("x")["value"] == "42"

    kinds = [event["type"] for event in manager.events if event["type"] != "output"]
    quick, state = ["cell_start", "cell_end"], "wake_source_state"
    slow = ["cell_start", "cell_detached", state, "cell_end", "notice", state, state]
    assert kinds == [state, *quick, *slow, *quick]
    counts = [
        (it["activeCount"], it["pendingNotices"]) for it in manager.events if it["type"] == state
    ]
    assert counts == [(0, 0), (1, 0), (0, 1), (0, 0)]
    assert all(event["session"] == "default" and event["timestamp"] for event in manager.events)


@both_languages
def test_reset_empties_one_kernel_of_one_session(manager, language):
    other = {"py": "js", "js": "py"}[language]
    places = [("a", language), ("a", other), ("b", language)]
    for session, kernel in places:
        manager.call("run", session=session, language=kernel, code="x = 1")
    assert getattr(manager, language)("2", session="a", reset=True)["kernelGeneration"] == 2
    values = [
        getattr(manager, kernel)("x", session=session).get("value") for session, kernel in places
    ]
    assert values == [None, "1", "1"]


def test_requests_sent_together_take_effect_in_order(manager):
    opened = manager.start("session.open", settings={"maxColumns": 3})
    runs = [
        manager.start("run", language="Python", code=code)
        for code in ("x = []", "x += 'a'", "print(x)")
    ]
    assert runs[-1].result(PATIENCE)["output"] == "['a…\n"
    assert opened.result()["settings"]["maxColumns"] == 3


def test_detach_answers_the_pending_run_too(manager):
    pending = manager.start("run", language="js", code=SPIN["js"], cellId="c", hardLimit=120)
    assert manager.call("detach", cellId="c")["state"] == "detached"
    assert pending.result(PATIENCE)["state"] == "detached"


def test_a_cancelled_run_detaches_and_is_never_answered(manager):
    manager.call("subscribe")
    run = {"language": "js", "code": SPIN["js"], "cellId": "c", "hardLimit": 120}
    manager.send(id="gone", method="run", params=run)
    assert manager.call("cancel", id="gone") == manager.call("cancel", id="never") == {}
    manager.until_event(type="cell_detached", cellId="c")
    manager.call("stop", cellId="c")
    assert [message for message in manager.messages if "id" in message] == []


def test_all_widens_a_call_and_a_run_id_needs_no_session(manager):
    done = manager.js("console.log('hi')", session="a")
    live = spin(manager, "js", session="b")
    newest = manager.js("1", session="a")
    assert manager.call("list") == {"cells": []}
    listed = manager.call("list", all=True)["cells"]
    assert [it["runId"] for it in listed] == [live["runId"], newest["runId"], done["runId"]]
    assert listed[2]["output"] == ""
    assert [manager.call("status", **scope)["activeCount"] for scope in ({}, {"all": True})] == [
        0,
        1,
    ]
    assert [it["session"] for it in manager.call("session.list")["sessions"]] == ["a", "b"]
    assert manager.call("peek", cellId=done["runId"]) == done
    [notice] = manager.call("session.close", session="b")["notices"]
    assert notice["cell"]["cause"] == "shutdown"
    assert manager.call("notices", all=True)["notices"] == [notice]


BAD_LINES = {
    "not JSON": (b"{nope", "invalid", "not JSON"),
    "not UTF-8": (b'{"id": 9, "method": "\xff"}', "invalid", "not UTF-8"),
    "a batch": (b"[]", "invalid", "not an object"),
    "no method": (b"{}", "invalid", "needs a method"),
    "deeply nested": (b'{"params": ' + b"[" * 1_000_000, "invalid", "not JSON"),
    "oversized": (b'{"method": "' + b"x" * (17 << 20) + b'"}', "limit", "16 MiB"),
}


@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line_gets_one_error_and_costs_no_variable(manager, name):
    line, kind, cause = BAD_LINES[name]
    manager.py("x = 42")
    manager.write(line + b"\n\r\n")
    assert manager.py("x")["value"] == "42"
    [answer] = manager.messages
    assert (answer["id"], answer["error"]["data"]["kind"]) == (None, kind)
    assert cause in answer["error"]["message"]


def test_a_bad_request_names_its_cause_and_costs_no_variable(manager):
    manager.py("x = 42")
    run = {"language": "py", "code": "x = 0", "reset": True}
    for method, params, kind, cause in [
        ("run", run | {"language": "ruby"}, "invalid", '"ruby"; use "py" or "js"'),
        ("run", run | {"timeout": -1}, "invalid", "timeout is -1"),
        ("run", run | {"timeout": "soon"}, "invalid", "Bad timeout"),
        ("run", run | {"hardLimit": 0}, "invalid", "hardLimit"),
        ("run", run | {"onTimeout": "wait"}, "invalid", "`detach` or `error`"),
        ("run", run | {"code": "'\ud800'"}, "invalid", "Bad code"),
        ("run", run | {"code": None}, "invalid", "code is missing"),
        ("run", run | {"code": "#" * (4 << 20) + "#"}, "limit", "4 MiB"),
        ("run", run | {"cellId": "c" * 257}, "limit", "256"),
        ("run", run | {"session": "s" * 257}, "limit", "256"),
        ("peek", {"cellId": "none"}, "unknownCell", "list"),
        ("peek", {"cellId": "none", "session": "none"}, "unknownSession", "session.list"),
        ("session.open", {"settings": {"timeout": 1}}, "sessionConflict", "other settings"),
        ("session.open", {"tools": [{"name": "t", "inputSchema": {"type": 3}}]}, "invalid", '"t"'),
        ("dance", {}, "invalid", '"dance"'),
    ]:
        error = refusal(manager, method, **params)
        assert (error.kind, cause in str(error)) == (kind, True), error
    assert manager.py("x", timeout=1e300, hardLimit=1e300, newField=1)["value"] == "42"


def test_a_huge_timeout_is_capped_by_the_operator(serve):
    cell = serve("--hard-limit-max", "0.2").js(SPIN["js"], timeout=1e300)
    assert (cell["cause"], cell["hardLimitSeconds"]) == ("hardLimit", 0.2)


def test_a_missing_interpreter_is_named_and_javascript_needs_none(serve, tmp_path):
    manager = serve(env={"PATH": tmp_path, "VIRTUAL_ENV": None})
    assert manager.js("let x = 42")["state"] == "completed"
    error = refusal(manager, "run", language="py", code="1")
    assert (error.kind, "python3" in str(error)) == ("unavailable", True)
    manager.open("named", python=tmp_path / "nowhere/python")
    assert "nowhere/python" in str(
        refusal(manager, "run", session="named", language="py", code="1")
    )
    assert manager.js("x")["value"] == "42"
    assert manager.call("info")["languages"][:3] == ["js", "bash", "ts"]


def test_info_says_what_is_in_force(serve):
    manager = serve("--sandbox", "off")
    expected = {
        "schemaVersion": "1",
        "pid": manager.process.pid,
        "sandbox": "off",
    }
    info = manager.call("info")
    assert expected.items() <= info.items()
    assert info["languages"][:4] == ["py", "js", "bash", "ts"]


def test_a_pipeline_gets_its_answer(binary, environment, workspace):
    request = json.dumps({"jsonrpc": "2.0", "id": "é", "method": "status"})
    command = [binary, "serve", "--stdio"]
    ran = subprocess.run(
        command, input=request, env=environment, cwd=workspace, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr, json.loads(ran.stdout)["id"]) == (0, "", "é")


@pytest.mark.parametrize("ending", ["input", signal.SIGTERM, signal.SIGINT])
def test_the_manager_ends_by_settling_its_cells_and_leaves_nothing(manager, state_dir, ending):
    manager.call("subscribe")
    waits = [manager.start("wait", cellId=spin(manager, language)["runId"]) for language in SPIN]
    manager.call("status")
    kernels = descendants(manager.process.pid)
    assert kernels
    if ending != "input":
        manager.process.send_signal(ending)
        manager.process.wait(PATIENCE)
    assert manager.close() == 0
    assert [wait.result(PATIENCE)["cause"] for wait in waits] == ["shutdown"] * 2
    assert [event["type"] for event in manager.events].count("notice") == 2
    eventually(lambda: not any(map(is_alive, kernels)), "the kernels to end")
    assert list((state_dir / "tmp").iterdir()) == []


def test_logs_go_to_standard_error_only(serve, tmp_path):
    with (tmp_path / "log").open("w") as log:
        manager = serve(env={"CELLKEEP_LOG": "debug"}, stderr=log)
    manager.js("1")
    assert "kernel started" in (tmp_path / "log").read_text()
    assert manager.messages == []


def test_overlapping_subscriptions_give_each_event_once(manager):
    requests = [{"method": "subscribe", "params": {"all": it}} for it in (False, True, False)]
    requests += [{"method": "run", "params": {"language": "js", "code": "1", "timeout": 0}}]
    manager.write("".join(json.dumps(request) + "\n" for request in requests).encode())
    manager.until_event(type="notice")
    manager.call("status")
    kinds = [event["type"] for event in manager.events if event["type"] != "wake_source_state"]
    assert kinds == ["cell_start", "cell_detached", "cell_end", "notice"]


def test_a_spinning_cell_times_out_beside_a_tool_call_that_it_does_not_await(manager):
    manager.open(tools=[{"name": "unanswered"}])
    manager.js("1")
    cell = manager.js(
        "tool.unanswered({}); while (true) {}", timeout=0.2, onTimeout="error", hardLimit=60
    )
    assert cell["cause"] == "timeout"


def test_a_starting_manager_removes_no_folder_but_a_dead_managers(serve, state_dir):
    (state_dir / "tmp/databases").mkdir(parents=True)
    dead = serve()
    dead.call("status")
    dead.process.kill()
    dead.process.wait()
    assert len(list((state_dir / "tmp").iterdir())) == 2
    assert serve().close() == 0
    assert [folder.name for folder in (state_dir / "tmp").iterdir()] == ["databases"]
