"""The cell by which `doctor` tries each of the kernel's patches to CPython's private parts.

A trial's docstring names its patch. The trial is true if the patch works.
"""

import asyncio
import importlib.util
import inspect
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from _cellkeep import buffers, identity, pools, threads
from _cellkeep.shell import logarithm, loop, patches

PATIENCE = 10
TRIALS: list[Callable[[], object]] = []


def trial(function: Callable[[], object]) -> Callable[[], object]:
    TRIALS.append(function)
    return function


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(holds)


def has(owner: object, names: str) -> bool:
    """Raises an error that names the first to be missing."""
    return bool([getattr(owner, name) for name in names.split()])


def frame_of(thread: threading.Thread) -> Any:
    return sys._current_frames()[thread.ident]


def turns_idle(thread: threading.Thread) -> bool:
    pool = pools.of(thread)
    return pool is not None and eventually(lambda: pool.is_idle(frame_of(thread)))


@trial
def flags() -> object:
    """sys.flags"""
    return not (sys.flags.isolated or sys.flags.no_site or sys.flags.ignore_environment)


@trial
def private_names() -> object:
    """private names"""
    for name in patches.PRIVATE_NAMES:
        patches.check_names(name, importlib.import_module(name))
    return True


@trial
def thread_owners() -> object:
    """threads' cells and ids"""
    seen = []
    thread = threading.Thread(target=lambda: seen.append(threads._running[threading.get_ident()]))
    thread.start()
    thread.join()
    is_known = seen == [thread] and threads.owner(thread) is not None
    is_main_known = threading.main_thread().native_id == threading.get_native_id()
    return is_known and is_main_known and thread._native_id == thread.native_id


@trial
def waiting_threads() -> object:
    """waking a waiting thread"""
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    thread.start()

    def wake() -> bool:
        if frame := sys._current_frames().get(thread.ident):
            threads._wake(frame)
        return not thread.is_alive()

    return eventually(wake)


@trial
def thread_executors() -> object:
    """ThreadPoolExecutor's workers"""
    with ThreadPoolExecutor(1) as executor:
        thread, done = executor.submit(threading.current_thread).result(), threading.Event()
        pool = pools.of(thread)
        executor.submit(done.wait)
        try:
            is_busy = pool and eventually(lambda: pool.runs_cell_code(frame_of(thread)))
        finally:
            done.set()
        return is_busy and turns_idle(thread) and has(executor, "_threads _idle_semaphore")


@trial
def process_pools() -> object:
    """multiprocessing's pools"""
    with multiprocessing.Pool(1) as pool:
        job, items = pool.apply_async(int), pool.imap(int, "1")
        job.get(PATIENCE), list(items)
        return (
            pool in pools.process_pools()
            and all(map(turns_idle, (pool._worker_handler, pool._task_handler)))
            and turns_idle(pool._result_handler)
            and has(pool, "_state _terminate _cache _change_notifier _pool")
            and has(pool._worker_handler, "_state")
            and has(pool._inqueue, "_rlock")
            and has(pool._outqueue, "_wlock")
            and has(job, "_event _success _value")
            and has(items, "_set _index")
        )


@trial
def process_executors() -> object:
    """ProcessPoolExecutor's threads"""
    before = set(threading.enumerate())
    with ProcessPoolExecutor(1) as executor:
        executor.submit(int).result(PATIENCE)
        started = set(threading.enumerate()) - before
        owners = [vars(it)["executor_reference"]() for it in started if type(it).__name__[0] == "_"]
        return owners == [executor] and all(map(turns_idle, started)) and has(executor, "_broken")


@trial
def children() -> object:
    """multiprocessing's children and servers"""
    from multiprocessing import forkserver, resource_tracker

    child = multiprocessing.Process()
    child.start()
    is_listed = child in threads._child_processes()
    child.join()
    return (
        is_listed
        and child._popen.returncode == 0
        and has(resource_tracker._resource_tracker, "_fd _pid")
        and has(forkserver._forkserver, "_forkserver_pid _forkserver_alive_fd _forkserver_address")
    )


@trial
def start_method() -> object:
    """fork as the start method"""
    return multiprocessing.get_start_method() == "fork"


def defined_in_a_cell() -> None:
    pass


@trial
def spawned_children() -> object:
    """cells' definitions in spawned children"""
    child = multiprocessing.get_context("spawn").Process(target=defined_in_a_cell)
    child.start()
    child.join()
    return child.exitcode == 0


@trial
def process_count() -> object:
    """counting subprocesses"""
    called = []
    sys.setprofile(lambda frame, event, callee: called.append(getattr(callee, "__name__", "")))
    try:
        subprocess.run(["/bin/sh", "-c", ":"], check=True)
    finally:
        sys.setprofile(None)
    return "claim_process_place" in called


@trial
def exit_statuses() -> object:
    """Popen's exit status"""
    statuses: list[int] = []
    child = subprocess.Popen(["/bin/sh", "-c", ":"])

    def handle(status: int) -> None:
        statuses.append(status)
        child.returncode = 0

    child._handle_exitstatus = handle
    child.wait()
    return statuses == [0]


@trial
def bytecode() -> object:
    """reading callers' bytecode"""
    uses = []

    def note() -> None:
        uses.append(logarithm._uses_result(sys._getframe(1)))

    note()
    str(note())
    return uses == [False, True] and identity._COMPARISON in bytecode.__code__.co_code[::2]


@trial
def top_level_loop() -> object:
    """asyncio at a cell's top level"""

    async def nested() -> object:
        return asyncio.run(asyncio.sleep(0, True))

    lasting = asyncio.get_event_loop()
    task = asyncio.create_task(nested())
    return isinstance(lasting, loop.Loop) and lasting.run_until_complete(task)


@trial
def ending_tasks() -> object:
    """ending a cell's tasks and timers"""
    lasting = asyncio.get_event_loop()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        connecting = lasting.create_connection(asyncio.Protocol, sock=ours)
        transport, _ = lasting.run_until_complete(connecting)
        task, timer = lasting.create_task(asyncio.sleep(99)), lasting.call_later(99, int)
        lasting.run_until_complete(asyncio.to_thread(int))
        has_ended = lasting.end_work_of_cell() and task.cancelled() and timer.cancelled()
        is_spared = transport._cellkeep_cell is lasting.cell and not transport.is_closing()
        transport.abort()
        lasting.run_until_complete(asyncio.sleep(0))
    return has_ended and is_spared and isinstance(lasting._default_executor, loop._Executor)


@trial
def cell_sources() -> object:
    """cells' source in inspect and linecache"""

    class Local:
        pass

    return "class Local" in inspect.getsource(Local) and "def has" in inspect.getsource(has)


@trial
def fresh_modules() -> object:
    """reloading a module that has just changed"""
    with tempfile.TemporaryDirectory() as folder:
        path, versions = os.path.join(folder, "changing.py"), []
        for version in (1, 2):
            with open(path, "w") as file:
                file.write(f"version = {version}")
            spec = importlib.util.spec_from_file_location("changing", path)
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            versions.append(module.version)
    return versions == [1, 2] and has(spec.loader, "source_version")


@trial
def file_buffers() -> object:
    """finding files to flush"""
    with tempfile.TemporaryFile() as file:
        file.write(b"held")
        buffers.Buffers().flush([file.fileno()])
        return os.fstat(file.fileno()).st_size == 4


@trial
def listening_sockets() -> object:
    """listening again after a rollback"""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("")
        server.listen()
        return server.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)


@trial
def sqlite_files() -> object:
    """noting SQLite's files"""
    import sqlite3

    from _cellkeep import databases

    with tempfile.NamedTemporaryFile() as file:
        connection = sqlite3.connect(file.name)
        is_noted = id(connection) in databases._sqlite_files
        connection.close()
    return is_noted and sys.modules["_sqlite3"].connect is sqlite3.connect


def try_all() -> tuple[str, str]:
    broken, untried = [], []
    for each in TRIALS:
        try:
            if not each():
                broken.append(f"{each.__doc__}: it has no effect")
        except (OSError, ModuleNotFoundError) as error:
            # A limit of the session, or a module that this interpreter was built without.
            untried.append(f"{each.__doc__}: {error}")
        except Exception as error:
            broken.append(f"{each.__doc__}: {error!r:.200}")
    broken += [f"{what}: {why}" for what, why in patches.failures.items()]
    if broken:
        return "failed", "; ".join(broken) + "; set `python` to another version of CPython"
    if untried:
        return "warning", "not tried: " + "; ".join(untried)
    return "ok", f"all {len(TRIALS)} patches to the standard library work"


print("\n" + json.dumps(try_all()))
