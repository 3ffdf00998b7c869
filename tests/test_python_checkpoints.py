"""A checkpoint changes nothing for a healthy program, and is refused where it would."""

import errno
from textwrap import dedent

import pytest
from hosts.fixtures import LEVELS, RESTRICT
from support.client import eventually
from support.processes import descendants, status_kib
from support.python_kernel import crash, keepers, kernel_pid, value


def test_it_holds_no_address_or_lock(manager):
    code = """
        import fcntl, socket
        server = socket.socket(socket.AF_UNIX); server.bind('address'); server.listen()
        open('lock', 'w').close(); held = open('lock')
    """
    value(manager, code)
    code = """
        fcntl.flock(held, fcntl.LOCK_EX); held.close(); server.close()
        with open('lock') as again: fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
        socket.socket(socket.AF_UNIX).connect('address')
    """
    cell = manager.py(dedent(code))
    assert cell["error"]["name"] == "ConnectionRefusedError"
    assert "noCheckpoint" not in cell


@pytest.mark.parametrize("company", ["", "import polars; polars.Series(range(10**5)).sort()"])
def test_a_cell_cannot_tell_that_it_was_forked(manager, company):
    value(manager, company)
    code = """
        import os, random, signal, warnings
        warnings.simplefilter('error')
        heard, pid = [], os.getpid()
        os.register_at_fork(before=lambda: heard.append('fork'))
        signal.signal(signal.SIGCHLD, lambda *_: heard.append('child'))
        random.seed(1)
    """
    value(manager, code)
    value(manager, "pass")
    cell = manager.py("heard, os.getpid() == pid, random.random() == random.Random(1).random()")
    assert cell["value"] == "([], True, True)"
    assert not cell.keys() & {"noCheckpoint", "lateOutput"}
    assert manager.py("os.wait()")["error"]["name"] == "ChildProcessError"


def test_a_kernel_past_the_size_limit_has_no_checkpoint_until_the_data_goes(serve):
    manager = serve("--rollback-max-mb", 100)
    make = "data = b'x' * (120 << 20)"
    assert "noCheckpoint" not in manager.py(make)
    assert "rollbackMaxMb" in manager.py("del data")["noCheckpoint"]
    assert "noCheckpoint" not in crash(manager)

    value(manager, make)
    assert "rollbackMaxMb" in crash(manager, expect="lost")["interruptNote"]


def test_the_size_limit_follows_the_memory_limit_unless_it_is_set(manager):
    def limit(session, **settings):
        return manager.open(session, **settings)["settings"]["rollbackMaxMb"]

    assert (limit("a", memoryMb=9000), limit("b", memoryMb=9000, rollbackMaxMb=7)) == (9000, 7)
    value(manager, "data = b'x' * (1100 << 20)")
    crash(manager, "del data")
    assert value(manager, "len(data) >> 20") == "1100"


FREEZER = 245
A_THREAD = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"


def test_the_cell_that_shuts_the_keeper_out_says_so_itself(serve):
    manager = serve("--sandbox", "basic")
    value(manager, A_THREAD)
    set_dumpable = "import ctypes; ctypes.CDLL(None).prctl(4, {})".format
    assert "undumpable" in manager.py(set_dumpable(0))["noCheckpoint"]
    assert "noCheckpoint" in manager.py(set_dumpable(1))
    assert "noCheckpoint" not in crash(manager)

    manager.py(set_dumpable(0))
    assert "had no checkpoint" in crash(manager, expect="lost")["interruptNote"]


def test_where_the_host_forbids_tracing_the_first_thread_says_so(serve):
    manager = serve(prefix=[*RESTRICT, "--no-ptrace"])
    assert "noCheckpoint" not in crash(manager)
    assert "ptrace" in manager.py(A_THREAD)["noCheckpoint"]
    assert "ptrace" in crash(manager, expect="lost")["interruptNote"]


@pytest.mark.namespaces
def test_the_cell_that_opens_a_gpu_says_so_itself(serve, workspace):
    (workspace / "dev").mkdir()
    (workspace / "dev/nvidia0").touch()
    as_gpu = 'mount --bind /dev/null dev/nvidia0 && exec "$@"'
    manager = serve("--sandbox", "off", prefix=["unshare", "-rm", "sh", "-c", as_gpu, "-"])
    opening = f"{A_THREAD}; gpu = open('dev/nvidia0')"
    assert "GPU" in manager.py(opening)["noCheckpoint"]
    assert "GPU" in manager.py("gpu.close()")["noCheckpoint"]
    assert "noCheckpoint" not in crash(manager)
    manager.py(opening)
    assert "GPU" in crash(manager, expect="lost")["interruptNote"]


def test_it_holds_no_lock_through_a_mapping_and_no_program_open(manager):
    code = """
        import fcntl, mmap, os, subprocess
        write('data', 'abc'); file = open('data', 'r+b'); view = mmap.mmap(file.fileno(), 0)
        fcntl.flock(file, fcntl.LOCK_EX)
        script = open('script', 'w'); script.write('#!/bin/sh\\nexit 3'); os.chmod('script', 0o755)
    """
    value(manager, code)
    code = """
        view.close(); file.close(); script.close()
        fcntl.flock(open('data'), fcntl.LOCK_EX | fcntl.LOCK_NB), subprocess.call('./script')
    """
    assert value(manager, code) == "(None, 3)"


# Each waits for about a second through the C library, which retries nothing.
WAITS = {
    "nanosleep": ("libc.nanosleep(second, None)", 0),
    "poll": ("libc.poll(None, 0, 1000)", 0),
    "select": ("libc.select(0, None, None, None, (ctypes.c_long * 2)(1, 0))", 0),
    "epoll_wait": ("libc.epoll_wait(libc.epoll_create1(0), buffer, 1, 1000)", 0),
    "epoll_pwait": ("libc.epoll_pwait(libc.epoll_create1(0), buffer, 1, 1000, buffer)", 0),
    "sigtimedwait": ("libc.sigtimedwait(bytes(128), None, second)", -errno.EAGAIN),
    "futex": ("libc.syscall(202, bytes(8), 128, 0, second, 0, 0)", -errno.ETIMEDOUT),
}
WAITERS = """
    import ctypes, time
    from concurrent.futures import ThreadPoolExecutor
    libc = ctypes.CDLL(None, use_errno=True)
    second, buffer = (ctypes.c_long * 2)(1, 0), ctypes.create_string_buffer(128)
    def timed(call):
        began, result = time.monotonic(), eval(call)
        return -ctypes.get_errno() if result < 0 else result, time.monotonic() - began >= 1
    pool = ThreadPoolExecutor(9)
"""


@pytest.mark.parametrize("level", LEVELS)
def test_no_wait_is_cut_short_or_put_off_for_ever(serve, level):
    manager = serve("--sandbox", level)
    value(manager, WAITERS)
    calls = {name: call for name, (call, _) in WAITS.items()}
    value(manager, f"jobs = {{name: pool.submit(timed, it) for name, it in {calls}.items()}}")
    # The waits are far longer than the time between two of these checkpoints.
    eventually(lambda: value(manager, "all(job.done() for job in jobs.values())") == "True")
    seen = value(manager, "{name: job.result() for name, job in jobs.items()}")
    assert eval(seen) == {name: (result, True) for name, (_, result) in WAITS.items()}


def test_a_wait_goes_on_with_only_what_is_left_of_its_timeout(manager):
    code = """
        import select, threading, time
        waiter = threading.Thread(target=select.epoll().poll, args=(600,), daemon=True)
        def timeout_in_force():
            call = read(f'/proc/self/task/{waiter.native_id}/syscall').split()
            return call[0] in ('232', '281') and int(call[4], 16) & 0xFFFFFFFF
        waiter.start()
        while not timeout_in_force(): time.sleep(0.01)
        time.sleep(1)
    """
    value(manager, code)
    left = value(manager, "while not (left := timeout_in_force()): time.sleep(0.01)\nleft")
    assert 0 < int(left) < 599_500


def test_no_wake_up_or_signal_is_lost(manager):
    code = """
        import os, queue, signal, threading
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        asked, (reader, writer), trips, going = queue.Queue(), os.pipe(), 0, True
        def relay():
            while asked.get(): os.write(writer, b'.')
        def signal_back():
            while os.read(reader, 1): signal.pthread_kill(first.ident, signal.SIGUSR1)
        def start_trips():
            global trips
            while going:
                asked.put(1); signal.sigwait([signal.SIGUSR1]); trips += 1
        first = threading.Thread(target=start_trips)
        for thread in (first, *(threading.Thread(target=it) for it in (relay, signal_back))):
            thread.start()
    """
    value(manager, code)
    for _ in range(300):
        assert manager.py("pass").keys().isdisjoint({"noCheckpoint", "lateOutput"})
    assert value(manager, "going = False; first.join(60); first.is_alive(), trips > 0") == (
        "(False, True)"
    )


def test_connecting_to_sqlite_is_as_it_was(manager):
    code = """
        import pickle, sqlite3
        db = sqlite3.connect(database='file:a%20b.db?mode=rwc', uri=True)
        pickle.loads(pickle.dumps(sqlite3.connect)) is sqlite3.connect, type(db)
    """
    assert value(manager, code) == "(True, <class 'sqlite3.Connection'>)"


def test_the_search_for_open_files_disturbs_no_thread(manager):
    code = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5); going = True
        def build_tuples():
            while going: tuple(number for number in range(500))
        job = ThreadPoolExecutor(1).submit(build_tuples)
    """
    value(manager, code)
    for number in range(100):
        value(manager, f"file = open('{number}', 'w')")
    assert value(manager, "going = False; job.result(60)") is None


def test_a_cell_that_keeps_the_keeper_freezing_is_still_held_to_its_limits(serve):
    manager = serve("--interrupt-grace", 0.1, "--memory-mb", 300)
    value(manager, "x = 1")
    code = f"""
        import mmap, os, threading, time
        threading.stack_size(1 << 16)
        for _ in range(200): {A_THREAD}
        for _ in range(20): os.write({FREEZER}, b'F')
        shared = mmap.mmap(-1, 400 << 20)
        for place in range(0, len(shared), 4096): shared[place] = 1
        time.sleep(60)
    """
    cell = manager.py(dedent(code))
    assert (cell["cause"], cell["kernelState"]) == ("memory", "rolledBack")
    value(manager, A_THREAD)
    crash(manager, "x = 2")
    assert value(manager, "x") == "1"


def test_the_answer_to_another_freeze_is_not_taken_for_the_checkpoints(manager):
    value(manager, "import os, threading; threading.stack_size(1 << 16)")
    value(manager, f"for _ in range(200): {A_THREAD}")
    # The keeper is still answering the cell when the checkpoint asks, at some point of its answer.
    for _ in range(10):
        value(manager, f"for _ in range(3): os.write({FREEZER}, b'F')")
        crash(manager)
        assert value(manager, "len(os.listdir('/proc/self/task'))") == "201"


def test_a_connect_that_the_keeper_makes_is_not_disturbed(serve):
    manager = serve("--sandbox", "basic")
    code = """
        import socket
        from concurrent.futures import ThreadPoolExecutor
        server = socket.socket(socket.AF_UNIX); server.bind('address'); server.listen()
        going = True
        def call_on():
            while going:
                with socket.socket(socket.AF_UNIX) as caller:
                    caller.connect('address'); server.accept()[0].close()
        job = ThreadPoolExecutor(1).submit(call_on)
    """
    value(manager, code)
    for _ in range(300):
        value(manager, "pass")
    assert value(manager, "going = False; job.result(60)") is None


def test_a_thread_that_ends_between_cells_costs_nothing(manager, workspace):
    code = """
        import os, threading
        os.mkfifo('gate')
        threading.Thread(target=lambda: open('gate').read()).start()
    """
    value(manager, code)
    (workspace / "gate").write_text("")
    kernel = kernel_pid(manager)
    eventually(lambda: status_kib(kernel, "Threads") == 1)
    crash(manager)


@pytest.mark.parametrize(
    "work",
    [
        "parallel([int] * 9)",
        "sum(tqdm.tqdm(range(9)))",
        "pool.submit(int).result()",
        "await asyncio.to_thread(int)",
        "await asyncio.get_running_loop().run_in_executor(pool, int)",
        "processes.map(abs, range(9))",
    ],
)
def test_idle_threads_never_cost_the_checkpoint(manager, work):
    code = """
        import asyncio, concurrent.futures, multiprocessing, tqdm
        pool = concurrent.futures.ThreadPoolExecutor(2)
    """
    value(manager, code)
    if "processes" in work:
        value(manager, "processes = multiprocessing.Pool(2)")
    for _ in range(30):
        cell = manager.py(work)
        assert (cell["state"], cell.get("noCheckpoint")) == ("completed", None)
    crash(manager)


def test_it_is_dropped_before_it_takes_the_kernel_over_its_memory(serve):
    manager = serve("--memory-mb", 200)
    value(manager, "import os, sys; data = bytearray(b'x') * (130 << 20)")
    cell = manager.py("data[::4096] = bytes(len(data) // 4096); input()", timeout=0, stdin=True)
    seen = eventually(lambda: manager.call("peek", cellId=cell["runId"]).get("noCheckpoint"))
    assert "memoryMb" in seen
    manager.call("send", cellId=cell["runId"], text="\n")
    assert manager.call("wait", cellId=cell["runId"])["state"] == "completed"
    crash(manager)
    assert value(manager, "data[0], data[1]") == "(0, 120)"


def test_with_rollback_off_there_is_no_copy_and_no_complaint(serve):
    manager = serve("--rollback=false")
    value(manager, "x = 1")
    assert "noCheckpoint" not in manager.py("x")
    assert len(descendants(keepers(manager)[0])) == 1
