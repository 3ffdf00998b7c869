"""TCP, UDP and Unix sockets, against listeners that each test makes on this machine's loopback."""

import ctypes
import socket
import ssl
import subprocess
import threading
import uuid

import pytest
from hosts.fixtures import LEVELS, SYSTEM_PYTHON, denied, on, value
from hosts.restrict import LANDLOCK_CREATE_RULESET
from support.client import eventually

CONNECT = "import socket; s = socket.socket(socket.{}); s.connect({!r}); s.send(b'hello')"


def received(listener):
    listener.settimeout(30)
    if listener.type == socket.SOCK_DGRAM:
        return listener.recv(64)
    with listener.accept()[0] as connection:
        return connection.recv(64)


def assert_silent(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.recv(64) if listener.type == socket.SOCK_DGRAM else listener.accept()


def test_tcp_needs_the_network_setting(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = CONNECT.format("AF_INET", listener.getsockname())
        assert "`network`" in denied(box.open().py(code))
        assert_silent(listener)
        for session in [box.open_free(), box.open(network=True)]:
            value(session.py(code))
            assert received(listener) == b"hello"


def test_udp_needs_the_network_setting(box):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        code = (
            "import socket; s = socket.socket(type=socket.SOCK_DGRAM)\n"
            f"s.connect({listener.getsockname()!r}); s.send(b'hello')"
        )
        # Under strict the datagram goes to the kernel's own loopback, where nothing listens.
        box.open().py(code)
        assert_silent(listener)
        for session in [box.open_free(), box.open(network=True)]:
            value(session.py(code))
            assert received(listener) == b"hello"


def test_a_cells_server_is_reached_only_with_the_network_setting(box):
    code = (
        "import socket; s = socket.socket(); s.bind(('127.0.0.1', 0)); s.listen()\n"
        "import os; os.fstat(s.fileno()).st_ino"
    )

    def listens_on_the_host(session):
        with open("/proc/net/tcp") as table:
            return session.py(code).get("value") in [row.split()[9] for row in table]

    assert listens_on_the_host(box.open(network=True))
    assert not listens_on_the_host(box.open())


@pytest.mark.parametrize("network", [False, True])
def test_a_unix_socket_outside_needs_a_write_grant(box, network):
    path = str(box.outside / "service")
    (box.workspace / "link").symlink_to(path)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        refusing = [box.open(network=network), box.open(network=network, read=[box.outside])]
        allowing = [box.open_free(), box.open(network=network, write=[box.outside])]
        for way in [path, "../outside/service", "link"]:
            code = CONNECT.format("AF_UNIX", way)
            for session in refusing:
                denied(session.py(code))
                assert_silent(listener)
            for session in allowing:
                value(session.py(code))
                assert received(listener) == b"hello"


@on(*LEVELS)
def test_a_unix_socket_beside_the_interpreter_is_reached_only_on_older_linux(box):
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", box.outside], check=True)
    python, path = box.outside / "bin/python", str(box.outside / "lib/service")
    landlock = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    with socket.create_server(path, family=socket.AF_UNIX):
        value(box.open_free(python=python).py(CONNECT.format("AF_UNIX", path)))
        cell = box.open(python=python).py(CONNECT.format("AF_UNIX", path))
        (value if box.level == "strict" and landlock < 9 else denied)(cell)


@pytest.mark.parametrize("network", [False, True])
def test_an_abstract_socket_is_out_of_reach(box, network):
    name = f"\0cellkeep-test-{uuid.uuid4()}"
    with socket.create_server(name, family=socket.AF_UNIX) as listener:
        code = CONNECT.format("AF_UNIX", name)
        denied(box.open(network=network).py(code))
        assert_silent(listener)
        value(box.open_free().py(code))
        assert received(listener) == b"hello"


@pytest.mark.parametrize("making", ["socket.socket(*kind)", "socket.socketpair(*kind)[0]"])
def test_a_datagram_cannot_be_sent_to_a_unix_socket_outside(box, making):
    path = str(box.outside / "log")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path)
        code = (
            "import socket; kind = socket.AF_UNIX, socket.SOCK_DGRAM\n"
            f"{making}.sendto(b'hello', {path!r})"
        )
        denied(box.open().py(code))
        denied(box.open(read=[box.outside]).py(code))
        assert_silent(listener)
        value(box.open_free().py(code))
        assert received(listener) == b"hello"


def test_the_managers_socket_is_out_of_reach(box):
    free = box.open_free()
    (path,) = eventually(lambda: [it for it in box.host.state.rglob("*") if it.is_socket()])
    code = f"import socket; socket.socket(socket.AF_UNIX).connect({str(path)!r})"
    value(free.py(code))
    denied(box.open(network=True).py(code))
    if box.level == "strict":
        denied(box.open(write=[box.host.state.parent]).py(code))


def test_a_connection_that_waits_holds_up_no_other(box):
    code = """
import socket, threading
def server(name):
    listener = socket.create_server(name, family=socket.AF_UNIX, backlog=0)
    return listener, lambda: socket.socket(socket.AF_UNIX).connect(name)
(full, to_full), (free, to_free) = server('full'), server('free')
to_full()
waiting = threading.Thread(target=to_full); waiting.start()
to_free()
full.accept(); waiting.join()
"""
    value(box.open(read=[box.outside]).py(code))


@pytest.fixture
def tls_server(box):
    key, certificate = box.outside / "key.pem", box.workspace / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def serve_twice():
        for _ in range(2):
            with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nsecure")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        threading.Thread(target=serve_twice, daemon=True).start()
        yield listener.getsockname()[1]


def test_names_and_tls_work_with_the_network_setting(box, tls_server):
    session = box.open(network=True)
    blocking = f"""
import ssl, urllib.request
trust = ssl.create_default_context(cafile='certificate.pem')
direct = urllib.request.ProxyHandler({{}}), urllib.request.HTTPSHandler(context=trust)
urllib.request.build_opener(*direct).open('https://localhost:{tls_server}/').read()
"""
    assert value(session.py(blocking)) == "b'secure'"
    waiting = f"""
import asyncio
reader, writer = await asyncio.open_connection('localhost', {tls_server}, ssl=trust)
writer.write(b'GET / HTTP/1.0\\r\\n\\r\\n')
(await reader.readuntil(b'secure'))[-6:]
"""
    assert value(session.py(waiting)) == "b'secure'"


def test_the_systems_certificate_authorities_are_loaded(box):
    code = (
        "import os, ssl; os.environ.pop('SSL_CERT_FILE', 0); os.environ.pop('SSL_CERT_DIR', 0)\n"
        "paths = ssl.get_default_verify_paths(); trust = ssl.create_default_context()\n"
        "if not paths.cafile: trust.load_verify_locations(paths.capath + '/ca-certificates.crt')\n"
        "trust.cert_store_stats()['x509_ca']"
    )
    assert int(value(box.open(network=True).py(code))) == int(value(box.open_free().py(code))) > 0
