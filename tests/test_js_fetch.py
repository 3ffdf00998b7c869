"""JavaScript's fetch, against servers on 127.0.0.1."""

import contextlib
import json
import select
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from support.client import PATIENCE, eventually
from support.js import SLEEP, STUCK, begin, error, stopped, value

SCRIPT = Path(__file__).resolve().parent.parent / "fixtures/javascript/fetch.js"
MIB = 1 << 20


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        self.body = self.read_body()
        route = url.path.split("/")[1]
        self.server.asked.append(route)
        with contextlib.suppress(ConnectionError):
            getattr(self, f"serve_{route}")(**dict(parse_qsl(url.query)))
        self.server.ended.append(route)

    do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def reply(self, status=200, body=b"", headers=()):
        self.send_response(int(status))
        for name, text in headers:
            self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve_text(self):
        marks = [("x-mark", "é"), ("x-mark", "b"), ("set-cookie", "a=1"), ("set-cookie", "b=2")]
        self.reply(body="\ufeffhé😀".encode(), headers=marks)

    def serve_echo(self, **_):
        headers = {name.lower(): text for name, text in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "body": self.body.hex()}
        self.reply(body=json.dumps({**seen, "headers": headers}).encode())

    def serve_size(self):
        self.reply(body=str(len(self.body)).encode())

    def serve_status(self, code):
        self.reply(code)

    def serve_redirect(self, status, to):
        self.reply(status, headers=[("location", to)])

    def serve_chain(self, left):
        self.reply(302 if int(left) else 200, headers=[("location", f"?left={int(left) - 1}")])

    def serve_cut(self):
        self.reply(body=b"half", headers=[("content-length", "8")])

    def serve_endless(self, mebibytes=1024):
        self.reply()
        for _ in range(int(mebibytes)):
            self.wfile.write(bytes(MIB))
            self.server.mebibytes += 1

    def serve_silent(self):
        """Ends when the client hangs up."""
        select.select([self.connection], [], [], 2 * PATIENCE)

    def serve_stall(self):
        self.reply(body=b"first")
        self.serve_silent()

    def serve_gate(self):
        self.server.gate.wait(PATIENCE)
        self.reply(body=b"opened")


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.asked, self.ended, self.mebibytes, self.gate = [], [], 0, threading.Event()

    def until_asked(self, route, count=1):
        eventually(lambda: self.asked.count(route) >= count, f"a request for {route}")

    def until_ended(self, route, count=1):
        eventually(lambda: self.ended.count(route) >= count, f"the end of {route}")


def serving():
    with Server() as started:
        threading.Thread(target=started.serve_forever, args=(0.02,), daemon=True).start()
        yield started
        started.gate.set()
        started.shutdown()


@pytest.fixture
def server():
    yield from serving()


@pytest.fixture
def other():
    yield from serving()


def connect(manager, server, **settings):
    manager.open(**(settings or {"allowHosts": [server.host]}))
    value(manager, f"const HERE = '{server.url}'; {SLEEP}")
    return manager


@pytest.fixture
def online(manager, server):
    return connect(manager, server)


@pytest.mark.parametrize("setting", ["allowHosts", "network"])
def test_fetch_does_what_nodes_does(manager, server, other, setting):
    script = f"const HERE = '{server.url}', THERE = '{other.url}';\n{SCRIPT.read_text()}"
    node = subprocess.run(
        ["node", "-"], input=script, capture_output=True, text=True, timeout=PATIENCE, check=True
    )
    assert node.stdout.endswith("badJson throws SyntaxError\n")
    permission = {"allowHosts": [server.host, other.host], "network": True}[setting]
    manager.open(headBytes=MIB, maxColumns=1 << 16, **{setting: permission})
    cell = manager.js(script)
    assert cell["state"] == "completed", cell
    assert cell["output"].splitlines() == node.stdout.splitlines()


def test_without_permission_it_names_the_host_and_the_setting(manager, server):
    code = f"(await fetch('{server.url}/text')).status"
    refusal = error(manager, code)
    assert refusal["name"] == "TypeError"
    assert "127.0.0.1" in refusal["message"]
    assert "allowHosts" in refusal["message"]
    assert code in refusal["traceback"]
    assert server.asked == []
    manager.open("listed", allowHosts=[server.host])
    assert value(manager, code, session="listed") == "200"


def test_each_hop_is_judged(online, server, other):
    code = "(await fetch(`${HERE}/redirect?status=302&to=%s/text`)).status"
    assert value(online, code % server.url) == "200"
    assert other.host in error(online, code % other.url)["message"]
    assert other.host in error(online, f"await fetch('{other.url}/text')")["message"]
    assert other.asked == []


def test_a_cell_cannot_frame_the_message_or_name_another_host(online, server):
    headers = "{ host: 'other.invalid', 'content-length': 1, 'accept-encoding': 'gzip' }"
    cell = online.js(
        f"const init = {{ method: 'POST', body: 'abc', headers: {headers} }}\n"
        "print(await (await fetch(`${HERE}/echo`, init)).text())"
    )
    seen = json.loads(cell["output"])
    assert (seen["headers"]["host"], seen["body"]) == (server.host, b"abc".hex())
    assert "gzip" not in seen["headers"].get("accept-encoding", "")


def test_https_checks_the_certificate(serve, web, trusting):
    site = web(tls=True)
    code = f"await (await fetch('{site.url}')).text()"
    assert value(connect(serve(env=trusting), site), code) == "'hello'"
    assert "certificate" in error(connect(serve(), site), code)["message"]
    assert len(site.asked) == 1


def test_the_host_gets_a_secret_and_the_cell_its_stand_in(serve, web, trusting):
    site, secret = web(tls=True), "real-value-of-the-token"
    manager = serve(env={**trusting, "API_TOKEN": secret})
    connect(manager, site, secrets={"API_TOKEN": [site.host]})
    assert value(manager, f"JSON.stringify(env()).includes('{secret}')") == "false"
    code = """
        const headers = { authorization: env('API_TOKEN') }
        const [echoed] = await (await fetch(`${HERE}/echo`, { headers })).json()
        echoed === env('API_TOKEN')"""
    assert value(manager, code) == "true"
    assert site.keys == [secret]


def test_a_body_larger_than_the_kernel_streams_through_it(manager, server):
    connect(manager, server, allowHosts=[server.host], memoryMb=64)
    code = """
        let size = 0
        const { body } = await fetch(`${HERE}/endless?mebibytes=200`)
        for await (const chunk of body) size += chunk.length
        size / 2 ** 20"""
    assert value(manager, code) == "200"
    whole = manager.js("await (await fetch(`${HERE}/endless?mebibytes=200`)).bytes()")
    assert whole["error"]["name"] == "MemoryError"


def test_an_unread_body_holds_the_server_back_and_lasts_across_cells(online, server):
    assert (
        online.js("const response = await fetch(`${HERE}/endless`); await sleep(1000)")["output"]
        == ""
    )
    assert server.mebibytes < 64
    code = """
        let size = 0
        for await (const chunk of response.body) if ((size += chunk.length) > 64 << 20) break"""
    value(online, code)
    server.until_ended("endless")
    assert 64 <= server.mebibytes < 256


def test_an_abort_hangs_up(online, server):
    value(online, "const controller = new AbortController(), { signal } = controller")
    value(online, "const response = await fetch(`${HERE}/stall`, { signal })")
    assert server.ended == []
    assert error(online, "controller.abort('enough'); await response.text()")["message"] == "enough"
    server.until_ended("stall")


def test_a_stop_cancels_its_cells_requests_and_no_others(online, server):
    value(online, "const earlier = await fetch(`${HERE}/text`)")
    cell = begin(
        online,
        """
        const reader = (await fetch(`${HERE}/stall`)).body.getReader()
        await reader.read()
        print('ready')
        await Promise.all([reader.read(), fetch(`${HERE}/silent`)]).finally(() => print('on'))""",
    )
    server.until_asked("silent")
    assert online.call("stop", cellId=cell["runId"])["kernelState"] == "kept"
    server.until_ended("silent")
    server.until_ended("stall")
    later = online.js("await earlier.text()")
    assert (later["value"], later["output"]) == ("'hé😀'", "")
    assert "closed, by a stop" in error(online, "await reader.read()")["message"]


def test_a_stop_lands_in_a_body_that_never_pauses(online, server):
    code = "const { body } = await fetch(`${HERE}/endless?mebibytes=100000`); print('ready')\n"
    assert stopped(online, code + "for await (const _ of body);")["kernelState"] == "kept"
    server.until_ended("endless")


def test_no_body_goes_on_with_a_gap_after_a_rollback(online, server):
    value(online, "const reader = (await fetch(`${HERE}/endless`)).body.getReader()")
    assert stopped(online, f"await reader.read(); {STUCK}")["kernelState"] == "rolledBack"
    server.until_ended("endless")
    assert "rollback" in error(online, "await reader.read()")["message"]
    assert value(online, "(await fetch(`${HERE}/text`)).status") == "200"


def test_waiting_for_the_network_counts_towards_the_timeout(online, server):
    cell = online.js("await (await fetch(`${HERE}/gate`)).text()", timeout=0.2)
    assert cell["state"] == "detached"
    server.gate.set()
    assert online.call("wait", cellId=cell["runId"], timeout=PATIENCE)["value"] == "'opened'"


def test_a_request_that_is_not_awaited_goes_on_in_a_later_cell(online, server):
    cell = online.js("const later = fetch(`${HERE}/gate`).then(it => it.text())")
    assert cell["output"] == "[requests left pending, which go on only during a later cell: 1]\n"
    server.gate.set()
    assert value(online, "await later") == "'opened'"


def test_requests_queue_beyond_64(online, server):
    code = """
        const texts = Array.from({ length: 300 }, async () => (await fetch(`${HERE}/gate`)).text())
        await sleep(500); print('ready');
        (await Promise.all(texts)).filter(text => text === 'opened').length"""
    cell = begin(online, code)
    server.until_asked("gate", 64)
    assert len(server.asked) == 64
    server.gate.set()
    assert online.call("wait", cellId=cell["runId"], timeout=PATIENCE)["value"] == "300"


def test_the_oldest_of_too_many_unread_responses_is_closed(online, server):
    code = "const all = []; for (let n = 0; n < 257; n++) all.push(await fetch(`${HERE}/text`))"
    value(online, code)
    assert "oldest of 256" in error(online, "await all[0].text()")["message"]
    assert value(online, "await all[1].text()") == "'hé😀'"


def test_a_stream_as_a_requests_body_is_bounded(online, server):
    value(
        online,
        """
        async function* parts(count) { while (count--) yield new Uint8Array(1 << 20) }
        const send = count => fetch(`${HERE}/size`, { method: 'POST', body: parts(count) })""",
    )
    assert "at most 64 MiB" in error(online, "await send(65)")["message"]
    assert server.asked == []
    assert value(online, "await (await send(64)).json()") == str(64 * MIB)


def test_a_cells_own_names_do_not_break_it(online):
    value(online, "const Promise = 0, Symbol = 0, Object = 0, Uint8Array = 0, Response = 0")
    code = """
        const { body } = await fetch(`${HERE}/text`);
        (await body.pipeThrough(new TextDecoderStream()).getReader().read()).value"""
    assert value(online, code) == "'hé😀'"
    assert (
        value(online, "var WritableStream = 1; function ReadableStream() {}; WritableStream") == "1"
    )
