"""A stop ends the cell and all that it started, and nothing else."""

import pytest
from support.client import eventually
from support.python_kernel import READY_THEN_STUCK, STUCK_IN_C, crash, running, start, stop, value

SPIN = "print('ready')\nwhile True: pass"


@pytest.fixture
def patient(serve):
    """With this grace, `kept` cannot turn into a kill on a loaded machine."""
    return serve("--interrupt-grace", 60)


@pytest.fixture
def hasty(serve):
    return serve("--interrupt-grace", 0.1)


@pytest.mark.parametrize(
    "obstacle",
    [
        "signal.signal(signal.SIGINT, signal.SIG_IGN)",
        "signal.signal(signal.SIGINT, signal.SIG_DFL)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])",
    ],
)
def test_a_cell_that_shuts_out_sigint_is_still_interrupted(patient, obstacle):
    cell = stop(patient, f"import signal; x = 1; {obstacle}\n{SPIN}")
    assert cell["kernelState"] == "kept"
    assert value(patient, "x") == "1"


def test_a_cells_own_handler_hears_the_stop_but_not_the_next_cells(patient):
    code = """
        import signal
        heard = []
        signal.signal(signal.SIGINT, lambda *_: heard.append(1))
        print('ready')
        while not heard: pass
    """
    assert stop(patient, code)["kernelState"] == "kept"
    assert stop(patient, SPIN)["kernelState"] == "kept"
    assert value(patient, "heard") == "[1]"


def test_cleanup_is_interrupted_once_and_its_output_is_kept(patient):
    code = """
        import subprocess, time
        try:
            print('ready'); time.sleep(60)
        finally:
            time.sleep(0.2); subprocess.run(['echo', 'tidied'])
    """
    cell = stop(patient, code)
    assert (cell["kernelState"], cell["output"]) == ("kept", "ready\ntidied\n")


@pytest.mark.parametrize(
    "dropped", ["Slow()", "watch = weakref.ref(Plain(), linger)", "next(closing())"]
)
def test_an_interrupt_that_a_finaliser_swallows_comes_again(patient, dropped):
    code = f"""
        import time, weakref
        def linger(*_): print('ready'); time.sleep(600)
        class Plain: pass
        class Slow: __del__ = linger
        def closing():
            try: yield
            finally: linger()
        {dropped}
        time.sleep(600)
    """
    cell = stop(patient, code)
    assert (cell["kernelState"], cell["output"]) == ("kept", "ready\n")


def test_other_errors_of_finalisers_are_still_shown(manager):
    for error in ["ValueError", "KeyboardInterrupt"]:
        cell = manager.py(f"class Bad:\n def __del__(self): raise {error}('dropped')\nBad(); 1")
        assert cell["value"] == "1" and f"{error}: dropped" in cell["output"]


def test_no_line_runs_after_an_interrupted_os_system(patient):
    cell = stop(patient, "import os\nos.system('echo ready; sleep 60')\nafter = 1")
    assert cell["kernelState"] == "kept"
    assert value(patient, "'after' in dir()") == "False"


def test_a_stop_never_hits_the_next_cell(patient):
    value(patient, "import time")
    for _ in range(150):
        cell = patient.py("pass", timeout=0)
        assert patient.call("stop", cellId=cell["runId"])["kernelState"] == "kept"
        assert value(patient, "time.sleep(0.002); 1") == "1"


def test_a_manager_that_ignores_sigint_still_stops_cells(serve):
    manager = serve("--interrupt-grace", 60, prefix=["sh", "-c", 'trap "" INT; exec "$@"', "-"])
    assert stop(manager, SPIN)["kernelState"] == "kept"
    assert value(manager, "import os; os.system('kill -INT $$')") == "2"


def test_the_note_says_why_a_kill_lost_the_variables(serve):
    manager = serve("--interrupt-grace", 0.1, "--rollback=false")
    cell = stop(manager, f"x = 1; {READY_THEN_STUCK}")
    assert cell["kernelState"] == "lost"
    assert "rollback is off" in cell["interruptNote"]
    assert manager.py("x")["error"]["name"] == "NameError"


@pytest.mark.parametrize("level", ["off", "basic", "auto"])
def test_children_end_with_their_cell_and_older_ones_live_on(serve, level):
    manager = serve("--interrupt-grace", 60, "--sandbox", level)
    value(manager, "import os, subprocess")
    # No pause between the cells, so old and new children start within one tick of the clock.
    old = manager.start(
        "run", language="py", code="subprocess.Popen(['sleep', '61']); os.system('sleep 61 &')"
    )
    code = """
        subprocess.Popen(['sh', '-c', 'trap "" INT TERM; exec sleep 62'])
        subprocess.Popen(['sleep', '62'], start_new_session=True)
        os.system('(setsid sleep 62 &)')
        print('ready')
        while True: pass
    """
    cell = start(manager, code)
    assert old.result()["state"] == "completed"
    eventually(lambda: len(running(manager, "sleep 62")) == 3)
    assert manager.call("stop", cellId=cell["runId"])["kernelState"] == "kept"
    assert running(manager, "sleep 62") == []
    assert len(running(manager, "sleep 61")) == 2


def test_a_wait_for_a_stubborn_child_ends_without_a_rollback(serve):
    manager = serve("--interrupt-grace", 2)
    cell = stop(manager, """import os; os.system('trap "" INT; echo ready; sleep 60')""")
    assert cell["kernelState"] == "kept"


THREADS = {
    "loop": "threading.Thread(target=count).start()",
    "raw": "_thread.start_new_thread(count, ())",
    "nested": "threading.Thread(target=lambda: threading.Thread(target=count).start()).start()",
    "waiting": "threading.Thread(target=queue.Queue().get).start()",
    "timer": "threading.Timer(600, count).start()",
    "executor": "pool = futures.ThreadPoolExecutor(2); [pool.submit(count) for _ in range(9)]",
    "executor-block": (
        "with futures.ThreadPoolExecutor(2) as pool:\n"
        "    all = [pool.submit(count) for _ in range(9)]; print('ready'); all[0].result()"
    ),
    "parallel": "parallel([lambda: print('ready') or count()] * 9)",
    "to-thread": "import asyncio; await asyncio.to_thread(lambda: print('ready') or count())",
    "thread-pool": "pool = pools.ThreadPool(2); pool.map_async(count, range(9))",
    "process-pool": "pool = pools.Pool(2); pool.map_async(count, range(9))",
    "process-executor": "pool = futures.ProcessPoolExecutor(2); pool.submit(count)",
}
COUNTER = """
    import _thread, multiprocessing.pool as pools, queue, threading, time
    from concurrent import futures
    def count(*_):
        while True:
            with open('beats', 'a') as file: file.write('.')
            time.sleep(0.002)
    open('beats', 'w').close()
"""


@pytest.mark.parametrize("kind", THREADS)
def test_threads_end_with_their_cell(serve, workspace, kind):
    manager = serve("--interrupt-grace", 10)
    value(manager, COUNTER)
    cell = stop(manager, f"{THREADS[kind]}\nprint('ready'); time.sleep(60)")
    assert cell["kernelState"] == "kept"
    beats = (workspace / "beats").read_text()
    after = manager.py("time.sleep(0.1)")
    assert (workspace / "beats").read_text() == beats
    assert "noCheckpoint" not in after


def test_a_thread_that_will_not_end_forces_a_rollback(hasty):
    value(hasty, "x = 1")
    code = """
        import threading, time
        x = 2
        def stubborn():
            while True:
                try:
                    print('ready'); time.sleep(60)
                except BaseException: pass
        threading.Thread(target=stubborn).start()
        time.sleep(60)
    """
    assert stop(hasty, code)["kernelState"] == "rolledBack"
    assert value(hasty, "import threading; x, threading.active_count()") == "(1, 1)"


def test_an_older_thread_lives_on_with_what_it_starts(patient):
    code = """
        import queue, subprocess, threading, time
        orders, made = queue.Queue(), queue.Queue()
        def serve():
            orders.get()
            helper = threading.Thread(target=time.sleep, args=(60,), daemon=True); helper.start()
            made.put((helper, subprocess.Popen(['sleep', '60'])))
            orders.get()
        server = threading.Thread(target=serve, daemon=True); server.start()
    """
    value(patient, code)
    cell = stop(patient, f"orders.put(1); helper, child = made.get()\n{SPIN}")
    assert cell["kernelState"] == "kept"
    alive = "server.is_alive(), helper.is_alive(), child.poll()"
    assert value(patient, alive) == "(True, True, None)"


def test_an_older_pool_still_works_after_a_stop(patient):
    value(patient, COUNTER + "\n    pool = futures.ThreadPoolExecutor(2)")
    stop(patient, "pool.submit(lambda: print('ready') or count()).result()")
    assert value(patient, "list(pool.map(abs, [-1, -2, -3]))") == "[1, 2, 3]"


def test_a_stopped_cells_protocol_is_never_called_again_but_its_streams_work(patient):
    code = """
        import asyncio, socket
        heard = []
        class Listener(asyncio.Protocol):
            def data_received(self, data): heard.append(data)
            def connection_lost(self, error): heard.append('lost')
        (a, to_protocol), (b, to_stream) = socket.socketpair(), socket.socketpair()
        await asyncio.get_running_loop().create_connection(Listener, sock=a)
        reader, writer = await asyncio.open_connection(sock=b)
        print('ready')
        await asyncio.sleep(60)
    """
    assert stop(patient, code)["kernelState"] == "kept"
    assert value(patient, "heard, to_protocol.recv(1)") == "(['lost'], b'')"
    assert value(patient, "to_stream.send(b'hi'); await reader.read(2)") == "b'hi'"


def test_an_alarm_ends_with_its_cell_and_an_older_one_does_not(patient):
    value(patient, "import signal")
    stop(patient, f"signal.alarm(600)\n{SPIN}")
    assert value(patient, "signal.alarm(600)") == "0"
    stop(patient, SPIN)
    assert value(patient, "signal.alarm(0) > 0") == "True"


def test_a_stop_cancels_the_tool_calls_of_every_thread(patient):
    patient.open(tools=[{"name": "hang"}])
    cell = patient.py("parallel([lambda: tool.hang({})] * 3)", timeout=0)

    def count(method):
        return sum(message.get("method") == method for message in patient.messages)

    eventually(lambda: count("tool.call") == 3)
    assert patient.call("stop", cellId=cell["runId"])["kernelState"] == "kept"
    eventually(lambda: count("tool.cancel") == 3)
    assert value(patient, "import threading; threading.active_count()") == "1"


def stack_of(manager, cell, line):
    def look():
        stack = manager.call("peek", cellId=cell["runId"], stack=True).get("stack", "")
        return line in stack and stack

    return eventually(look, f"a stack with {line!r}")


@pytest.mark.parametrize("line", ["time.sleep(60)", STUCK_IN_C, "while True: pass"])
def test_the_stack_shows_where_a_cell_is(hasty, line):
    value(hasty, f"import time\ndef inner():\n    print('ready')\n    {line}")
    stack = stack_of(hasty, start(hasty, "x = 1\ninner()"), line)
    assert stack.index("line 2") < stack.index("inner()") < stack.index("line 4, in inner")
    assert "cellkeep" not in stack


def test_the_stack_shows_a_suspended_await(manager):
    cell = start(manager, "import asyncio\nprint('ready')\nawait asyncio.sleep(60)")
    assert "line 3" in stack_of(manager, cell, "await asyncio.sleep(60)")


def test_looking_at_the_stack_does_not_disturb_the_cell(manager):
    cell = start(manager, "print('ready')\ninput() + '!'", stdin=True)
    for _ in range(5):
        stack_of(manager, cell, "input()")
    manager.call("send", cellId=cell["runId"], text="calm\n")
    cell = manager.call("wait", cellId=cell["runId"])
    assert (cell["value"], cell["output"]) == ("'calm!'", "ready\n")


def test_a_cell_that_a_held_up_kernel_has_not_started_is_cancelled_without_a_kill(hasty, workspace):
    code = """
        import ctypes, os, threading
        x = 1; os.mkfifo('go'); os.mkfifo('gate')
        def hold_the_interpreter():
            open('go').read()
            ctypes.PyDLL(None).system(b'touch held; cat gate')
        threading.Thread(target=hold_the_interpreter).start()
    """
    value(hasty, code)
    (workspace / "go").write_text("")
    eventually((workspace / "held").exists)
    for _ in range(2):
        cell = hasty.call("stop", cellId=hasty.py("x += 1", timeout=0.05)["runId"])
        assert (cell["state"], cell["kernelState"]) == ("cancelled", "kept")
        assert "had not started" in cell["interruptNote"]
    (workspace / "gate").write_text("")
    assert value(hasty, "[t.join() for t in threading.enumerate()[1:]]; x") == "1"
    crash(hasty)


def test_a_pool_of_short_tasks_works_after_a_stop_wherever_that_lands(patient):
    value(patient, "from concurrent.futures import ThreadPoolExecutor; import time")
    for _ in range(20):
        value(patient, "pool = ThreadPoolExecutor(1)")
        code = """
            import threading; go = threading.Event(); pool.submit(go.wait)
            for _ in range(5000): pool.submit(int)
            go.set(); print('ready'); time.sleep(60)
        """
        assert stop(patient, code)["kernelState"] == "kept"
        assert value(patient, "pool.submit(abs, -1).result(30)") == "1"
