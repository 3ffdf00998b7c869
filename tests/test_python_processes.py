"""The zygote, the keeper and the kernel's descriptors."""

import contextlib
import gzip
import os
import signal
import struct
import time
from pathlib import Path
from textwrap import dedent

import pytest
from support.client import Refusal, eventually
from support.processes import children, descendants, descriptor_count, is_alive, status_kib
from support.python_kernel import crash, keepers, kernel_pid, running, start, value

CONTROL = 240


def frame(body):
    return b"\xc7ckf" + struct.pack("<I", len(body)) + body


@pytest.mark.parametrize(
    "written",
    [
        b"x",
        b'{"jsonrpc":"2.0"}\n',
        b"\xc7ckf\xff\xff\xff\xff",
        frame(b"[" * 5000),
        frame(b'"Ready"'),
        frame(b'{"Restored":[[],[]]}'),
        frame(b'{"Unwound":{"cell":2,"clean":true}}'),
        frame(b'{"Done":{"cell":99,"value":null,"error":null}}'),
    ],
    ids=range(8),
)
def test_writing_to_the_control_descriptor_harms_only_that_cell(manager, written):
    value(manager, "x = 1", session="other")
    value(manager, "x = 2")
    cell = manager.py(f"import os, time; x = 3; os.write({CONTROL}, {written!r}); time.sleep(60)")
    assert (cell["cause"], cell["kernelState"]) == ("crash", "rolledBack")
    assert "control descriptor" in cell["error"]["message"]
    assert (value(manager, "x"), value(manager, "x", session="other")) == ("2", "1")


def test_half_a_message_cannot_outlast_the_hard_limit(serve):
    manager = serve("--interrupt-grace", 0.1)
    value(manager, "import os; x = 1")
    cell = manager.py(f"x = 2; os.write({CONTROL}, {frame(bytes(9999))[:20]!r})", hardLimit=1)
    assert (cell["cause"], cell["kernelState"]) == ("hardLimit", "lost")
    assert value(manager, "1") == "1"


@pytest.mark.slow
def test_questions_that_are_never_read_do_not_fill_the_manager(manager):
    manager.open(tools=[{"name": "big", "description": "x" * 4000}])
    question = frame(b'{"ListTools":{"id":1}}')
    code = f"""
        import socket, time
        control = socket.socket(fileno={CONTROL})
        for _ in range(10**5): control.sendall({question!r})
        time.sleep(60)
    """
    assert manager.py(dedent(code))["kernelState"] == "rolledBack"
    assert status_kib(manager.process.pid, "VmHWM") < 250 * 1024


def test_forked_children_never_speak_for_the_kernel(manager):
    manager.open(tools=[{"name": "ping"}])
    code = """
        import multiprocessing, os
        def work(_):
            display({'from': 'child'}); phase('child')
            try: tool.ping({})
            except Exception as error: return type(error).__name__
        with multiprocessing.Pool(2) as pool: results = pool.map(work, range(2))
        child = os.fork()
        if child: os.waitpid(child, 0)
        results
    """
    cell = manager.py(dedent(code))
    assert (cell["value"], cell["displays"]) == ("['ToolError', 'ToolError']", [])
    assert value(manager, "child > 0") == "True"


def test_large_messages_pass_both_ways_from_many_threads(manager):
    manager.open(tools=[{"name": "echo"}], parallelWidth=8)
    manager.tools["echo"] = lambda arguments: arguments
    code = f"""
        padding = '{"x" * 10**6}'
        texts = [str(n) + padding[: n * 30_000] for n in range(32)]
        parallel([lambda text=text: tool.echo({{'text': text}})['text'] for text in texts]) == texts
    """
    assert value(manager, code) == "True"


def test_a_call_that_a_signal_handler_ends_is_cancelled(manager):
    manager.open(tools=[{"name": "hang"}])
    code = """
        import signal
        def expire(*_): raise TimeoutError
        signal.signal(signal.SIGUSR1, expire)
        try: tool.hang({})
        except TimeoutError: input()
    """
    cell = manager.py(dedent(code), timeout=0, stdin=True)
    manager.until_message(lambda message: message.get("method") == "tool.call")
    kernel = kernel_pid(manager)
    eventually(lambda: "\nState:\tS" in Path(f"/proc/{kernel}/status").read_text())
    os.kill(kernel, signal.SIGUSR1)
    manager.until_message(lambda message: message.get("method") == "tool.cancel")
    assert manager.call("peek", cellId=cell["runId"])["state"] == "detached"


def test_input_reaches_the_cell_and_its_children(manager):
    code = "import subprocess; print('ready'); subprocess.run(['wc', '-c']); input()"
    cell = start(manager, code, stdin=True)
    manager.call("send", cellId=cell["runId"], text="é" * 500_000)
    manager.call("send", cellId=cell["runId"], text="x", eof=True)
    cell = manager.call("wait", cellId=cell["runId"])
    assert (cell["output"], cell["error"]["name"]) == ("ready\n1000001\n", "EOFError")


def test_unread_input_is_bounded_and_does_not_reach_the_next_cell(manager):
    cell = start(
        manager, "print('ready'); input(); print('got'); import time; time.sleep(60)", stdin=True
    )
    manager.call("send", cellId=cell["runId"], text="line\n" * 2_000_000)
    manager.until_output(cell, "got")
    with pytest.raises(Refusal, match="unread input"):
        manager.call("send", cellId=cell["runId"], text="x" * 10**7)
    manager.call("stop", cellId=cell["runId"])
    assert manager.py("input()")["error"]["name"] == "EOFError"


def test_a_flood_between_cells_keeps_its_tail_and_blocks_nobody(manager, workspace):
    shell = "cat gate; seq 200000; touch done"
    value(manager, f"import os; os.mkfifo('gate'); os.system('({shell}) &')")
    (workspace / "gate").write_text("")
    eventually((workspace / "done").exists)
    cell = manager.py("print('now')")
    assert cell["output"] == "now\n"
    assert cell["lateOutput"].endswith("199999\n200000\n")
    assert "earlier bytes dropped" in cell["lateOutput"][:50]


def test_a_death_between_cells_is_reported_by_the_next(manager):
    first = manager.py("x = 1")
    [keeper] = keepers(manager)
    os.kill(kernel_pid(manager), signal.SIGKILL)
    eventually(lambda: not is_alive(keeper))
    cell = manager.py("'x' in dir()")
    assert (cell["value"], cell["kernelGeneration"]) == ("False", first["kernelGeneration"] + 1)
    assert "SIGKILL" in cell["kernelReplaced"]


def test_a_checkpoint_that_dies_between_cells_is_replaced(manager):
    value(manager, "x = 1")
    [keeper] = keepers(manager)

    def kill_checkpoint():
        for pid in descendants(keeper)[1:]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)
        return len(descendants(keeper)) == 1

    eventually(kill_checkpoint)
    crash(manager, "x = 2")
    assert value(manager, "x") == "1"


def test_a_killed_keeper_takes_its_kernel_along(serve):
    manager = serve("--sandbox", "basic")
    cell = start(manager, "print('ready'); import time; time.sleep(60)")
    [keeper] = keepers(manager)
    kernels = descendants(keeper)
    os.kill(keeper, signal.SIGKILL)
    assert manager.call("wait", cellId=cell["runId"])["kernelState"] == "lost"
    eventually(lambda: not any(map(is_alive, kernels)))
    assert value(manager, "1") == "1"


def test_kernels_outlive_their_zygote_and_the_next_gets_a_new_one(manager):
    value(manager, "x = 1")
    zygote = descendants(manager.process.pid)[0]
    os.kill(zygote, signal.SIGKILL)
    eventually(lambda: not is_alive(zygote))
    assert (value(manager, "x"), value(manager, "2", session="new")) == ("1", "2")


def test_a_spare_keeper_serves_the_next_kernel_and_a_dead_one_is_passed_over(manager):
    def spare():
        return set(children(zygote)) - set(keepers(manager))

    for session in "ab":
        value(manager, "1", session=session)
    zygote = descendants(manager.process.pid)[0]
    eventually(lambda: len(keepers(manager)) == 2)
    [waiting] = eventually(spare)
    value(manager, "1", session="c")
    eventually(lambda: waiting in keepers(manager))
    [waiting] = eventually(spare)
    os.kill(waiting, signal.SIGKILL)
    eventually(lambda: not is_alive(waiting))
    assert value(manager, "2", session="d") == "2"


def test_children_over_a_limit_between_cells_cost_no_variable(serve, workspace):
    manager = serve("--max-processes", 10)
    shell = "cat gate; for n in $(seq 30); do sleep 65 & done; touch done; wait"
    value(manager, f"import os; x = 1; os.mkfifo('gate'); os.system('({shell}) &')")
    [keeper] = keepers(manager)
    (workspace / "gate").write_text("")
    eventually(lambda: len(descendants(keeper)) == 2)
    cell = manager.py("x")
    assert cell["value"] == "1"
    assert "maxProcesses" in cell["lateOutput"]
    assert running(manager, "sleep 65") == []


def test_closing_a_session_runs_exit_handlers_and_finishes_files(manager, workspace):
    code = """
        import atexit, gzip
        atexit.register(write, 'exit.txt', 'bye')
        plain = open('plain.txt', 'w'); plain.write('buffered')
        packed = gzip.open('packed.gz', 'wt'); packed.write('whole')
    """
    value(manager, code)
    manager.call("session.close")
    assert (workspace / "exit.txt").read_text() == "bye"
    assert (workspace / "plain.txt").read_text() == "buffered"
    assert gzip.decompress((workspace / "packed.gz").read_bytes()) == b"whole"


def test_an_exit_handler_that_hangs_holds_up_nothing(manager):
    value(manager, "import atexit, time; atexit.register(time.sleep, 600)")
    [keeper] = keepers(manager)
    kernels = descendants(keeper)
    manager.call("session.close")
    assert not any(map(is_alive, kernels))


def test_an_idle_kernel_and_its_keeper_are_never_woken(manager):
    value(manager, "x = 1")

    def wakeups():
        return [
            status_kib(pid, "voluntary_ctxt_switches") for pid in descendants(manager.process.pid)
        ]

    def sleeps_through():
        # The checkpoint that the cell replaced may still be on its way out.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            before = wakeups()
            time.sleep(1.2)
            return wakeups() == before
        return False

    eventually(sleeps_through)


def test_a_kernel_costs_the_manager_four_descriptors(manager):
    value(manager, "1")
    before = descriptor_count(manager.process.pid)
    runs = [manager.start("run", language="py", code="1", session=f"s{n}") for n in range(40)]
    assert {run.result()["value"] for run in runs} == {"1"}
    kernels_and_spare = 40 + 1
    assert descriptor_count(manager.process.pid) - before <= 4 * kernels_and_spare


def test_kernels_of_one_zygote_share_no_random_numbers_or_secrets(serve):
    manager = serve(env={"TOKEN": "hunter-two"})
    manager.open("first", env=["TOKEN"])
    code = "import os, random; os.environ.get('TOKEN'), random.random()"
    first, second = (eval(value(manager, code, session=name)) for name in ("first", "second"))
    assert (first[0], second[0]) == ("hunter-two", None)
    assert first[1] != second[1]


@pytest.mark.parametrize("level", ["off", "auto"])
def test_processes_that_multiply_are_overtaken(serve, level):
    manager = serve("--max-processes", 16, "--sandbox", level)
    value(manager, "import ctypes, os, time; x = 1; fork = ctypes.CDLL(None).fork")
    [keeper] = keepers(manager)
    cell = manager.py("for _ in range(7):\n    fork() or os.setsid()\ntime.sleep(60)")
    assert (cell["stateRetained"], "maxProcesses" in cell["error"]["message"]) == (True, True)
    eventually(lambda: sum(map(is_alive, descendants(keeper))) == 2)
    assert value(manager, "x") == "1"
