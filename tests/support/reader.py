"""Types the manual's examples as a reader would, and compares what comes back with the page."""

import json
import re
import subprocess
import sys

from support.client import PATIENCE, eventually
from support.manual import exchanges

# A cell's id is its manager's random prefix and a count.
PREFIX = "xjq2fprd0"
MOMENT = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
MEASURE = r"\b\d+(?:\.\d+)? ?(?:ms|s|K|M|G)\b"
VARYING = re.compile(rf"({PREFIX}|{MOMENT}|{MEASURE}|\.\.\.)")


def tidy(text):
    """Columns are as wide as the times in them, so a run of spaces counts as one."""
    return "\n".join(re.sub(" +", " ", line).rstrip() for line in text.strip().splitlines())


def pattern(piece):
    if piece == "...":
        return "(?s:.*?)"
    if piece == PREFIX:
        return r"(\w{9})"
    return MOMENT if re.fullmatch(MOMENT, piece) else MEASURE


class Reader:
    """`real` maps what the manual shows, such as an id, a path or a port, to this test's own."""

    def __init__(self, cli, agent, config_file):
        self.cli, self.agent, self.config_file = cli, agent, config_file
        self.real = {
            "/home/you/project": str(cli.workspace),
            "/home/you/.local/state/cellkeep": str(cli.state_dir),
        }

    def made_real(self, text):
        for shown, real in self.real.items():
            text = text.replace(shown, real)
        return text

    def compare(self, shown, got):
        # `ps` cuts the start off a long path.
        got = re.sub(r"…\S*/workspace\b", str(self.cli.workspace), got)
        pieces = VARYING.split(tidy(self.made_real(shown)))
        parts = [pattern(it) if at % 2 else re.escape(it) for at, it in enumerate(pieces)]
        match = re.fullmatch("".join(parts), tidy(got))
        assert match, f"the page shows:\n{shown}\nbut this came:\n{got}"
        if match.groups():
            self.real[PREFIX] = match[1]

    def call(self, command, shown, *, exits=0, typed=""):
        done = subprocess.run(
            command,
            input=self.made_real(typed),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=PATIENCE,
        )
        self.compare(shown, done.stdout)
        assert done.returncode == exits, done

    def let_cells_begin(self):
        """A reader is slow, so never meets a cell that has yet to begin."""

        def has_begun(run_id):
            cell = self.cli.json("peek", "--stack", run_id)
            return "kernelState" in cell or "<cell " in cell.get("stack", "")

        for cell in self.cli.json("ps")["cells"]:
            eventually(lambda cell=cell: has_begun(cell["runId"]), "the cell's start")

    def follow(self, example):
        if name := next((word[5:] for word in example.words if word.startswith("file=")), None):
            (self.cli.workspace / name).write_text(example.text)
            return
        assert example.kind in WAYS, f"nothing runs a {example.kind!r} block"
        WAYS[example.kind](self, example)

    def commands(self, example):
        for command, shown in exchanges(example.text, "$ "):
            if command.startswith(("cellkeep stop", "cellkeep peek", "cellkeep ps")):
                self.let_cells_begin()
            status = re.search(r"# exits with (\d+)", command)
            shell = ["bash", "-o", "pipefail", "-c", self.made_real(command)]
            self.call(shell, shown, exits=int(status[1]) if status else 0)

    def program(self, example):
        """With `-S`, since the client needs only the standard library."""
        comments = re.findall(r"^ *print\(.*\)  # (.*\n)", example.text, re.M)
        command = [sys.executable, "-S", "-W", "default", "-"]
        self.call(command, example.output or "".join(comments), typed=example.text)

    def cell(self, example):
        command = ["cellkeep", "eval", "-l", example.kind, "-"]
        self.call(command, example.output or "", typed=example.text)

    def config(self, example):
        self.config_file.parent.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text(self.made_real(example.text))
        self.cli.run("serve", "--background")

    def agent_calls(self, example):
        server = self.agent(*example.words)
        for call, shown in exchanges(example.text, "> eval "):
            arguments = json.loads(self.made_real(call))
            if arguments.get("action") in ("stop", "peek"):
                self.let_cells_begin()
            self.compare(shown, "\n".join(server.eval(**arguments).texts))
        assert server.close() == 0

    def requests(self, example):
        command = "serve", "--stdio", "--timeout", PATIENCE
        manager = self.cli.start(*command, stdin=subprocess.PIPE, encoding=None)
        attached = 0
        for line in example.text.splitlines():
            arrow, text = line.split(" ", 1)
            if arrow == "-->":
                manager.stdin.write(self.made_real(text).encode() + (b"" if attached else b"\n"))
                manager.stdin.flush()
            else:
                got = manager.stdout.read(attached) if attached else manager.stdout.readline()
                self.compare(text, got.decode())
            count = re.search(r'"attached":(\d+)', text)
            attached = int(count[1]) if count else 0
        manager.communicate(timeout=PATIENCE)
        assert manager.returncode == 0


WAYS = {
    "console": Reader.commands,
    "python": Reader.program,
    **dict.fromkeys(["py", "js", "ts", "bash"], Reader.cell),
    "toml": Reader.config,
    "agent": Reader.agent_calls,
    "jsonrpc": Reader.requests,
}
