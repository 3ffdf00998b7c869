"""Lines that are hard to read, and batches: from a client, and from another server."""

import json
import queue
import subprocess
import threading

import pytest
from support.agents import GATED
from support.client import PATIENCE, eventually

DEEP = "[" * 500 + "]" * 500


def reply(result):
    return '{"result": ' + result + ', "jsonrpc": "2.0", "id": ID}'


def structured(value):
    return reply('{"content": [], "structuredContent": {"v": ' + value + "}}")


# In each line the server puts the call's id for ID, 17 MiB for HUGE and the byte 0xFF for BAD.
READABLE = {
    structured(r'"\ud83d"'): "\ufffd",
    structured(r'"\ude00\ud83d\ud83d\ude00"'): "\ufffd\ufffd😀",
    structured(r'"\\ud83d \" NaN"'): '\\ud83d " NaN',
    structured('"aBADb"'): "a\ufffdb",
    structured("[NaN, Infinity, -Infinity, -1]"): [None, None, None, -1],
    "\ufeff" + structured("1") + "\r": 1,
    "Working..." + structured("2"): 2,
    "[INFO] " + structured("3"): 3,
    '{"level": 30, "id": ID}\nGot: {"jsonrpc": "2.0", "id": ID, "result": {}}\n'
    + structured("4"): 4,
    '[{"jsonrpc": "2.0", "method": "notifications/odd"}, ' + structured("5") + "]": 5,
}
UNREADABLE = {
    structured(DEEP): "cannot be read",
    structured("1e999"): "cannot be read",
    structured('"a\tb"'): "cannot be read",
    '{"jsonrpc": "2.0", "id": ID}': "cannot be read",
    '{"jsonrpc": "2.0", "id": ID, "error": "no"}': "cannot be read",
    '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"id": 0, "te': "cannot be read",
    "[" + structured(DEEP) + "]": "cannot be read",
    structured('"HUGE"'): "is over 16 MiB",
    "[" + structured('"HUGE"') + "]": "is over 16 MiB",
}


def test_a_servers_odd_reply_is_mended_or_fails_its_call_at_once(agent, servers):
    servers.add("up", "--raw", approval="allow")
    model = agent()
    for line, value in READABLE.items():
        assert model.py(f"tool.up.echo(text={line!a})['v']").value == repr(value), line
    for line, complaint in UNREADABLE.items():
        text = model.py(f"tool.up.echo(text={line!a})").text
        assert f"up.echo failed: its result {complaint}" in text, line
    assert len(servers.received("initialize")) == 1


def test_a_servers_batch_of_requests_gets_one_reply(agent, servers):
    servers.add("up", "--raw", approval="allow")
    line = json.dumps([request("a", "ping"), request("b", "ping")]) + "\n" + structured("1")
    assert agent().py(f"tool.up.echo(text={line!r})").value == "{'v': 1}"
    (batch,) = eventually(
        lambda: [line for line in servers.journal.read_text().split("\n")[:-1] if line[0] == "["]
    )
    assert {answer["id"]: answer["result"] for answer in json.loads(batch)} == {"a": {}, "b": {}}


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def run(id, code, **arguments):
    return request(id, "tools/call", name="eval", arguments={"code": code, **arguments})


def cancellation(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


class Wire:
    def __init__(self, process):
        self._input, self._lines = process.stdin, queue.Queue()
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)]).start()

    def send(self, message):
        print(message if isinstance(message, str) else json.dumps(message), file=self._input)
        self._input.flush()

    def ask(self, message):
        self.send(message)
        return json.loads(self._lines.get(timeout=PATIENCE))


@pytest.fixture
def wire(binary, environment, workspace):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([binary, "mcp"], env=environment, cwd=workspace, **pipes)
    try:
        wire = Wire(process)
        about = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        greeting = wire.ask(request(0, "initialize", protocolVersion="2025-03-26", **about))
        assert greeting["result"]["protocolVersion"] == "2025-03-26"
        wire.send([{"jsonrpc": "2.0", "method": "notifications/initialized"}])
        yield wire
        process.stdin.close()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()


def test_a_clients_odd_request_is_mended_or_refused_by_its_id(wire):
    assert "| 65533" in str(wire.ask(run(1, "ord('\ud83d')")))
    for code, complaint in (DEEP, "cannot be read"), (f'"{"#" * (17 << 20)}"', "over 16 MiB"):
        refusal = wire.ask(json.dumps(run("odd", "CODE")).replace('"CODE"', code))
        assert refusal["id"] == "odd" and complaint in refusal["error"]["message"]
    for unanswered in "not json", "", "[INFO] hello", '{"method": 1, "params": {"id": 9}}':
        wire.send(unanswered)
    assert wire.ask(request(2, "ping")) == {"jsonrpc": "2.0", "id": 2, "result": {}}


def test_a_clients_batch_gets_one_reply(wire):
    batch = [run(1, "6 * 7"), cancellation(99), request("two", "tools/list"), request(3, "x"), 4]
    replies = {answer["id"]: answer for answer in wire.ask(batch)}
    assert replies.keys() == {1, "two", 3, None}
    assert "| 42" in str(replies[1]) and replies["two"]["result"]["tools"][0]["name"] == "eval"
    assert (replies[3]["error"]["code"], replies[None]["error"]["code"]) == (-32601, -32600)
    for refused in [], [request(n, "ping") for n in range(1025)]:
        assert wire.ask(refused)["error"]["code"] == -32600


def test_a_batch_holds_up_no_other_request_and_does_not_wait_for_a_cancelled_one(wire):
    wire.send([run(1, GATED, timeout=50), request(2, "ping")])
    assert wire.ask(request(3, "ping"))["id"] == 3
    assert [answer["id"] for answer in wire.ask(cancellation(1))] == [2]
