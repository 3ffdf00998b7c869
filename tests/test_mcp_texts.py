"""Snapshots of all that a model reads. CELLKEEP_TEST_UPDATE=1 writes them anew."""

import json
import os
import re

import pytest
from support.agents import FORMS, GATED, NEW, ROOT, UNINTERRUPTIBLE
from support.client import PATIENCE, eventually

SNAPSHOTS = ROOT / "fixtures/mcp/snapshots"


def assert_snapshot(name, text):
    if os.environ.get("CELLKEEP_TEST_UPDATE"):
        (SNAPSHOTS / name).write_text(text)
    assert text == (SNAPSHOTS / name).read_text()


class Transcript:
    """Records replies, without what differs between runs."""

    def __init__(self):
        self.parts = []

    def __call__(self, title, result):
        if isinstance(result, str):
            self.parts.append(f"=== {title}\n{result.strip()}\n\n")
            return result
        blocks = [block.get("text", f"<{block.get('mimeType')}>") for block in result["content"]]
        self(title + " (isError)" * result["isError"], "\n---\n".join(blocks))
        return result

    def __str__(self):
        text = "".join(self.parts)
        for run_id in set(re.findall(r"Cell (\w+) \(", text)):
            text = re.sub(rf"\b{run_id}\b", "ID", text)
        text = re.sub(r'saved as "/.*/', 'saved as "TMPDIR/', text)
        text = re.sub(r"(in|after) \d+\.\d s", r"\1 T s", text)
        text = re.sub(r"(\w)\1{40,}", lambda run: f"<{len(run[0])} of {run[1]}>", text)
        return re.sub(r"^(\| .*\n)\1{3,}", r"\1<and more such lines>\n", text, flags=re.M)


@pytest.fixture
def record(request):
    transcript = Transcript()
    yield transcript
    assert_snapshot(request.node.name.removeprefix("test_") + ".txt", str(transcript))


def test_the_tool(agent, servers, workspace):
    servers.add("files", approval="deny")
    model = agent(patient=False)
    (tool,) = model.call("tools/list")["tools"]
    description = tool.pop("description").replace(str(workspace), "WORKSPACE")
    description = re.sub(r"Python 3\.\d+ at \S+, with ", "Python 3.N at PATH, with ", description)
    description = re.sub(r"(with numpy, pandas), .*?\. ", r"\1, ETC. ", description)
    # Which Jupyter kernels there are depends on the host.
    description = re.sub(r"(with no helpers): .*\.\n", r"\1: NAMES.\n", description)
    del tool["inputSchema"]["properties"]["language"]["enum"][4:]
    assert_snapshot("description.txt", f"{model.greeting['instructions']}\n\n{description}\n")
    assert_snapshot("schema.json", json.dumps(tool, indent=2) + "\n")
    assert not re.search(r"oneOf|anyOf|\$defs|\$ref|\$schema", json.dumps(tool))


def test_results(agent, record):
    model = agent()
    record("no cells", model.eval(action="list"))
    record("nothing to show", model.py("x = 1"))
    record("output and a value", model.py("print('one\\ntwo'); x + 1", summary="Add one"))
    record("a Python error", model.py("raise ValueError('no good')"))
    record("a JavaScript error", model.js("throw new RangeError('no good')"))
    record("a list", model.eval(action="list"))
    record("displays", model.py("display({'a': 1}); display('# Title'); display(b'GIF89a')"))
    table = "class T:\n def __repr__(_): return 'a\\n1'\n def _repr_html_(_): return '<table>'\nT()"
    record("a table", model.py(table))
    plotted = "import matplotlib.pyplot as plt; plt.plot([1]); T()"
    record("a page of HTML", model.py("display('<p>', mime_type='text/html')"))
    record("a table and a plot", model.py(plotted).text)
    images = "from PIL import Image\ndisplay(Image.new('L', (2000, 10)))\n"
    images += "display(b'\\x89PNG\\r\\n\\x1a\\n')\n"
    images += "for n in range(10): display(Image.new('L', (n + 1, 1)))"
    record("images", model.py(images).text)
    long = record("long output", model.py("print(('x' * 63 + '\\n') * 700, end='')"))
    record("a page", model.eval(action="output", cell_id=long.cell))
    record("the last page", model.eval(action="output", cell_id=long.cell, offset=44736))
    record(
        "a long value",
        model.js("({ [Symbol.for('nodejs.util.inspect.custom')]: () => 'v'.repeat(50000) })"),
    )
    for _ in range(20):
        model.js("1")
    record("the end of a long list", model.eval(action="list").text.split("\n", 19)[-1])


def test_refusals(agent, record):
    model = agent()
    for arguments in [
        {},
        {"action": "kill"},
        {"action": "wait"},
        {"action": "peek", "cell_id": "nope"},
        {"action": "output", "cell_id": "x", "offset": -1},
        {"code": ["1", "2"]},
        {"code": "1", "language": "ruby"},
        {"code": "1", "timeout": "soon"},
        {"code": "1", "on_timeout": "stop"},
        {"code": "1", "reset": "maybe"},
    ]:
        record(json.dumps(arguments), model.eval(**arguments))
    stale = model.call("tools/call", name="eval", arguments={}, requestState="9")
    record("a stale answer", stale)


def test_no_checkpoint(agent, record):
    model = agent("--rollback-max-mb", "50")
    model.py("data = b'x' * (60 << 20)")
    record("a result", re.sub(r"holds \d+", "holds N", model.py("1").text))
    cell = model.py("import time; time.sleep(300)", timeout=0).cell
    eventually(lambda: "sleep" in model.eval(action="peek", cell_id=cell).text)
    record("peek", re.sub(r"holds \d+", "holds N", model.eval(action="peek", cell_id=cell).text))


def test_slow_cells(agent, record, workspace):
    model = agent()
    cell = record("detached", model.py("phase('Load'); print('half')\n" + GATED, timeout=0)).cell
    eventually(lambda: "half" in model.eval(action="output", cell_id=cell).text)
    record("output so far", model.eval(action="output", cell_id=cell))
    record("wait runs out", model.eval(action="wait", cell_id=cell, timeout=0.01))
    record("busy", model.py("1"))
    record("stop", model.eval(action="stop", cell_id=cell))
    cell = model.py("import time; time.sleep(300)", timeout=0).cell
    eventually(lambda: "sleep" in model.eval(action="peek", cell_id=cell).text)
    record("peek", model.eval(action="peek", cell_id=cell))
    model.eval(action="stop", cell_id=cell)
    model.js("1")
    record("timeout", model.js("for (;;);", timeout=1, on_timeout="error"))
    call = model.begin(code=UNINTERRUPTIBLE, cell_id="slow")
    eventually((workspace / "started").exists)
    model.send(method="notifications/cancelled", params={"requestId": call.id})
    record("a cancelled call", model.until_notice())
    record("stop by force", model.eval(action="stop", cell_id="slow"))


def test_notices(agent, record):
    def notice(title, model, code):
        detached = model.py(code, timeout=0, summary="Try it")
        record(title, (detached.notices or [model.until_notice()])[0])

    model = agent()
    notice("completed", model, "print('hello'); 42")
    notice("much output and a display", model, "print('x' * 600); display([1])")
    notice("failed", model, "1 / 0")
    notice("crashed", model, "import os; os._exit(3)")
    notice("crashed with no checkpoint", agent("--rollback=false"), "import os; os._exit(3)")
    limited = agent("--hard-limit", "1")
    limited.js("1")
    limited.js("await new Promise(done => setTimeout(done, 1e6))", timeout=0)
    record("the hard limit", limited.until_notice())
    idle = agent("--idle-timeout", "0.000001")
    idle.js("1")
    record("after an idle time", eventually(lambda: (r := idle.js("1")).text.count("\n") > 2 and r))


def test_tool_errors(agent, record, servers, tmp_path):
    servers.add("up", tools={"echo": "deny", "add": "allow", "die": "allow", "fail": "allow"})
    servers.add("absent", command="no-such-program", approval="allow")
    servers.add("slow", "--after", tmp_path / "never", start_timeout=300)
    model = agent()
    for call in ["up.echo", "up.where", "up.add", "up.fail", "up.die", "absent.echo"]:
        record(call, model.py(f"try: tool.{call}()\nexcept ToolError as error: print(error)"))
    record(
        "a server that is starting",
        model.js("globalThis['tool_' + 'schema']('slow')[0].description"),
    )
    asking = agent(version=NEW, capabilities=FORMS)
    cell = asking.js("await tool.up.where()", timeout=0).cell
    eventually(lambda: "answer" in asking.eval(action="peek", cell_id=cell).text)
    record("a question is open", asking.eval(action="peek", cell_id=cell))


def test_questions(agent, record, servers):
    servers.add()
    model = agent(capabilities=FORMS)
    call = model.begin(code="tool.up.echo(text='t' * 1000, count=2)")
    question = model.until_request("elicitation/create")
    model.send(id=question["id"], result={"action": "decline"})
    record("declined", call.result(PATIENCE))
    record("the question", question["params"]["message"])
    record("its form", json.dumps(question["params"]["requestedSchema"]))
