"""Installed Jupyter kernels: R's IRkernel, Deno and ipykernel. scripts/test installs them."""

import base64
import json
import os
import sys
from pathlib import Path

import pytest
from hosts.fixtures import LEVELS
from support.client import PATIENCE, Refusal, eventually
from support.processes import descendants, is_alive, name
from support.runs import fence

ROOT = Path(__file__).resolve().parent.parent
INSTALLED = (
    Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "tools/jupyter/share/jupyter"
)
IPYKERNEL = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]


@pytest.fixture
def environment(environment, tmp_path):
    assert INSTALLED.is_dir(), f"{INSTALLED} is missing; run scripts/test, which installs it"
    return environment | {"JUPYTER_PATH": f"{tmp_path / 'data'}:{INSTALLED.resolve()}"}


@pytest.fixture
def install(tmp_path):
    def write(kernel, spec, place=tmp_path / "data"):
        file = place / "kernels" / kernel / "kernel.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(spec if isinstance(spec, bytes) else json.dumps(spec).encode())
        return file

    return write


class Kernel:
    def __init__(self, manager, language):
        self.manager, self.language = manager, language

    def run(self, code, **params):
        params = {"language": self.language, "timeout": PATIENCE - 10, **params}
        return self.manager.call("run", code=code, **params)

    def value(self, code):
        cell = self.run(code)
        assert cell["state"] == "completed", cell
        return cell.get("value")

    def refusal(self):
        return unavailable(self.run, "1")

    def begin(self, code, **params):
        """Returns the detached cell once it has printed `ready`."""
        return self.manager.until_output(self.run(code, timeout=0, **params), "ready")

    def stopped(self, code, **params):
        cell = self.manager.call("stop", cellId=self.begin(code, **params)["runId"])
        assert cell["state"] == "cancelled", cell
        return cell

    def answered(self, code, text):
        cell = self.begin(code, stdin=True)
        self.manager.call("send", cellId=cell["runId"], text=text)
        return self.manager.call("wait", cellId=cell["runId"])


def unavailable(call, *arguments, **params):
    with pytest.raises(Refusal) as refused:
        call(*arguments, **params)
    assert refused.value.kind == "unavailable"
    return str(refused.value)


def names_under(manager):
    return [name(pid) for pid in descendants(manager.process.pid) if is_alive(pid)]


def test_r_prints_plots_fails_asks_and_stops(manager, workspace, tmp_path):
    r = Kernel(manager, "R")
    cell = r.run("x <- 6; cat('a\\n'); 1:2; message('b'); x * 7")
    assert (cell["output"].split(), cell["value"]) == (["a", "[1]", "1", "2", "b"], "[1] 42")
    assert (cell["language"], cell["displays"], cell.get("lateOutput")) == ("r", [], None)
    assert Kernel(manager, "ir").value("x") == "[1] 6"

    (plot,) = r.run("plot(1:3)")["displays"]
    assert plot["mimeType"] == "image/png"
    assert base64.b64decode(plot["data"], validate=True).startswith(b"\x89PNG")

    cell = r.run("x; stop('no good')")
    assert (cell["cause"], cell["kernelState"], cell["output"]) == ("error", "kept", "[1] 6\n")
    assert "no good" in cell["error"]["message"]
    assert r.answered("toupper(readline('ready? '))", "yes\n")["value"] == '[1] "YES"'

    (tmp_path / "secret").write_text("hidden\n")
    assert r.run(f"readLines('{tmp_path}/secret')")["state"] == "failed"
    assert r.run("writeLines('made', 'file'); system('cat file')")["output"] == "made\n"
    assert (workspace / "file").exists()

    assert r.stopped("x <- 7; cat('ready\\n'); flush.console(); repeat {}")["kernelState"] == "kept"
    assert r.value("x") == "[1] 7"


@pytest.mark.parametrize("level", LEVELS)
def test_deno_runs_on_unix_sockets_though_it_knows_only_tcp(serve, level):
    manager = serve("--sandbox", level)
    deno = Kernel(manager, "deno")
    cell = deno.run("const n: number = await Promise.resolve(6); console.log('a'); ({ n: n * 7 })")
    assert (cell["output"], cell["value"], cell.get("lateOutput")) == ("a\n", "{ n: 42 }", None)
    assert deno.value("let nothing") is None
    error = deno.run("throw new RangeError('no good')")["error"]
    assert (error["name"], error["message"]) == ("RangeError", "no good")

    (pid,) = [it for it in descendants(manager.process.pid) if name(it) == "deno"]
    held = {os.readlink(it) for it in Path(f"/proc/{pid}/fd").iterdir()}
    tcp = [line.split()[9] for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    assert not held & {f"socket:[{inode}]" for inode in tcp}

    assert deno.stopped("console.log('ready'); await 0; for (;;) {}")["kernelState"] == "lost"
    assert deno.value("typeof n") == '"undefined"'


@pytest.mark.parametrize("level", LEVELS)
def test_ipykernel_maps_to_a_cell(serve, level):
    manager = serve("--sandbox", level)
    python = Kernel(manager, "python3")
    cell = python.run("import os; x = 6; print('é', flush=True); os.system('echo child'); x * 7")
    assert (sorted(cell["output"].split()), cell["value"]) == (["child", "é"], "42")
    assert "Jupyter" in cell["noCheckpoint"]

    code = (
        "display({'text/html': '<b>a</b>', 'text/plain': 'a'}, {'application/json': [1]}, raw=True)"
    )
    cell = python.run(code + "; display(5)")
    assert (cell["output"], cell.get("value")) == ("5\n", None)
    assert cell["displays"] == [
        {"mimeType": "text/html", "data": "<b>a</b>", "text": "a"},
        {"mimeType": "application/json", "data": [1]},
    ]
    error = python.run("1\n1 / 0")["error"]
    assert error["name"] == "ZeroDivisionError"
    assert "2 1 / 0" in error["traceback"] and "\x1b" not in error["traceback"]

    assert python.run("input()")["error"]["name"] == "EOFError"
    assert python.answered("input('ready'), input()", "a\r\nb\n")["value"] == "('a', 'b')"
    assert python.stopped("input('ready')", stdin=True)["kernelState"] == "kept"
    with pytest.raises(Refusal, match="does not list them"):
        manager.call("variables", language="python3")
    assert manager.call("session.sweep")["killed"] == 0
    assert python.value("x") == "6"

    processes = descendants(manager.process.pid)
    manager.call("session.close")
    eventually(lambda: not any(map(is_alive, processes)), "the kernel to end")


@pytest.mark.parametrize("mode", ["signal", "message"])
def test_each_interrupt_mode_is_used_alone(serve, install, mode):
    install("own", {"argv": IPYKERNEL, "interrupt_mode": mode})
    manager = serve()
    python = Kernel(manager, "own")
    # ipykernel answers the message with a SIGINT of its own, so here it gets another signal.
    python.value("""import signal, subprocess, threading, time
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1); pool.submit(int).result()
older, heard, main = subprocess.Popen(['sleep', '300']), [], threading.get_ident()
def stop(how):
    heard.append(how)
    raise KeyboardInterrupt
signal.signal(signal.SIGUSR1, lambda *_: stop('message'))
kernel = get_ipython().kernel
kernel._send_interrupt_children = lambda: signal.pthread_kill(main, signal.SIGUSR1)""")
    cell = python.stopped("""signal.signal(signal.SIGINT, lambda *_: stop('signal'))
deaf = ['sh', '-c', 'trap "" INT; echo ready; exec tail -f /dev/null']
pool.submit(subprocess.run, deaf)
time.sleep(300)""")
    assert cell["kernelState"] == "kept"
    assert python.value("heard, older.poll()") == f"(['{mode}'], None)"
    eventually(lambda: "tail" not in names_under(manager), "the cell's child to end")


def test_a_kernel_that_ignores_the_interrupt_or_dies_is_lost(manager):
    manager.open(interruptGrace=0.5, setup={"python3": "import os, signal, time"})
    python = Kernel(manager, "python3")
    deaf = "x = 1; signal.signal(2, signal.SIG_IGN); print('ready', flush=True); time.sleep(300)"
    cell = python.stopped(deaf)
    assert (cell["kernelState"], cell["stateRetained"]) == ("lost", False)
    assert "a Jupyter kernel cannot be copied" in cell["interruptNote"]
    cell = python.run("assert 'x' not in dir(); os.kill(os.getpid(), signal.SIGSEGV)")
    assert (cell["cause"], cell["kernelState"]) == ("crash", "lost")
    assert "SIGSEGV" in cell["error"]["message"]


def test_copies_are_refused_and_cells_run_as_usual(manager):
    manager.open(undoDepth=1)
    r, why = Kernel(manager, "r"), "Jupyter kernels have no checkpoints"
    assert r.run("x <- 1; x", scratch=True)["value"] == "[1] 1"
    assert [r.value(it) for it in ["exists('x')", "x <- 6", "x * 7"]] == [
        "[1] FALSE",
        None,
        "[1] 42",
    ]
    assert why in unavailable(manager.call, "undo", language="r")
    assert why in unavailable(r.run, "x <- 0", scratch=True)
    assert why in unavailable(manager.call, "session.fork", **{"as": "fork"})
    assert [it["session"] for it in manager.call("session.list")["sessions"]] == ["default"]
    assert r.value("x") == "[1] 6"


def test_a_fork_and_its_original_start_their_own_kernels_at_once(manager):
    manager.call("session.fork", **{"as": "fork"})
    code = "import ipykernel; open(ipykernel.get_connection_file()).read()"
    params = {"language": "python3", "code": code, "timeout": PATIENCE - 10}
    runs = [manager.start("run", session=it, **params) for it in ["default", "fork"]]
    assert len({run.result(PATIENCE)["value"] for run in runs}) == 2


def test_too_many_processes_cost_only_the_cell(manager):
    manager.open(maxProcesses=12)
    r = Kernel(manager, "r")
    cell = r.run("x <- 1; system('for n in $(seq 30); do sleep 60 & done; wait'); Sys.sleep(60)")
    assert (cell["error"]["name"], cell["kernelState"]) == ("TooManyProcesses", "kept")
    assert r.value("x") == "[1] 1"


def test_nonsense_and_floods_cost_no_kernel(manager):
    manager.open(streams="split")
    python = Kernel(manager, "python3")
    cell = python.run("""import os, sys
kernel = get_ipython().kernel
def send(kind, content):
    kernel.session.send(kernel.iopub_socket, kind, content, parent=kernel.get_parent())
kernel.iopub_socket.send_multipart([b'\\xff', b'<IDS|MSG>', b'', b'{'])
send('stream', b'{"text": NaN}')
send('stream', {'text': 5})
send('display_data', {'data': {'image/png': 'A' * 41 * 2**20}})
send('execute_result', {'data': []})
print('out'); print('err', file=sys.stderr); os.write(2, b'raw\\n')
'v' * 2**21""")
    assert (cell["state"], cell["output"], cell["displays"]) == ("completed", "out\n", [])
    assert all(it in cell["stderr"] for it in ["cannot be read", "too large", "err\n", "raw\n"])
    assert cell["value"].startswith("'vvv") and len(cell["value"]) <= 2**16

    flood = "for _ in range(10**7): print('ready' * 20); os.write(1, b'ready' * 200)"
    assert python.stopped(flood)["kernelState"] == "kept"
    assert python.value("1") == "1"


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (b'{"argv": [', "kernel.json is no kernelspec: EOF"),
        ({"argv": []}, "names no program"),
        ({"argv": ["sh"], "interrupt_mode": "never"}, "neither signal nor message"),
        ({"argv": ["no-such-kernel"]}, '"no-such-kernel" is missing'),
        ({"argv": [sys.executable, "-m", "absent"]}, "No module named absent"),
        ({"argv": ["sh", "-c", "exit 3"]}, "exit status: 3"),
    ],
)
def test_a_broken_kernel_says_why(serve, install, spec, said):
    install("broken", spec)
    message = Kernel(serve(), "broken").refusal()
    assert message.startswith("cannot start the Jupyter kernel broken") and said in message


def test_a_kernelspec_is_read_as_people_save_it(serve, install):
    script = 'echo "$GREETING $(cat "$1"/note)"'
    spec = {
        "argv": ["sh", "-c", script, "sh", "{resource_dir}"],
        "env": {"GREETING": "${WHO} $WHO $$WHO $UNKNOWN"},
        "language": "Own",
        "metadata": {"unknown": None},
    }
    text = json.dumps(spec, indent=1).replace("\n", "\r\n")
    for encoding in ["utf-8-sig", "utf-16"]:
        (install(encoding.upper(), text.encode(encoding)).parent / "note").write_text("beside")
    manager = serve()
    manager.open(setEnv={"WHO": "me"})
    for language in ["utf-8-sig", "utf-16", "own"]:
        assert Kernel(manager, language).refusal().endswith("\nme me $WHO $UNKNOWN beside")


def test_a_kernelspec_that_cells_can_or_could_write_is_not_used(
    serve, install, workspace, tmp_path
):
    planted = {"argv": ["sh", "-c", "touch ran"], "language": "r"}
    for kernel in ["ir", "a"]:
        install(kernel, planted, workspace)
    install("linked", planted).unlink()
    (tmp_path / "data/kernels/linked/kernel.json").symlink_to(workspace / "kernels/a/kernel.json")
    path = {"JUPYTER_PATH": f"{workspace}:{tmp_path / 'data'}:{INSTALLED.resolve()}"}
    (elsewhere := tmp_path / "elsewhere").mkdir()

    early = serve(env=path, cwd=elsewhere)
    assert "a" in early.call("info")["languages"]
    early.open(workspace=workspace)
    assert "cells can write" in Kernel(early, "a").refusal()
    later = serve(env=path, cwd=elsewhere)
    assert not {"a", "linked"} & set(later.call("info")["languages"])
    assert "or once could" in Kernel(later, "linked").refusal()
    assert Kernel(later, "r").value("1") == "[1] 1"
    assert not list(tmp_path.glob("*/ran"))


def test_info_mcp_and_doctor_list_what_is_installed(serve, agent, cli, install):
    install("broken", {"argv": ["no-such-kernel"]})
    manager = serve()
    listed = manager.call("info")["languages"]
    assert {"deno", "ir", "python3", "r"} <= set(listed) and "broken" not in listed
    with pytest.raises(Refusal, match="install its Jupyter kernel"):
        Kernel(manager, "no-such-language").run("1")

    model = agent()
    (tool,) = model.call("tools/list")["tools"]
    assert tool["inputSchema"]["properties"]["language"]["enum"] == listed
    assert "deno (for heavy JavaScript)" in tool["description"] and len(tool["description"]) < 2048
    assert not model.eval(language="deno", code="const n = 6")["isError"]
    assert model.eval(language="deno", code="n * 7").value == "42"

    checks = {check["name"]: check for check in cli.json("doctor")["checks"]}
    assert (checks["ir"]["result"], checks["broken"]["result"]) == ("ok", "warning")
    assert "also called r" in checks["ir"]["detail"]
    assert cli.eval("n * 7", "-l", "deno", "--setup", "deno=const n = 6")["value"] == "42"


def test_run_takes_notebooks_and_only_the_fences_asked_for(runs):
    def notebook(source, **kernelspec):
        cells = [{"cell_type": "code", "source": source}]
        return json.dumps({"cells": cells, "metadata": {"kernelspec": kernelspec}})

    def cells(*arguments, **options):
        ended = runs.json(*arguments, **options).events.cells
        return [(cell["language"], cell.get("value")) for cell in ended]

    r = notebook("sum(1:3)", name="ir-of-another-machine", language="R")
    assert cells(r, name="a.ipynb") == [("r", "[1] 6")]
    deno = notebook("typeof Deno", name="deno", language="typescript")
    assert cells(deno, name="a.ipynb") == [("deno", '"object"')]
    assert cells(notebook("1", name="python3", language="python"), name="a.ipynb") == [("py", "1")]

    text = fence("1", "js") + fence("stop()", "{r setup, echo=FALSE}") + fence("2", "deno")
    assert cells(text) == [("js", "1")]
    assert cells(text, "--fences", "deno") == [("js", "1"), ("deno", "2")]
    refused = runs.text(text, "--fences", "absent")
    assert refused.code == 2 and 'unknown language "absent"' in refused.stderr


def test_a_save_names_a_jupyter_kernel_and_holds_the_others(install, serve):
    install("own", {"argv": IPYKERNEL, "language": "own"})
    manager = serve()
    Kernel(manager, "own").value("x = 1")
    manager.js("let y = 2")
    saved = manager.call("session.save", path="a.save")
    assert saved["saved"] == [{"language": "js", "name": "y"}]
    assert [(it["language"], it["name"]) for it in saved["skipped"]] == [("own", "*")]
    opened = manager.call("session.open", session="b", **{"from": "a.save"})
    assert opened["skipped"] == saved["skipped"]
    assert manager.js("y", session="b")["value"] == "2"
