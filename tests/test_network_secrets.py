"""`secrets`: a cell uses a value that it never sees."""

import base64
import json
import re
from pathlib import Path

import cellkeep
import psutil
import pytest
from support.client import Refusal

levels = pytest.mark.parametrize("sandbox", ["strict", "basic"])
VALUE = 'real+7f3a/"e1'
PREPARE = """
import os, requests
key = os.environ['TOKEN']
def ask(url, **options):
    return requests.get(url, **{'headers': {'Authorization': 'Bearer ' + key}, **options})
print(key)"""


@pytest.fixture
def start(serve, trusting):
    """A manager whose session has the secret for these hosts, and the stand-in."""

    def start(hosts, env=trusting, **settings):
        manager = serve(env={**env, "TOKEN": VALUE + "\n"})
        manager.open(secrets={"TOKEN": hosts}, **settings)
        return manager, manager.py(PREPARE)["output"].strip()

    return start


def answer(manager, code):
    cell = manager.py(f"import json; print(json.dumps({code}))")
    assert cell["state"] == "completed", cell
    return json.loads(re.sub(r"\[cellkeep: .*\n", "", cell["output"]))


@levels
@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_its_own_host_gets_the_value_and_the_cell_gets_the_stand_in_back(start, web, sandbox, tls):
    own, other = web(tls), web(tls)
    manager, key = start([own.host], sandbox=sandbox, allowHosts=[other.host])
    manager.py(f"r = ask({own.url!r} + '/echo', data=key)")
    echo, headers, reason = answer(manager, "[r.json(), dict(r.headers), r.reason]")
    assert echo == [f"Bearer {key}", f"Bearer%20{key}", "", key]
    assert (headers["X-Seen"], reason) == (f"Bearer {key}", "OK")
    assert answer(manager, f"ask({own.url!r} + '/drip').text") == f"Bearer {key}"
    assert own.keys == [f"Bearer {VALUE}"] * 2

    assert answer(manager, f"ask({other.url!r}).text") == "hello"
    assert other.keys == [f"Bearer {key}"]


def test_every_language_and_client_can_use_it(start, web):
    server = web(tls=True)
    manager, key = start([server.host])
    code = f"""
import aiohttp, httpx, urllib.request as u
url, headers = {server.url!r}, {{'Authorization': key}}
httpx.get(url, headers=headers); u.urlopen(u.Request(url, headers=headers))
async with aiohttp.ClientSession() as s: await s.get(url, headers=headers)"""
    assert manager.py(code)["state"] == "completed"
    code = f'curl -sS -H "Authorization: $TOKEN" {server.url}/drip'
    assert manager.call("run", language="bash", code=code)["output"] == key
    assert server.keys == [VALUE] * 4


def test_basic_authentication_carries_it_and_hides_it(start, web):
    server = web(tls=True)
    manager, key = start([server.host])
    echo = answer(manager, f"requests.get({server.url!r} + '/echo', auth=('me', key)).json()")

    def basic(password):
        return "Basic " + base64.b64encode(f"me:{password}".encode()).decode()

    assert server.keys == [basic(VALUE)]
    assert (echo[0], echo[2]) == (basic(key), f"me:{key}")
    assert base64.b64encode(f"me:{VALUE}".encode()).decode()[:12] not in echo[1]


def test_it_is_not_sent_to_a_host_whose_certificate_is_not_trusted(start, web):
    server = web(tls=True)
    manager, _ = start([server.host], env={})
    status, text = answer(manager, f"[(r := ask({server.url!r})).status_code, r.text]")
    assert (status, "certificate" in text, server.asked) == (502, True, [])


def test_only_a_loopback_address_gets_it_without_tls(start, web):
    plain, secure = web(), web(tls=True)
    names = [f"localhost:{server.port}" for server in (plain, secure)]
    manager, _ = start(names, allowHosts=[plain.host, secure.host])
    assert "only over TLS" in answer(manager, f"ask('http://{names[0]}').text")
    assert answer(manager, f"requests.get('http://{names[0]}').text") == "hello"
    assert answer(manager, f"ask('https://{names[1]}').text") == "hello"
    assert (plain.keys, secure.keys) == ([None], [f"Bearer {VALUE}"])


def test_a_cell_can_neither_name_another_site_nor_get_a_compressed_echo(start, web):
    server = web(tls=True)
    manager, _ = start([server.host])
    headers = "{'Host': 'other.test', 'Accept-Encoding': 'gzip', 'Authorization': key}"
    text = answer(manager, f"ask({server.url!r} + '/gzip', headers={headers}).text")
    ((_, seen),) = server.asked
    assert (seen["Host"], seen["Accept-Encoding"]) == (server.host, "identity")
    assert "compressed its answer" in text


def test_it_works_beside_the_whole_network(start, web):
    own, other = web(tls=True), web(tls=True)
    manager, key = start([own.host], network=True)
    assert answer(manager, f"[ask(url).text for url in {[own.url, other.url]}]") == ["hello"] * 2
    assert (own.keys, other.keys) == ([f"Bearer {VALUE}"], [f"Bearer {key}"])


def holds(process, text):
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(end, 16) for end in span.split("-"))
            if rights.startswith("rw") and memory.seek(start) and text in memory.read(end - start):
                return True
    return False


@pytest.mark.root
@levels
def test_the_value_is_in_no_process_file_or_message(cli, web, trusting, sandbox):
    server, value = web(tls=True), "real-" + "7f3a" * 4
    flags = ["--sandbox", sandbox, "--secret", f"TOKEN={server.host}", "--env", "TOKEN"]
    daemon = psutil.Process(cli.serve(*flags, env={**trusting, "TOKEN": value}).pid)
    client = cli.connect()
    client.call("subscribe")
    key = client.py(PREPARE)["output"].strip()
    cell = client.py(f"r = ask({server.url!r} + '/echo'); print(r.text, r.headers)", timeout=0)
    said = [client.call("wait", cellId=cell["runId"]), client.open()]
    said += [client.call("run", language="bash", code="env"), client.messages]
    assert server.keys == [f"Bearer {value}"]
    assert value not in json.dumps(said)
    assert holds(daemon, value.encode())
    kernels = [it for it in daemon.children(recursive=True) if it.name() != "kernel-copy"]
    assert any(holds(it, key.encode()) for it in kernels)
    assert not any(holds(it, value.encode()) for it in kernels)
    files = [path for path in cli.state_dir.rglob("*") if path.is_file()]
    assert not any(value.encode() in path.read_bytes() for path in files)


def test_a_secret_that_is_unset_or_has_no_host_is_refused(serve, cli):
    with pytest.raises(Refusal, match='"TOKEN", which must be set'):
        serve(env={"TOKEN": None}).open(secrets={"TOKEN": ["listed.test"]})
    assert "NAME=HOST" in cli.run("serve", "--stdio", "--secret", "TOKEN", exits=2).stderr


def test_flags_the_config_file_and_the_client_spell_it_their_own_way(serve, as_installed, tmp_path):
    expected = {"HOME": ["a.test", "*.b.test:8"], "PATH": ["c.test"]}
    config = tmp_path / "secrets.toml"
    config.write_text('[secrets]\nHOME = ["A.test", "*.b.test:8"]\nPATH = ["c.test"]\n')
    for flags in (
        ["--secret", "HOME=a.test", "--secret", "HOME=*.b.test:8,PATH=c.test"],
        ["--config", config],
    ):
        assert serve(*flags).open()["settings"]["secrets"] == expected
    with cellkeep.Manager(secrets=expected) as manager:
        cell = manager.session("a").run("echo $CELLKEEP_HOSTS", language="bash")
    assert cell.output == "a.test, *.b.test:8, c.test\n"
