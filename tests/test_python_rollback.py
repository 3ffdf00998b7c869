"""A promoted checkpoint has the variables, and says what it lacks."""

import time
from textwrap import dedent

import pytest
from support.client import eventually
from support.processes import descendants, descriptor_count, status_kib
from support.python_kernel import READY_THEN_STUCK, crash, keepers, running, stop, value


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
    assert crash(manager)["interruptNote"] == (
        "Variables are as they were before this cell; "
        "its changes to files and other outside effects stand."
    )


def test_buffered_writes_are_not_written_twice(manager, workspace):
    value(manager, "log = open('log.txt', 'a'); log.write('once')")
    note = crash(manager, "log.flush()")["interruptNote"]
    assert "Reopen" in note and "'log.txt'" in note
    assert manager.py("log.flush()")["error"]["name"] == "OSError"
    manager.call("session.close")
    assert (workspace / "log.txt").read_text() == "once"


def test_a_file_that_is_being_read_goes_back_to_its_position(manager, workspace):
    (workspace / "in.txt").write_text("abcdef")
    value(manager, "source = open('in.txt', 'rb', buffering=0); source.read(2)")
    assert "in.txt" not in crash(manager, "source.read(3)")["interruptNote"]
    assert value(manager, "source.read()") == "b'cdef'"


def test_a_socket_fails_loudly_and_is_named(manager):
    value(manager, "import socket; a, b = socket.socketpair()")
    assert "sockets" in crash(manager)["interruptNote"]
    assert manager.py("a.send(b'x')")["error"]["name"] == "OSError"
    assert "sockets" not in crash(manager)["interruptNote"]


def test_older_children_are_killed_and_named(manager):
    value(manager, "import subprocess; child = subprocess.Popen(['sleep', '63'])")
    note = crash(manager, "subprocess.Popen(['sleep', '64'])")["interruptNote"]
    assert "`sleep 63`" in note and "sleep 64" not in note
    assert running(manager, "sleep 63") + running(manager, "sleep 64") == []
    assert value(manager, "child.wait()") == "-9"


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
    assert value(manager, f"pool = {make}; {use}") == "3"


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


@pytest.mark.parametrize(
    ("library", "use"),
    [
        ("polars", "polars.DataFrame({'n': range(10**5)}).sort('n').sum().item()"),
        (
            "duckdb",
            "(db := duckdb.connect(config={'threads': 2}))"
            ".sql('select sum(range) from range(100000)').fetchall()[0][0]",
        ),
    ],
)
def test_libraries_with_native_pools_are_named(manager, library, use):
    assert value(manager, f"import {library}; x = 1; {use}") == "4999950000"
    for _ in range(2):
        note = crash(manager, "x = 2")["interruptNote"]
        assert library in note and "reset" in note
    assert value(manager, "x") == "1"
    assert value(manager, f"import {library}; {use}", reset=True) == "4999950000"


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
