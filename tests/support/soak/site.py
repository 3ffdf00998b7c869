"""A web server on loopback that keeps nothing but the paths of the requests under way."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        """Answers `half` and the path. Under `/stall` the path never comes."""
        self.server.open_paths.add(self.path)
        try:
            self.send_response(200)
            self.send_header("Content-Length", 4 + len(self.path))
            self.end_headers()
            self.wfile.write(b"half")
            if self.path.startswith("/stall"):
                self.rfile.read()
            else:
                self.wfile.write(self.path.encode())
        finally:
            self.server.open_paths.discard(self.path)


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host, self.open_paths = f"127.0.0.1:{self.server_address[1]}", set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Cells are stopped in the middle of their requests."""
