"""A promoted checkpoint has the variables, and says what it lacks."""

import re
import time
from textwrap import dedent

import pytest
from support.client import eventually
from support.processes import descendants, descriptor_count, status_kib
from support.python_kernel import PLAIN_NOTE, READY_THEN_STUCK, crash, keepers, stop, value


@pytest.mark.parametrize("level", ["off", "basic", "auto"])
def test_a_kill_gives_the_variables_back_with_the_output_so_far(serve, level):
    manager = serve("--interrupt-grace", 0.1, "--sandbox", level)
    first = manager.py("data = list(range(5))")
    cell = stop(manager, f"data.clear(); display({{'a': 1}}); {READY_THEN_STUCK}")
    assert (cell["kernelState"], cell["output"]) == ("rolledBack", "ready")
    assert cell["displays"] == [{"mimeType": "application/json", "data": {"a": 1}}]
    after = manager.py("data")
    assert after["value"] == "[0, 1, 2, 3, 4]"
    assert after["kernelGeneration"] == first["kernelGeneration"]


def test_a_rollback_goes_back_one_cell_only(serve):
    manager = serve("--interrupt-grace", 60)
    value(manager, "x = [1]")
    assert manager.py("x.append(2); 1 / 0")["state"] == "failed"
    stop(manager, "x.append(3); print('ready')\nwhile True: pass")
    crash(manager, "x.append(4)")
    assert value(manager, "x") == "[1, 2, 3]"


def test_a_plain_rollback_names_nothing_to_redo(manager):
    value(manager, "import asyncio, threading; await asyncio.sleep(0); parallel([int] * 8)")
    assert crash(manager)["interruptNote"] == PLAIN_NOTE


def test_each_child_is_named_whole(manager):
    code = """
        import subprocess, sys
        wait = 'import sys, time; time.sleep(600)'
        for last in ('--port 8001', '--port 8002', '--port 8002', 'word ' * 60 + 'end'):
            subprocess.Popen([sys.executable, '-c', wait, *last.split()], stdout=subprocess.PIPE)
    """
    value(manager, code)
    command = "python -c import sys, time; time.sleep(600)"
    note = crash(manager)["interruptNote"]
    first, second, long = note.partition(" need: ")[2].split(", `")
    assert first == f"`{command} --port 8001`"
    assert second == f"{command} --port 8002` (2 of them)"
    assert re.fullmatch(re.escape(command) + r"( word)+ …( word)+ end`\.", long)
    assert note.startswith(f"{PLAIN_NOTE} Restart")


@pytest.mark.parametrize("patience", [None, 0], ids=["blocked", "polling"])
def test_a_thread_that_waits_for_a_child_learns_that_it_was_killed(manager, patience):
    code = f"""
        import contextlib, subprocess
        from concurrent.futures import ThreadPoolExecutor
        def wait(child):
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return child.wait({patience})
        job = ThreadPoolExecutor(1).submit(wait, subprocess.Popen(['sleep', '65']))
    """
    value(manager, code)
    crash(manager)
    assert value(manager, "job.result(60)") == "-9"


@pytest.mark.parametrize("company", ["", "pool = ThreadPoolExecutor(1); pool.submit(int).result()"])
def test_random_state_and_asyncio_tasks_come_back(manager, company):
    code = f"""
        import asyncio, random
        from concurrent.futures import ThreadPoolExecutor
        {company}
        random.seed(7)
        gate = asyncio.Event()
        task = asyncio.create_task(gate.wait())
        await asyncio.sleep(0)
    """
    value(manager, code)
    crash(manager, "random.random(); task.cancel(); await asyncio.sleep(0)")
    assert value(manager, "random.random() == random.Random(7).random()") == "True"
    assert value(manager, "gate.set(); await task, await asyncio.to_thread(int)") == "(True, 0)"


def test_a_thread_pool_works_again(manager):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(3); list(pool.map(abs, range(50)))
    """
    value(manager, code)
    for _ in range(2):
        crash(manager)
        assert value(manager, "sum(pool.map(abs, range(50)))") == "1225"


def test_progress_bars_work_again_though_the_killed_cell_held_their_lock(manager):
    value(manager, "from tqdm import tqdm; sum(tqdm(range(9)))")
    note = crash(manager, "tqdm.get_lock().acquire()")["interruptNote"]
    assert note.endswith("effects stand.")
    assert value(manager, "sum(tqdm(range(9))), tqdm.monitor.is_alive()") == "(36, True)"


@pytest.mark.parametrize(
    ("make", "name", "error"),
    [
        ("multiprocessing.Pool(2)", "multiprocessing pool", "ValueError"),
        ("futures.ProcessPoolExecutor(2)", "ProcessPoolExecutor", "BrokenProcessPool"),
    ],
)
def test_a_process_pool_fails_loudly_and_is_named(manager, make, name, error):
    use = "sum(pool.map(abs, [-1, -2]))"
    value(manager, f"import multiprocessing; from concurrent import futures; pool = {make}; {use}")
    assert name in crash(manager)["interruptNote"]
    assert manager.py(use)["error"]["name"] == error
    value(manager, "pool.__exit__(None, None, None)")
    assert value(manager, f"pool = {make}; {use}") == "3"


@pytest.mark.parametrize(
    ("work", "result"),
    [
        ("multiprocessing.Pool(1).apply_async(time.sleep, [600])", "job.get(60)"),
        ("multiprocessing.Pool(1).imap(time.sleep, [600])", "job.next(60)"),
        ("futures.ProcessPoolExecutor(1).submit(time.sleep, 600)", "job.result(60)"),
    ],
)
def test_work_that_a_process_pool_had_fails(manager, work, result):
    value(manager, f"import multiprocessing, time; from concurrent import futures; job = {work}")
    crash(manager)
    cell = manager.py(result)
    assert cell["error"]["name"] in ("RuntimeError", "BrokenProcessPool")
    assert "lateOutput" not in cell


def test_joblib_works_again(manager):
    use = "sum(Parallel(2)(delayed(abs)(n) for n in range(9)))"
    value(manager, f"from joblib import Parallel, delayed; {use}")
    crash(manager)
    assert value(manager, use) == "36"


def test_anyio_workers_work_again(manager):
    use = "await anyio.to_thread.run_sync(abs, -3)"
    value(manager, f"import anyio; {use}")
    for _ in range(3):
        crash(manager)
        assert value(manager, use) == "3"


def test_shared_memory_is_named_since_it_does_not_go_back(manager):
    value(manager, "import mmap; shared = mmap.mmap(-1, 10)")
    assert "Shared memory" in crash(manager, "shared[0] = 7")["interruptNote"]
    assert value(manager, "shared[0]") == "7"


def test_numpy_and_matplotlib_work_again(manager):
    use = "plt.plot([1, 2]); int((square @ square).sum())"
    setup = "import matplotlib.pyplot as plt, numpy; square = numpy.ones((400, 400))"
    value(manager, f"{setup}; {use}")
    assert crash(manager, "square[:] = 0")["interruptNote"].endswith("effects stand.")
    cell = manager.py(use)
    assert (cell["value"], len(cell["displays"])) == ("64000000", 1)


def test_tools_and_input_work_after_a_crash_during_a_call(manager):
    manager.open(tools=[{"name": "hang"}, {"name": "echo"}])
    manager.tools["echo"] = lambda arguments: arguments
    code = """
        import threading
        threading.Thread(target=tool.hang, args=({},)).start()
        input()
        import os; os.abort()
    """
    cell = manager.py(dedent(code), timeout=0, stdin=True)
    manager.until_message(lambda message: message.get("method") == "tool.call")
    manager.call("send", cellId=cell["runId"], text="go\nunread\n")
    assert manager.call("wait", cellId=cell["runId"])["kernelState"] == "rolledBack"
    manager.until_message(lambda message: message.get("method") == "tool.cancel")
    assert value(manager, "import sys; tool.echo({'a': 1}), sys.stdin.read()") == "({'a': 1}, '')"


def resting_descriptors(pid):
    """A keeper holds files of /proc for a moment, as for a new checkpoint. A leak never goes."""
    counts = []
    for _ in range(20):
        counts.append(descriptor_count(pid))
        time.sleep(0.01)
    return min(counts)


def test_500_rollbacks_leak_nothing(manager):
    value(manager, "import os; x = 42; log = open('log', 'w')")

    def after_rollbacks(count):
        for _ in range(count):
            crash(manager, "x = 0")
        assert value(manager, "x") == "42"
        [keeper] = keepers(manager)
        eventually(lambda: len(descendants(keeper)) == 2, "a kernel and one checkpoint")
        watched = [manager.process.pid, keeper]
        inside = "len(os.listdir('/proc/self/fd')), int(read('/proc/self/statm').split()[5]) * 4"
        descriptors, kib = eval(value(manager, inside))
        return (
            [descriptors, *map(resting_descriptors, watched)],
            [kib, *(status_kib(pid, "RssAnon") for pid in watched)],
        )

    descriptors, memory = after_rollbacks(50)
    later_descriptors, later_memory = after_rollbacks(500)
    assert later_descriptors == descriptors
    kernel, host, keeper = (now - then for now, then in zip(later_memory, memory, strict=True))
    # The manager remembers the 500 cells.
    assert (kernel <= 1024, keeper <= 128, host <= 4096) == (True,) * 3, (memory, later_memory)
