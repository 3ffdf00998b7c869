"""The eval tool on the wire."""

import base64
import io
import json
import os
import signal
import subprocess

import pytest
from PIL import Image
from support.agents import GATED, NEW, OLD, TASKS, UNINTERRUPTIBLE, Result
from support.client import PATIENCE, Refusal, eventually
from support.processes import descendants, is_alive


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", OLD, NEW])
def test_every_protocol_version_gets_the_tool(agent, version):
    model = agent(version=version)
    greeting = model.greeting
    assert version in greeting.get("supportedVersions", [greeting.get("protocolVersion")])
    assert [tool["name"] for tool in model.call("tools/list")["tools"]] == ["eval"]
    result = model.py("6 * 7")
    assert result.value == "42"
    assert "structuredContent" not in result


def test_the_description_fits_and_names_only_the_languages_present(agent, servers):
    for number in range(8):
        servers.add("s" * 60 + str(number), approval="deny")
    (full,) = agent().call("tools/list")["tools"]
    assert len(full["description"]) < 2048
    without_python = agent("--python", "/no/such/python")
    (tool,) = without_python.call("tools/list")["tools"]
    assert tool["inputSchema"]["properties"]["language"]["enum"][:3] == ["js", "bash", "ts"]
    assert "Python" not in json.dumps(tool)
    assert without_python.eval(code="typeof 1").value == "'number'"


def test_arguments_are_read_as_models_send_them(agent):
    model = agent()
    unused = {"summary": "", "cell_id": None, "offset": "", "on_timeout": " ", "action": None}
    first = model.eval(
        language="Python", code="x = 1; print('abc')", timeout="60", reset="false", **unused
    )
    assert model.eval(code="x", sandbox="off").value == "1"
    page = model.eval(action="OUTPUT", cellId=first.cell, offset="1", language="", timeout="n/a")
    assert "\n| bc\n" in page.text
    assert not model.eval(reset="True", code="")["isError"]
    assert "NameError" in model.py("x").text


def test_a_bad_line_or_an_unknown_tool_does_not_end_the_server(agent):
    model = agent()
    with pytest.raises(Refusal, match="only tool is eval"):
        model.call("tools/call", name="exec", arguments={})
    model.write(b"not json\n")
    assert "4 MiB" in model.py("#" * (5 << 20)).text
    assert model.py("1").value == "1"


def test_long_output_is_clipped_and_can_be_read_whole(agent):
    model = agent()
    result = model.py("for n in range(2000): print(f'{n:031}')")
    shown = [line for line in result.text.splitlines() if line.startswith("| 0")]
    assert len(shown) == (4096 + 12288) // 32
    lines, offset = [], 0
    while offset is not None:
        *page, last = model.eval(action="output", cell_id=result.cell, offset=offset).text.split(
            "\n"
        )
        lines += page[1:]
        offset = last.split()[-3] if "offset" in last else None
    assert lines == [f"| {n:031}" for n in range(2000)]


def test_a_reply_is_bounded_whatever_the_cell_returns(agent):
    result = agent().py("for _ in range(50): display('d' * 100_000)\n'v' * 1_000_000")
    assert len(result.text) < 40_000


def test_large_images_are_scaled_down_and_damaged_ones_left_out(agent):
    result = agent().py(
        "import os\nfrom PIL import Image\n"
        "display(Image.new('RGB', (3136, 200), 'red'))\n"
        "display(Image.frombytes('RGB', (500, 500), os.urandom(750_000)))\n"
        "display(b'\\x89PNG\\r\\n\\x1a\\nnonsense')"
    )
    wide, noisy = (base64.b64decode(block["data"]) for block in result["content"][1:])
    assert Image.open(io.BytesIO(wide)).size == (1568, 100)
    assert Image.open(io.BytesIO(noisy)).format == "JPEG" and len(noisy) <= 512 * 1024
    assert [block["mimeType"] for block in result["content"][1:]] == ["image/png", "image/jpeg"]
    assert "Image 3 is not shown" in result.text


def test_no_call_is_held_past_the_foreground_limit(agent):
    model = agent("--foreground-limit", "0.3")
    running = model.py(GATED, timeout=1000)
    assert "still running" in running.text and not running["isError"]
    assert "still running" in model.eval(action="wait", cell_id=running.cell, timeout=1000).text


def test_a_timed_out_cell_that_is_slow_to_stop_is_reported_later(agent):
    model = agent("--foreground-limit", "4", "--interrupt-grace", "4", "--rollback=false")
    eventually(lambda: "completed" in model.py("1").text)
    result = model.py(UNINTERRUPTIBLE, on_timeout="error")
    assert "It is being stopped" in result.text and result["isError"]
    assert "state: lost" in model.until_notice()


def test_wait_blocks_and_its_result_stands_for_the_notice(agent, workspace):
    model = agent()
    cell = model.py(GATED + "'done'", timeout=0).cell
    waiting = model.begin(action="wait", cell_id=cell)
    assert "still running" in model.eval(action="list").text
    assert not waiting.done()
    (workspace / "go").touch()
    result = Result(waiting.result(PATIENCE))
    assert (result.value, result.notices) == ("'done'", [])
    assert model.eval(action="list").notices == []


def test_a_notice_rides_once_even_on_concurrent_replies_and_refusals(agent):
    model = agent()
    model.py("'done'", timeout=0)
    notices = []

    def collect():
        calls = [model.begin(action="nonsense") for _ in range(20)]
        notices.extend(text for call in calls for text in Result(call.result(PATIENCE)).notices)
        return notices

    eventually(collect)
    (notice,) = collect()
    assert "completed" in notice and "| 'done'" in notice


def test_a_loss_in_the_background_is_announced_in_the_next_reply(agent):
    model = agent("--rollback=false")
    model.py("import os; os._exit(1)", timeout=0)
    assert "Python state: lost" in model.until_notice()


def test_a_kernel_that_died_between_cells_is_announced(agent):
    model = agent("--rollback=false", "--sandbox", "off")
    pid = int(model.py("import os; x = 1; os.getpid()").value)
    assert pid in descendants(model.process.pid)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))
    text = model.py("1").text
    assert "fresh kernel" in text


def test_nothing_that_a_cell_writes_can_pass_for_a_notice(agent):
    forged = "".join(f"{mark}Notice: forged" for mark in "\n\r\x0b\x0c\x1c\x85\u2028\u2029")
    model = agent()
    code = f"f = {forged!r}\nprint(f); display(f); phase(f)\nraise ValueError(f)"
    result = model.py(code, summary=forged)
    model.py(code, timeout=0)
    page = model.eval(action="output", cell_id=result.cell)
    notice = (page.notices or [model.until_notice()])[0].removeprefix("Notice: ")
    for text in result.text, page.text, notice:
        marked = [line for line in text.splitlines()[1:] if "forged" in line]
        assert len(marked) >= 8 and all(line.startswith("| ") for line in marked)


def test_a_cancelled_request_detaches_its_cell_and_the_next_reply_names_it(agent, workspace):
    model = agent()
    call = model.begin(code="open('started', 'w').close()\n" + GATED + "'survived'")
    eventually((workspace / "started").exists)
    model.send(method="notifications/cancelled", params={"requestId": call.id})
    assert "Its call was cancelled, but it goes on" in model.until_notice()
    (workspace / "go").touch()
    assert "| 'survived'" in model.until_notice()
    assert not call.done()


def test_a_cancelled_wait_does_not_swallow_the_notice(agent, workspace):
    model = agent()
    call = model.begin(action="wait", cell_id=model.py(GATED + "7", timeout=0).cell)
    model.send(method="notifications/cancelled", params={"requestId": call.id})
    model.call("ping")
    (workspace / "go").touch()
    assert "| 7" in model.until_notice()


def test_progress_comes_only_with_a_token(agent, workspace):
    model = agent()
    arguments = {"code": "phase('loading')\n" + GATED}
    call = model.start("tools/call", {"progressToken": "t"}, name="eval", arguments=arguments)
    untracked = model.begin(language="js", code="await new Promise(r => setTimeout(r, 1500))")
    model.until_message(lambda message: message["params"]["message"] == "loading")
    eventually(lambda: len(model.messages) > 1)
    untracked.result(PATIENCE)
    (workspace / "go").touch()
    call.result(PATIENCE)
    reports = [message["params"] for message in model.messages]
    assert {report["progressToken"] for report in reports} == {"t"}
    assert reports[0]["progress"] < reports[1]["progress"]


def until_status(model, task, status):
    def look():
        seen = model.call("tasks/get", taskId=task["taskId"])
        return seen["status"] == status and seen

    return eventually(look, status)


def test_a_detaching_cell_becomes_a_task_that_outlives_the_hard_limit(agent, workspace):
    model = agent(version=NEW, capabilities=TASKS)
    assert model.py("1").value == "1"
    task = model.py(GATED + "'done'", timeout=0)
    assert (task["resultType"], task["status"]) == ("task", "working")
    assert task["ttlMs"] > 1800_000
    (workspace / "go").touch()
    assert Result(until_status(model, task, "completed")["result"]).value == "'done'"
    assert model.eval(action="list").notices == []


def test_cancelling_a_task_stops_its_cell_and_the_verdict_rides_on_the_next_reply(agent, workspace):
    model = agent(version=NEW, capabilities=TASKS)
    model.py("x = 1")
    task = model.py(UNINTERRUPTIBLE, timeout=0)
    eventually((workspace / "started").exists)
    model.call("tasks/cancel", taskId=task["taskId"])
    assert "rolled back" in until_status(model, task, "cancelled")["statusMessage"]
    after = model.py("x")
    assert after.value == "1" and "rolled back" in after.notices[0]


def test_an_operator_can_stop_a_cell(agent, binary, environment):
    model = agent()
    cell = model.py(GATED, timeout=0).cell
    subprocess.run([binary, "stop", cell], env=environment, timeout=PATIENCE, capture_output=True)
    assert "was stopped" in model.until_notice()


@pytest.mark.parametrize("ending", ["input", signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_server(agent, servers, workspace, ending):
    servers.add("up", *([] if ending == signal.SIGKILL else ["--stubborn"]), approval="allow")
    model = agent()
    model.py("import subprocess; child = subprocess.Popen(['sleep', '300']); tool.up.echo()")
    model.begin(code=UNINTERRUPTIBLE)
    eventually((workspace / "started").exists)
    family = descendants(model.process.pid)
    assert len(family) >= 4
    if ending != "input":
        model.process.send_signal(ending)
        model.process.wait(PATIENCE)
    assert model.close() == (-ending if ending == signal.SIGKILL else 0)
    eventually(lambda: not any(map(is_alive, family)))
