"""What a caller who reads slowly, or not at all, can cost the daemon."""

import contextlib
import json
import socket

import pytest
from support.client import PATIENCE
from support.processes import status_kib

MIB = 1 << 20


@contextlib.contextmanager
def bare_connection(cli, requests):
    """Sends the requests, and reads only what the test reads."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(str(cli.socket))
        lines = (
            json.dumps({"id": number, "method": method, "params": params}) + "\n"
            for number, (method, params) in enumerate(requests)
        )
        connection.sendall("".join(lines).encode())
        with connection.makefile("rb") as answers:
            yield answers


@pytest.mark.parametrize("method", ["output", "wait"])
@pytest.mark.slow
def test_unread_answers_stay_within_the_budget_and_all_come_later(cli, method):
    daemon = cli.serve()
    client = cli.connect()
    client.py("print('x' * (2 << 20))", cellId="output")
    late = "input(); display('x' * (2 << 20), mime_type='text/html')"
    client.py(late, cellId="wait", stdin=True, timeout=0)
    before = status_kib(daemon.pid, "VmHWM")
    asked = [("status", {}), *[(method, {"cellId": method, "limit": 2 * MIB})] * 80]
    with bare_connection(cli, asked) as answers:
        assert json.loads(answers.readline())["id"] == 0
        client.call("send", cellId="wait", text="\n")
        assert client.call("wait", cellId="wait")["state"] == "completed"
        for _ in range(100):
            assert client.call("status")["activeCount"] == 0
        lines = (answers.readline() for _ in range(80))
        assert {json.loads(line)["id"] for line in lines if len(line) > 2 * MIB} == {*range(1, 81)}
    assert status_kib(daemon.pid, "VmHWM") - before < 96 * 1024


def test_many_detached_cells_cost_few_wake_states_and_the_newest_arrives(cli):
    cli.serve()
    client, listener = cli.connect(), cli.connect()
    listener.call("subscribe", all=True)
    count, code = 300, "await new Promise(wake => setTimeout(wake, 600_000))"
    runs = [
        client.start("run", session=f"s{number}", language="js", code=code, timeout=0)
        for number in range(count)
    ]
    cells = [run.result(PATIENCE) for run in runs]
    listener.until_event(type="wake_source_state", activeCount=count)
    for cell in cells:
        client.start("stop", cellId=cell["runId"])
    newest = listener.until_event(type="wake_source_state", pendingNotices=count)
    assert listener.events[-1] == newest
    assert [event["type"] for event in listener.events].count("notice") == count
    # One state for each change would list `count * count` items.
    assert sum(len(event.get("items", [])) for event in listener.events) < count * count / 4
