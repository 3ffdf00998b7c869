"""What the gateway costs a download, and another session's stop."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from measure import Row, Samples, in_turns, pss_mib, race, timed
from wire import Cellkeep, cellkeep

SERVER = """
import http.server, ssl, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_): pass
    def do_GET(self):
        self.send_response(200); self.send_header('Content-Length', 200 * 10**6); self.end_headers()
        block = bytes(10**6)
        for _ in range(200): self.wfile.write(block)
server = http.server.ThreadingHTTPServer(('127.0.0.1', 0), Handler)
server.handle_error = lambda *_: None  # A stopped download hangs up.
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); context.load_cert_chain(sys.argv[1])
    server.socket = context.wrap_socket(server.socket, True)
print(server.server_port, flush=True)
server.serve_forever()
"""
DOWNLOAD = """
import shutil, ssl, urllib.request
def download():
    with urllib.request.urlopen(url, context=ssl._create_unverified_context()) as source:
        with open('file', 'wb') as file: shutil.copyfileobj(source, file)
"""
CERTIFICATE = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -keyout - -out -"


@contextmanager
def server(*certificate: Path) -> Iterator[str]:
    command = [sys.executable, "-c", SERVER, *map(str, certificate)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield f"127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.kill()


def stops(manager: Cellkeep, *, downloads: bool) -> Samples:
    """Of a sleeping cell, while the default session downloads over and over or does nothing."""
    code = "while True: download()" if downloads else "import time; time.sleep(600)"
    background = manager.call("run", language="py", code=code, timeout=0.3)
    samples = []
    for _ in range(10):
        code = "import time; time.sleep(600)"
        cell = manager.call("run", language="py", code=code, timeout=0.05, session="other")
        samples.append(timed(partial(manager.call, "stop", cellId=cell["runId"], ack=True)))
    manager.call("stop", cellId=background["runId"], ack=True)
    return samples


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        pem = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.pem")
        pem.write_bytes(subprocess.check_output(CERTIFICATE.split(), stderr=subprocess.DEVNULL))
        for scheme, host in [
            ("https", stack.enter_context(server(pem))),
            ("http", stack.enter_context(server())),
        ]:
            proxied = stack.enter_context(cellkeep("--allow-hosts", host))
            direct = stack.enter_context(cellkeep("--network"))
            for manager in (proxied, direct):
                manager.run("py", DOWNLOAD, inputs={"url": f"{scheme}://{host}/"})
            before = pss_mib(proxied.pid)
            works = {
                "proxied": partial(proxied.run, "py", "download()"),
                "direct": partial(direct.run, "py", "download()"),
            }
            samples = race(dict(works), 15, 1)
            remark = f"{pss_mib(proxied.pid) - before:+.1f} MiB of PSS"
            yield Row(
                f"Download 200 MB to a file by {scheme}, {remark}",
                samples.pop("proxied"),
                samples,
                1.3,
            )
        takes = {
            "proxied": partial(stops, proxied, downloads=True),
            "beside a direct one": partial(stops, direct, downloads=True),
            "beside none": partial(stops, proxied, downloads=False),
        }
        samples = in_turns(dict(takes), 5)
        yield Row(
            "Stop another session's cell beside a download", samples.pop("proxied"), samples, 1.3
        )
