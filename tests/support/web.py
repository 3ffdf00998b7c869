"""Web servers on loopback, with and without TLS, that keep what they were asked."""

import base64
import functools
import gzip
import json
import ssl
import subprocess
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import pytest


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, body=b"hello", status=200, reason=None, **headers):
        self.send_response(status, reason)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        url, key = urlsplit(self.path), self.headers.get("Authorization", "")
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path == "/redirect":
            self.reply(status=302, Location=parse_qs(url.query)["to"][0])
        elif url.path == "/echo":
            plain = base64.b64decode(key[6:]).decode() if key.startswith("Basic ") else ""
            body = json.dumps([key, quote(key, safe=""), plain, sent.decode()]).encode()
            self.reply(body, reason=f"OK {key}", X_Seen=key)
        elif url.path == "/drip":
            self.reply(b"", Content_Length=len(key))
            for byte in key.encode():
                self.wfile.write(bytes([byte]))
                time.sleep(0.002)
        elif url.path == "/gzip":
            self.reply(gzip.compress(key.encode()), Content_Encoding="gzip")
        elif url.path == "/large":
            self.reply(b"", Content_Length=200 << 20)
            for _ in range(200):
                self.wfile.write(bytes(1 << 20))
        elif "/resolve/" in url.path:
            self.reply(ETag='"abc"', X_Repo_Commit="0" * 40)
        elif url.path.startswith("/files/"):
            super().do_GET()
        else:
            self.reply()

    do_POST = do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, folder, certificate):
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.asked, self.port = [], self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client that hangs up, or distrusts the certificate, is what some tests are about."""

    @property
    def keys(self):
        return [headers.get("Authorization") for _, headers in self.asked]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with an authority, `ca.pem`, and a `server.pem` for loopback that it signed."""
    folder = tmp_path_factory.mktemp("certificates")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        {new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
        {new} -subj /CN=server -keyout key -out cert -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost
        cat key cert >server.pem"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def web(certificates, tmp_path):
    """Starts servers. `/files/` is the test's folder of that name."""
    started = []

    def start(tls=False):
        started.append(Server(tmp_path, tls and certificates / "server.pem"))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def trusting(certificates):
    """The variables of a user whose machine trusts those servers."""
    return {"SSL_CERT_FILE": certificates / "ca.pem", "SSL_CERT_DIR": None}
