"""A small client of the wire protocol, independent of the one that cellkeep ships."""

import contextlib
import itertools
import json
import socket
import subprocess
import threading
import time
from concurrent.futures import Future

# Only a hang takes this long, however loaded the machine is.
PATIENCE = 90


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data, self.kind = error["code"], error["data"], error["data"]["kind"]


def eventually(look, what="the condition"):
    """Polls for what no event announces, and returns the first true result."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


class Client:
    """`tools` maps host tool names to functions. `messages` holds all that is not an answer."""

    def __init__(self, reader, writer):
        self.tools, self.messages = {}, []
        self._writer, self._pending, self._ids = writer, {}, itertools.count(1)
        self._writing, self._arrival = threading.Lock(), threading.Condition()
        self._ended = False
        threading.Thread(target=self._read, args=(reader,), daemon=True).start()

    @classmethod
    def connect(cls, path):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(path))
        client = cls(connection.makefile("rb"), connection.makefile("wb"))
        client.socket = connection
        return client

    def disconnect(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def start(self, method, **params):
        number, future = next(self._ids), Future()
        with self._arrival:
            if self._ended:
                raise EOFError("the manager has ended")
            self._pending[number] = future
        self.send(id=number, method=method, params=params)
        return future

    def call(self, method, **params):
        return self.start(method, **params).result(PATIENCE)

    def py(self, code, **params):
        return self.call("run", language="py", code=code, **{"timeout": PATIENCE - 10, **params})

    def js(self, code, **params):
        return self.call("run", language="js", code=code, **{"timeout": PATIENCE - 10, **params})

    def open(self, session="default", tools=None, **settings):
        settings = json.loads(json.dumps(settings, default=str))
        return self.call("session.open", session=session, settings=settings, tools=tools)

    def until_output(self, cell, text):
        """Waits until a live cell has written `text`, and returns the cell as it is then."""

        def look():
            seen = self.call("peek", cellId=cell["runId"])
            assert text in seen["output"] or "kernelState" not in seen, seen
            return text in seen["output"] and seen

        return eventually(look, f"the output {text!r}")

    def until_message(self, matches):
        with self._arrival:
            found = self._arrival.wait_for(
                lambda: next(filter(matches, self.messages), None), PATIENCE
            )
        assert found, self.messages[-5:]
        return found

    def until_event(self, **fields):
        def matches(message):
            return message.get("method") == "event" and fields.items() <= message["params"].items()

        return self.until_message(matches)["params"]

    @property
    def events(self):
        return [message["params"] for message in self.messages if message.get("method") == "event"]

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def write(self, data):
        with self._writing:
            self._writer.write(data)
            self._writer.flush()

    def _read(self, reader):
        with contextlib.suppress(OSError):
            for line in reader:
                if line.endswith(b"\n"):
                    self._take(json.loads(line))
        with self._arrival:
            self._ended = True
        for future in self._pending.values():
            future.set_exception(EOFError("the manager has ended"))

    def _take(self, message):
        future = None if "method" in message else self._pending.pop(message["id"], None)
        if future and "error" in message:
            future.set_exception(Refusal(message["error"]))
        elif future:
            future.set_result(message["result"])
        else:
            with self._arrival:
                self.messages.append(message)
                self._arrival.notify_all()
            if message.get("method") == "tool.call" and message["params"]["name"] in self.tools:
                threading.Thread(target=self._serve_tool, args=(message,), daemon=True).start()

    def _serve_tool(self, request):
        try:
            reply = {
                "result": self.tools[request["params"]["name"]](request["params"]["arguments"])
            }
        except Exception as error:
            reply = {"error": {"code": 1, "message": str(error)}}
        # The test may have ended without waiting for this call.
        with contextlib.suppress(ValueError, BrokenPipeError):
            self.send(id=request["id"], **reply)


class PrivateManager(Client):
    """A `cellkeep serve --stdio` process."""

    def __init__(self, command, **popen):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(list(map(str, command)), **pipes, **popen)
        super().__init__(self.process.stdout, self.process.stdin)

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
