"""A rollback starts every thread again where it was."""

import os
import random
from textwrap import dedent

import pytest
from hosts.fixtures import LEVELS, PYTHONS
from support.client import eventually
from support.python_kernel import READY_THEN_STUCK, crash, note_of_crash, stop, value

ROLLBACKS = int(os.environ.get("CELLKEEP_ROLLBACKS", "100"))

SERVANTS = """
    import asyncio, http.client, http.server, queue, socket, socketserver, threading
    def in_background(work, name):
        threading.Thread(target=work, name=name, daemon=True).start()

    orders, answers, total = queue.Queue(), queue.Queue(), 0
    def add_up():
        global total
        while True:
            total += orders.get(); answers.put(total)
    in_background(add_up, 'adder')

    loop = asyncio.new_event_loop()
    in_background(loop.run_forever, 'loop')
    async def in_loop():
        await asyncio.sleep(0.001)
        return asyncio.get_running_loop() is loop

    class Echo(socketserver.StreamRequestHandler):
        def handle(self): self.wfile.write(self.rfile.readline())
    server = socketserver.UnixStreamServer('address', Echo)
    in_background(server.serve_forever, 'server')

    def ask_all():
        orders.put(1)
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect('address'); caller.sendall(b'hi\\n'); echo = caller.recv(9)
        job = asyncio.run_coroutine_threadsafe(in_loop(), loop)
        return answers.get(timeout=60), job.result(60), echo
"""


def check_servants(run):
    assert run(dedent(SERVANTS) + "\nask_all()")["value"] == "(1, True, b'hi\\n')"
    for total in (2, 3):
        cell = run("ask_all(); import os; os.abort()")
        assert (cell["kernelState"], cell["interruptNote"][-14:]) == (
            "rolledBack",
            "effects stand.",
        )
        cell = run("ask_all()")
        assert (cell.get("value"), cell.get("lateOutput")) == (f"({total}, True, b'hi\\n')", None)


def test_a_worker_a_loop_and_a_server_all_answer(box):
    check_servants(box.open().py)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("python", PYTHONS)
def test_they_answer_on_each_interpreter(serve, python, level):
    check_servants(serve("--python", python, "--sandbox", level).py)


@pytest.mark.parametrize("python", PYTHONS)
def test_a_subinterpreter_comes_back(serve, python):
    manager = serve("--python", python)
    code = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        name = '_interpreters' if sys.version_info >= (3, 13) else '_xxsubinterpreters'
        others = __import__(name)
        pool = ThreadPoolExecutor(1); other = pool.submit(others.create).result()
        run_there = lambda code: pool.submit(others.run_string, other, code).result(60)
        run_there('x = 1')
    """
    value(manager, code)
    assert note_of_crash(manager, "run_there('x = 2')") == ""
    assert manager.py("run_there('print(x, flush=True)')")["output"] == "1\n"


def test_they_answer_after_a_kill(serve):
    manager = serve("--interrupt-grace", 0.1)
    value(manager, SERVANTS)
    assert stop(manager, f"ask_all(); {READY_THEN_STUCK}")["kernelState"] == "rolledBack"
    assert value(manager, "ask_all()") == "(1, True, b'hi\\n')"


def test_what_a_thread_did_between_the_cells_is_not_undone(manager, workspace):
    code = """
        import os, threading
        os.mkfifo('gate'); heard = []
        def listen():
            heard.append(open('gate').read()); write('done', '')
        threading.Thread(target=listen).start()
    """
    value(manager, code)
    eventually(lambda: value(manager, "threading.active_count()") == "2")
    (workspace / "gate").write_text("news")
    eventually((workspace / "done").exists)
    crash(manager, "heard.clear()")
    assert value(manager, "heard") == "['news']"


def test_the_undone_cells_threads_are_gone_and_those_that_it_ended_are_back(manager):
    code = """
        import os, threading
        end = threading.Event(); old = threading.Thread(target=end.wait, name='old'); old.start()
    """
    value(manager, code)
    crash(manager, "end.set(); old.join(); threading.Timer(600, int).start()")
    code = "[it.name for it in threading.enumerate()], len(os.listdir('/proc/self/task'))"
    assert value(manager, code) == "(['MainThread', 'old'], 2)"
    assert value(manager, "end.set(); old.join(60); old.is_alive()") == "False"


@pytest.mark.parametrize("level", LEVELS)
def test_a_thread_keeps_what_linux_knew_of_it(serve, level):
    manager = serve("--sandbox", level)
    code = """
        import ctypes, os, signal, threading
        from concurrent.futures import ThreadPoolExecutor
        libc, libm, pool = ctypes.CDLL(None), ctypes.CDLL('libm.so.6'), ThreadPoolExecutor(1)
        def set_up():
            libc.prctl(15, b'tuned'); os.nice(3); libm.fesetround(0x800)
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        def traits(one=1.0):
            return (
                read('/proc/thread-self/comm'), os.nice(0), os.sched_getaffinity(0),
                libc.sched_getcpu(), signal.pthread_sigmask(signal.SIG_BLOCK, []),
                (one / 3).hex(), threading.get_ident(),
                threading.current_thread().native_id == threading.get_native_id(),
            )
        pool.submit(set_up).result()
    """
    value(manager, code)
    before = value(manager, "pool.submit(traits).result()")
    assert "tuned" in before and "5556p" in before
    for _ in range(2):
        crash(manager)
        assert value(manager, "pool.submit(traits).result(60)") == before


@pytest.mark.parametrize("level", LEVELS)
def test_a_thread_can_release_the_native_locks_that_name_it(serve, level):
    manager = serve("--sandbox", level)
    code = """
        import ctypes
        from concurrent.futures import ThreadPoolExecutor
        libc, pool = ctypes.CDLL(None), ThreadPoolExecutor(1)
        kind, mutex, rwlock = (ctypes.create_string_buffer(64) for _ in range(3))
        libc.pthread_mutexattr_settype(kind, 1); libc.pthread_mutex_init(mutex, kind)
        lock = lambda: (libc.pthread_mutex_lock(mutex), libc.pthread_rwlock_wrlock(rwlock))
        unlock = lambda: (libc.pthread_mutex_unlock(mutex), libc.pthread_rwlock_unlock(rwlock))
        pool.submit(lock).result()
    """
    assert value(manager, code) == "(0, 0)"
    crash(manager)
    code = """
        pool.submit(unlock).result()
        libc.pthread_mutex_trylock(mutex), libc.pthread_rwlock_trywrlock(rwlock)
    """
    assert value(manager, code) == "(0, 0)"


@pytest.mark.parametrize("level", LEVELS)
def test_a_thread_can_be_signalled_and_timed(serve, level):
    manager = serve("--sandbox", level)
    code = """
        import signal, threading, time
        from concurrent.futures import ThreadPoolExecutor
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        pool = ThreadPoolExecutor(1); thread = pool.submit(threading.get_ident).result()
        job = pool.submit(signal.sigwait, [signal.SIGUSR1])
    """
    value(manager, code)
    for _ in range(2):
        crash(manager)
    code = """
        signal.pthread_kill(thread, signal.SIGUSR1)
        job.result(60).name, time.clock_gettime(time.pthread_getcpuclockid(thread)) > 0
    """
    assert value(manager, code) == "('SIGUSR1', True)"


def test_the_new_process_id_is_real_and_passes_for_the_old_one(manager):
    value(manager, "import json, marshal, os, pickle; from os import getpid; first = getpid()")
    crash(manager)
    value(manager, "second = os.getpid()")
    crash(manager)
    code = """
        def is_still(known): return getpid() == known and not known != os.getpid()
        def as_compared(): return 1 < 2 and getpid()
        real = int(os.readlink('/proc/self'))
        assert is_still(first) and is_still(second) and is_still(real) and not is_still('text')
        assert marshal.loads(marshal.dumps(getpid())) == real != first
        assert f'{as_compared()}' == json.dumps(as_compared()) == repr(real)
        assert type(pickle.loads(pickle.dumps(as_compared()))) is int
        os.waitpid(os.fork() or os._exit(is_still(first) or is_still(real)), 0)[1]
    """
    assert value(manager, code) == "0"


def test_a_thread_can_call_tools_again(manager):
    manager.open(tools=[{"name": "echo"}])
    manager.tools["echo"] = lambda arguments: arguments
    code = """
        import threading, time
        heard, going = [], True
        def call_on():
            while going:
                try: heard.append(tool.echo({'n': 1}))
                except ToolError: time.sleep(0.0001)
        callers = [threading.Thread(target=call_on) for _ in range(3)]
        for caller in callers: caller.start()
    """
    value(manager, code)
    for _ in range(20):
        crash(manager)
        value(manager, "heard.clear()\nwhile not heard: time.sleep(0.001)")
    code = "going = False; [caller.join(60) or caller.is_alive() for caller in callers]"
    assert value(manager, code) == "[False, False, False]"


@pytest.mark.parametrize("advice", ["mmap.MADV_DONTFORK", "18"], ids=["dontfork", "wipeonfork"])
def test_memory_that_a_fork_would_leave_out_comes_back(manager, advice):
    code = f"""
        import mmap, os
        marked = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)
        marked[:4] = b'kept'; marked.madvise({advice})
    """
    value(manager, code)
    for _ in range(2):
        assert note_of_crash(manager, "marked[:4] = b'gone'") == ""
        assert value(manager, "marked[:4]") == "b'kept'"
    child = "os.waitpid(os.fork() or os._exit(7 * (marked[:4] == b'kept')), 0)[1] >> 8"
    assert value(manager, child) == "0"


BUSY = """
    import hashlib, logging, random, sqlite3, threading, time
    import numpy
    logging.basicConfig(filename='log', level='INFO', format='%(message)s')
    lock, accounts, faults, rounds, mark = threading.Lock(), [100] * 8, [], {}, 0

    def allocate(chance):
        blocks = [bytes([n]) * chance.randrange(1, 50_000) for n in range(20)]
        assert all(block.count(n) == len(block) for n, block in enumerate(blocks))
        assert hashlib.sha256(blocks[0]).digest() == hashlib.sha256(bytes(len(blocks[0]))).digest()
    def transfer(chance):
        with lock:
            accounts[chance.randrange(8)] -= 1; time.sleep(0); accounts[chance.randrange(8)] += 1
            assert sum(accounts) == 800
    def log(chance):
        logging.info('a whole line'); time.sleep(0.001)
    def multiply(chance):
        size = chance.randrange(100, 200)
        square = numpy.full((size, size), 3.0)
        assert (square @ square == 9 * size).all()
    def query(chance):
        last = chance.randrange(1, 5000)
        counting = 'with recursive n(i) as (select 1 union all select i + 1 from n where i < ?)'
        [(found,)] = db.execute(f'{counting} select sum(i) from n', [last])
        assert found == last * (last + 1) // 2
    def come_and_go(chance):
        helper = threading.Thread(target=allocate, args=(chance,)); helper.start(); helper.join()
    db = sqlite3.connect(':memory:', check_same_thread=False)

    def repeat(number, work):
        chance = random.Random(number)
        try:
            while True:
                work(chance); rounds[number] += 1
        except BaseException as error:
            faults.append(repr(error))
    works = [allocate, transfer, transfer, log, multiply, query, come_and_go]
    for number, work in enumerate(works):
        rounds[number] = 0
        threading.Thread(target=repeat, args=(number, work), daemon=True).start()

    def all_go_on():
        before = dict(rounds)
        while not faults and any(rounds[number] == count for number, count in before.items()):
            time.sleep(0.001)
        return mark, faults
"""


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("level", LEVELS)
def test_many_rollbacks_beside_busy_threads(serve, workspace, level):
    manager, chance = serve("--sandbox", level), random.Random(13)
    value(manager, BUSY + "\n    import sys; sys.setswitchinterval(0.0005)")
    for mark in range(1, ROLLBACKS + 1):
        value(manager, f"mark = {mark}")
        # Some rollbacks come straight after another, before the threads have found their feet.
        for _ in range(chance.choice([1, 1, 2])):
            hold = chance.choice(["", "lock.acquire()", "accounts.clear()"])
            undone = f"mark = 0; time.sleep({chance.random() / 200}); {hold}"
            assert note_of_crash(manager, undone) == ""
        cell = manager.py("all_go_on()")
        assert (cell.get("value"), cell.get("lateOutput")) == (f"({mark}, [])", None), cell
    manager.call("session.close")
    assert set((workspace / "log").read_text().splitlines()) == {"a whole line"}
