"""`allowHosts`: cells reach the listed hosts with no set-up, and nothing else."""

import json
import re
import subprocess
import urllib.error
import urllib.request

import pytest
from support.client import Refusal

levels = pytest.mark.parametrize("sandbox", ["strict", "basic"])
schemes = pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])

CLIENTS = {
    "requests": "import requests; r = requests.get(URL); r.raise_for_status(); print(r.text)",
    "httpx": "import httpx; print(httpx.get(URL, follow_redirects=True).raise_for_status().text)",
    "urllib": "import urllib.request; print(urllib.request.urlopen(URL).read().decode())",
    "aiohttp": "import aiohttp\nasync with aiohttp.ClientSession(raise_for_status=True) as s:\n"
    "    print(await (await s.get(URL)).text())",
    "curl": "import subprocess; subprocess.run(['curl', '-fsSL', URL], check=True); print()",
}


def get(manager, url, client="urllib"):
    return manager.py(CLIENTS[client].replace("URL", repr(url)))


def connections(manager):
    manager.call("status")
    events = [event for event in manager.events if event["type"] == "network"]
    return [(event["host"], event["port"], event["allowed"]) for event in events]


@levels
@schemes
def test_each_client_reaches_a_listed_host_and_no_other(serve, web, trusting, sandbox, tls):
    listed, other, manager = web(tls), web(tls), serve(env=trusting)
    manager.open(sandbox=sandbox, allowHosts=[listed.host])
    for client in CLIENTS:
        assert get(manager, listed.url, client)["output"] == "hello\n", client
        for url in (other.url, f"{listed.url}/redirect?to={other.url}"):
            cell = get(manager, url, client)
            assert cell["state"] == "failed", client
            assert re.search(rf"\[cellkeep: {other.host} is not .*`allowHosts`", cell["output"])
    assert other.asked == []
    assert not any("Proxy-Authorization" in headers for _, headers in listed.asked)


@levels
def test_no_socket_gets_past_the_gateway(manager, web, sandbox):
    listed = web()
    manager.open(sandbox=sandbox, allowHosts=[listed.host])
    manager.py(f"import ctypes, socket; there = ('127.0.0.1', {listed.port})")
    manager.py("libc = ctypes.CDLL(None)")
    request = "b'GET / HTTP/1.0\\r\\n\\r\\n'"
    for code in [
        "socket.create_connection(there)",
        f"socket.socket().sendto({request}, socket.MSG_FASTOPEN, there)",
        "socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', there[1]))",
        "s = socket.socket(); libc.connect(s.fileno(), bytes(16), 16); s.connect(there)",
        "s = socket.socket(type=socket.SOCK_DGRAM); s.connect(there); s.send(b'x'); s.recv(1)",
    ]:
        cell = manager.py(code)
        assert cell["state"] == "failed", code
        assert "Hint: " in cell["error"]["traceback"], cell
    assert listed.asked == []
    assert get(manager, listed.url)["output"] == "hello\n"


@pytest.mark.namespaces
def test_a_name_lookup_fails_with_a_hint_that_names_the_host(manager):
    manager.open(sandbox="strict", allowHosts=["listed.test"])
    report = manager.py("import socket; socket.create_connection(('other.test', 5432))")["error"]
    assert re.search("Hint: other.test .*`allowHosts`.*listed.test", report["traceback"])


def test_under_basic_a_socket_cannot_listen_even_after_the_gateway_hangs_up(manager):
    manager.open(sandbox="basic", allowHosts=["listed.test"])
    manager.py("import socket; s = socket.socket()")
    assert manager.py("s.listen()")["error"]["name"] == "OSError"
    assert "400" in manager.py("s.send(b'nonsense\\n\\n'); s.makefile('rb').read()")["value"]
    assert manager.py("s.shutdown(socket.SHUT_RDWR)")["kernelState"] == "kept"
    assert manager.py("s.listen()")["error"]["name"] == "OSError"


@levels
def test_a_listed_name_leads_to_a_private_address_only_if_that_is_listed(serve, web, sandbox):
    server, unused = web(), "listed.test"
    name = f"localhost:{server.port}"
    for also, output in [(unused, f"{name} leads to the private address"), (server.host, "hello")]:
        manager = serve("--sandbox", sandbox, "--allow-hosts", f"{name},{also}")
        assert output in get(manager, f"http://{name}")["output"]
    assert len(server.asked) == 1


@pytest.mark.namespaces
@pytest.mark.parametrize("listed", ["listed.test", "127.0.0.1:1"])
def test_a_cells_own_servers_keep_working(manager, listed):
    manager.open(sandbox="strict", allowHosts=[listed])
    manager.call("subscribe")
    port = manager.py("""
import http.server as h, threading
class Own(h.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response_only(200); self.end_headers(); self.wfile.write(b'own')
server = h.HTTPServer(('127.0.0.1', 0), Own)
threading.Thread(target=server.serve_forever, daemon=True).start()
server.server_port""")["value"]
    for client in CLIENTS:
        for host in ("127.0.0.1", "localhost"):
            assert get(manager, f"http://{host}:{port}", client)["output"] == "own\n"
    assert connections(manager) == []


@levels
def test_git_and_a_model_hubs_client_need_no_set_up(serve, web, trusting, sandbox, tmp_path):
    make = "git init -q -b main a; cd a; echo text >f; git add f; git commit -qm f"
    make += "; git clone -q --bare . ../files/r.git; git -C ../files/r.git update-server-info"
    who = {
        f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    subprocess.run(["sh", "-ec", make], cwd=tmp_path, env={**who, "PATH": "/usr/bin"}, check=True)
    server, manager = web(tls=True), serve(env=trusting)
    manager.open(sandbox=sandbox, allowHosts=[server.host])
    code = f"git clone -q {server.url}/files/r.git && cat r/f"
    assert manager.call("run", language="bash", code=code)["output"] == "text\n"
    cell = manager.py(f"""
from huggingface_hub import hf_hub_download
open(hf_hub_download('a/b', 'config.json', endpoint={server.url!r})).read()""")
    assert cell.get("value") == "'hello'", cell


@levels
def test_the_gateway_outlives_a_rollback_and_a_reset(manager, web, sandbox):
    server = web()
    manager.open(sandbox=sandbox, allowHosts=[server.host])
    manager.py(f"import requests; s = requests.Session(); s.get({server.url!r})")
    assert manager.py("import ctypes; ctypes.string_at(0)")["kernelState"] == "rolledBack"
    assert manager.py(f"s.get({server.url!r}).text")["value"] == "'hello'"
    manager.py("", reset=True)
    assert get(manager, server.url)["output"] == "hello\n"


def test_the_port_is_useless_without_its_password_and_to_other_sessions(manager, web):
    server = web()
    manager.open(sandbox="basic", allowHosts=[server.host])
    manager.open("other", sandbox="basic", allowHosts=["listed.test"])
    proxy = manager.py("import os; print(os.environ['HTTP_PROXY'])")["output"].strip()

    def through(proxy):
        handler = urllib.request.ProxyHandler({"http": proxy})
        return urllib.request.build_opener(handler).open(server.url).read()

    assert through(proxy) == b"hello"
    with pytest.raises(urllib.error.HTTPError, match="407"):
        through(re.sub(r"//.*@", "//cellkeep:wrong@", proxy))
    code = f"import requests; requests.get({server.url!r}, proxies={{'http': {proxy!r}}})"
    assert manager.py(code, session="other")["state"] == "failed"
    assert len(server.asked) == 1


def test_connections_past_the_limit_are_refused_until_some_close(manager, web):
    server = web()
    manager.open(allowHosts=[server.host])
    manager.py("""
import os, socket
gateway = ('127.0.0.1', int(os.environ['HTTP_PROXY'].rsplit(':', 1)[1]))
held = [socket.create_connection(gateway) for _ in range(256)]
for s in held: s.send(b'GET / HTTP/1.1\\r\\n\\r\\n'); s.recv(9999)""")
    assert "may have 256 connections" in get(manager, server.url)["output"]
    manager.py("for s in held: s.shutdown(socket.SHUT_WR); s.makefile('rb').read()")
    assert get(manager, server.url)["output"] == "hello\n"


@schemes
def test_a_large_download_passes_in_constant_memory(serve, web, trusting, tls):
    server, manager = web(tls), serve(env=trusting)
    manager.open(allowHosts=[server.host])
    get(manager, server.url)

    def peak():
        status = open(f"/proc/{manager.process.pid}/status").read()  # noqa: SIM115
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    before = peak()
    cell = manager.call("run", language="bash", code=f"curl -sS {server.url}/large | wc -c")
    assert int(manager.call("wait", cellId=cell["runId"])["output"]) == 200 << 20
    assert peak() - before < 30 << 20


def test_each_connection_is_an_event_and_a_line_of_the_daemons_log(cli, web):
    listed, other = web(), web()
    cli.serve("--allow-host", listed.host)
    client = cli.connect()
    client.call("subscribe")
    log = cli.state_dir / "egress.log"
    log.write_bytes(b"\n" * (5 << 20))
    ids = [get(client, f"{server.url}/path?key=private")["cellId"] for server in (listed, other)]
    expected = [("127.0.0.1", listed.port, True), ("127.0.0.1", other.port, False)]
    assert connections(client) == expected
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["host"], line["port"], line["allowed"]) for line in lines] == expected
    assert [(line["session"], line["cellId"]) for line in lines] == [("default", id) for id in ids]
    assert "private" not in log.read_text()
    assert log.with_suffix(".log.1").exists()


@pytest.mark.parametrize(
    ("most", "settings", "is_allowed"),
    [
        ("hosts", {"network": True}, False),
        ("hosts", {"sandbox": "off"}, False),
        ("none", {"allowHosts": ["listed.test"]}, False),
        ("none", {"secrets": {"HOME": ["listed.test"]}}, False),
        ("none", {"packages": "allow"}, False),
        ("none", {}, True),
        ("hosts", {"allowHosts": ["listed.test"], "packages": "allow"}, True),
    ],
)
def test_the_operator_bounds_what_a_session_may_have(serve, most, settings, is_allowed):
    manager = serve("--network-max", most)
    if is_allowed:
        assert manager.open(**settings)["settings"]["packages"] == settings.get("packages", "deny")
    else:
        with pytest.raises(Refusal, match="networkMax"):
            manager.open(**settings)


@pytest.mark.parametrize("entry", ["https://u:private@listed.test/", "*", "listed.test:0"])
def test_an_entry_that_is_no_host_is_refused_without_being_quoted(manager, entry):
    with pytest.raises(Refusal, match="Host 2 of allowHosts") as refusal:
        manager.open(allowHosts=["listed.test", entry])
    assert "private" not in str(refusal.value)
