"""A bare MCP client, and fixtures that start `cellkeep mcp` and configure servers for it."""

import json
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from support.client import PATIENCE, PrivateManager, eventually

ROOT = Path(__file__).resolve().parents[2]
UPSTREAM = ROOT / "fixtures/mcp/upstream.py"
OLD, NEW = "2025-11-25", "2026-07-28"
FORMS = {"elicitation": {"form": {}}}
ACCEPT = {"action": "accept", "content": {}}
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
# A cell that runs until the file `go` is in the workspace.
GATED = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
# A cell that makes the folder `started` from within a C loop, which only a kill ends.
UNINTERRUPTIBLE = (
    "import itertools, os\n"
    "sum(itertools.chain(filter(None, map(os.mkdir, ['started'])), range(10**12)))"
)


class Result(dict):
    @property
    def texts(self):
        return [block["text"] for block in self["content"] if block["type"] == "text"]

    @property
    def text(self):
        """The reply's own text, which follows any notices."""
        return self.texts[0].split("\n\n", len(self.notices))[-1]

    @property
    def notices(self):
        parts = self.texts[0].split("\n\n")
        return list(takewhile(lambda part: part.startswith("Notice: "), parts))

    @property
    def cell(self):
        return self.text.split()[1]

    @property
    def value(self):
        assert not self["isError"], self
        quoted = self.text.partition("\nValue:\n")[2].splitlines()
        return "\n".join(line[2:] for line in quoted if line.startswith("| "))


class Agent(PrivateManager):
    def greet(self, version, capabilities):
        identity = {"name": "test", "version": "1"}
        about = {
            "protocolVersion": version,
            "clientInfo": identity,
            "clientCapabilities": capabilities,
        }
        self.meta = {}
        if version == NEW:
            self.meta = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
            return self.call("server/discover")
        greeting = self.call(
            "initialize", protocolVersion=version, clientInfo=identity, capabilities=capabilities
        )
        self.send(method="notifications/initialized")
        return greeting

    def start(self, method, _meta=None, **params):
        future = super().start(method, _meta={**self.meta, **(_meta or {})}, **params)
        future.id = self._last_id
        return future

    def send(self, **message):
        if "method" in message:
            self._last_id = message.get("id")
        super().send(**message)

    def begin(self, **arguments):
        return self.start("tools/call", name="eval", arguments=arguments)

    def eval(self, **arguments):
        return Result(self.begin(**arguments).result(PATIENCE))

    def py(self, code, **arguments):
        return self.eval(language="py", code=code, **arguments)

    def js(self, code, **arguments):
        return self.eval(language="js", code=code, **arguments)

    def until_notice(self):
        return eventually(lambda: self.eval(action="list").notices, "a notice")[0]

    def until_request(self, method):
        found = self.until_message(lambda message: message.get("method") == method)
        self.messages.remove(found)
        return found

    def _take(self, message):
        if "error" in message:
            message["error"].setdefault("data", {}).setdefault("kind", None)
        super()._take(message)


def converse(model, answers, **arguments):
    """Makes a call, and gives these answers in the protocol's way. Also returns the questions."""
    call, questions = model.begin(**arguments), []
    for answer in answers:
        if model.meta:
            required = call.result(PATIENCE)
            ((key, request),) = required["inputRequests"].items()
            again = {"requestState": required["requestState"], "inputResponses": {key: answer}}
            call = model.start("tools/call", name="eval", arguments=arguments, **again)
        else:
            request = model.until_request("elicitation/create")
            model.send(id=request["id"], result=answer)
        questions.append(request["params"])
    return Result(call.result(PATIENCE)), questions


@pytest.fixture
def agent(binary, environment, workspace):
    """Starts `cellkeep mcp` and shakes hands. Cells get long to finish unless a test says less."""
    started = []

    def start(*flags, version=OLD, capabilities=None, env=None, patient=True, **popen):
        slow = {"CELLKEEP_TIMEOUT": "80", "CELLKEEP_FOREGROUND_LIMIT": "80"} if patient else {}
        variables = {**environment, **slow, **(env or {})}
        started.append(Agent([binary, "mcp", *flags], env=variables, cwd=workspace, **popen))
        started[-1].greeting = started[-1].greet(version, capabilities or {})
        return started[-1]

    yield start
    for one in started:
        one.close()


class Servers:
    """Writes `[mcp.NAME]` tables, by default for the test server, to the user's config file."""

    def __init__(self, folder):
        self.file, self.journal = folder / "config/cellkeep/config.toml", folder / "journal"
        self.file.parent.mkdir(parents=True)
        self.journal.touch()

    def add(self, name="up", *flags, env=None, tools=None, **keys):
        keys = {"command": sys.executable, "args": ["-I", UPSTREAM, *flags], **keys}
        keys |= {
            f"env.{key}": value for key, value in {"JOURNAL": self.journal, **(env or {})}.items()
        }
        keys |= {f"tools.{tool}.approval": approval for tool, approval in (tools or {}).items()}
        lines = [f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items()]
        with self.file.open("a") as file:
            file.writelines([f"[mcp.{name}]\n", *lines])

    def received(self, method):
        lines = self.journal.read_text().split("\n")[:-1]
        return [message for message in map(json.loads, lines) if message.get("method") == method]


@pytest.fixture
def servers(tmp_path):
    return Servers(tmp_path)
