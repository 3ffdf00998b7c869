"""The official Python and TypeScript clients, and the reference filesystem server."""

import asyncio
import base64
import json
import os
import signal
import subprocess

import pytest
from mcp.types import ElicitResult
from support.agents import GATED, NEW, OLD, ROOT, Result
from support.client import PATIENCE, eventually
from support.processes import descendants, is_alive

from mcp import Client, StdioServerParameters

FILESYSTEM = ROOT / "node_modules/.bin/mcp-server-filesystem"
# A checkpoint would flush files too.
NO_CHECKPOINTS = "--rollback=false"


@pytest.mark.parametrize(("mode", "version"), [("legacy", OLD), ("auto", NEW)])
def test_the_python_client(binary, environment, workspace, servers, mode, version):
    servers.add()
    server = StdioServerParameters(
        command=str(binary), args=["mcp"], env=environment, cwd=workspace
    )
    strangers, questions = set(descendants(os.getpid())), []

    async def approve(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept", content={})

    async def tour(client):
        async def call(**arguments):
            return await client.call_tool("eval", arguments)

        async def text(**arguments):
            blocks = (await call(**arguments)).content
            return "\n".join(block.text for block in blocks if block.type == "text")

        async def until_told(words):
            while words not in await text(language="js", code="1"):
                await asyncio.sleep(0.01)

        assert client.protocol_version == version
        assert [tool.name for tool in (await client.list_tools()).tools] == ["eval"]
        assert "| 42" in await text(code="x = 6 * 7\nx")
        assert "| 2" in await text(language="js", code="[1, 2].length")
        assert (await call(code="1 / 0")).is_error
        plot = await call(code="import matplotlib.pyplot as plt\nplt.plot([1, 3, 2]);", timeout=50)
        (image,) = [block for block in plot.content if block.type == "image"]
        assert base64.b64decode(image.data).startswith(b"\x89PNG")
        assert "| ['a', 'b']" in await text(code="[tool.up.echo(text=t) for t in 'ab']")
        assert len(questions) == 2

        assert "still running" in await text(code=GATED + "'late'", timeout=0)
        (workspace / "go").touch()
        await asyncio.wait_for(until_told("| 'late'"), PATIENCE)

        progressed = asyncio.Event()

        async def note(progress, total, message):
            if message == "spinning":
                progressed.set()

        spin = {"code": "print('spinning')\nwhile True: pass", "cell_id": "spin"}
        running = asyncio.create_task(client.call_tool("eval", spin, progress_callback=note))
        await asyncio.wait_for(progressed.wait(), PATIENCE)
        running.cancel()
        await asyncio.wait_for(until_told("it goes on"), PATIENCE)
        assert "kept" in await text(action="stop", cell_id="spin")
        assert "| 42" in await text(code="x")

        await call(code="import subprocess\nchild = subprocess.Popen(['sleep', '300'])")
        await call(code="while True: pass", timeout=0)
        return set(descendants(os.getpid())) - strangers

    async def connect():
        async with Client(server, mode=mode, elicitation_callback=approve) as client:
            return await tour(client)

    family = asyncio.run(connect())
    assert len(family) >= 5
    eventually(lambda: not any(map(is_alive, family)))


def test_the_typescript_client(binary, environment, workspace, servers):
    servers.add()
    command = ["node", ROOT / "fixtures/mcp/tour.mjs", binary]
    seen = json.loads(subprocess.check_output(command, env=environment, cwd=workspace, timeout=300))

    def succeeded(step, *facts):
        assert not seen[step]["isError"], seen[step]
        return all(fact in seen[step]["text"] for fact in facts)

    assert seen["tools"] == ["eval"]
    assert succeeded("run", "| 42") and succeeded("js", "| half \ufffd", "| 2")
    assert seen["failure"]["isError"] and "ZeroDivisionError" in seen["failure"]["text"]
    (image,) = seen["plot"]["images"]
    assert image["mimeType"] == "image/png"
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")
    assert "up.echo" in seen["question"] and succeeded("approved", "| 'hi'")
    assert succeeded("halfEmoji", "| 65533")

    assert succeeded("detach", "still running") and succeeded("earlyWait", "still running")
    assert seen["busy"]["isError"]
    assert succeeded("wait", "| begun", "| 'waited for'") and succeeded("output", "| begun")
    assert succeeded("notice", "| 'noticed'", "| 1") and "waited for" not in seen["notice"]["text"]
    assert "noticed" not in seen["afterNotice"]["text"]

    assert succeeded("stopJs", "stopped") and succeeded("afterStopJs", "| 'number'")
    assert seen["progress"]["progress"] > 0 and succeeded("afterCancel", "still running")
    assert succeeded("stop", "stopped", "kept") and succeeded("afterStop", "| 42")
    assert len(seen["processes"]) >= 5
    eventually(lambda: not any(map(is_alive, seen["processes"])))


@pytest.mark.parametrize("ending", ["input", signal.SIGINT, signal.SIGTERM])
def test_open_files_are_flushed_before_a_slow_exit_handler(agent, workspace, ending):
    """Claude Code kills the server 0.5 s after it hangs up, so nothing slow may come first."""
    model = agent(NO_CHECKPOINTS)
    handler = "atexit.register(lambda: os.rename('log', 'seen') or time.sleep(60))"
    model.py(f"import atexit, os, time\nlog = open('log', 'w')\nlog.write('kept')\n{handler}")
    if ending == "input":
        model.process.stdin.close()
    else:
        model.process.send_signal(ending)
    eventually((workspace / "seen").exists)
    model.process.kill()
    assert (workspace / "seen").read_text() == "kept"


def test_an_idle_kernel_is_flushed_while_a_last_call_still_runs(agent, workspace):
    model = agent(NO_CHECKPOINTS)
    model.js("1")
    model.py("log = open('log', 'w')\nlog.write('kept')")
    last = model.begin(language="js", code="while (!(await read('log')));\nawait read('log')")
    model.process.stdin.close()
    assert Result(last.result(PATIENCE)).value == "'kept'"


def test_a_variable_that_the_client_left_out_is_named_on_standard_error(agent, servers):
    servers.file.write_text('[mcp.up]\ncommand = "true"\nenv = ["CK_GIVEN", "CK_FOR_SERVER"]')
    model = agent("--env", "CK_GIVEN,CK_FOR_CELLS", env={"CK_GIVEN": ""}, stderr=subprocess.PIPE)
    model.close()
    said = model.process.stderr.read().decode()
    assert said.count('env names "CK_FOR_CELLS", which is not set') == 1
    assert 'env in [mcp.up] names "CK_FOR_SERVER"' in said and "CK_GIVEN" not in said


CHAINS = {
    "py": """
name, calls = "0", 0
while name != "end":
    name = tool.files.read_text_file(path=f"FOLDER/{name}")
    calls += 1
f"{calls} calls led to the {name}"
""",
    "js": """
let name = "0", calls = 0;
for (; name !== "end"; calls++) name = await tool.files.read_text_file({ path: `FOLDER/${name}` });
`${calls} calls led to the ${name}`
""",
}


@pytest.mark.parametrize("language", CHAINS)
def test_a_cell_chains_200_calls_to_the_filesystem_server(agent, servers, tmp_path, language):
    folder = tmp_path / "chain"
    folder.mkdir()
    for number in range(200):
        (folder / str(number)).write_text(str(number + 1) if number < 199 else "end")
    servers.add("files", command=FILESYSTEM, args=[folder], tools={"read_text_file": "allow"})
    result = agent().eval(language=language, code=CHAINS[language].replace("FOLDER", str(folder)))
    assert result.value == "'200 calls led to the end'" and "Output:" not in result.text
