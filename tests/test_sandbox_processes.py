"""Other processes, the environment, and the limits on memory and on the number of processes."""

import os
import select
import subprocess

import pytest
from hosts.fixtures import LEVELS, SECRET, denied, on, value
from support.client import eventually
from support.processes import descendants, is_alive, status_kib
from support.python_kernel import running

each_level = on(*LEVELS)


@pytest.fixture
def bystander(box):
    """A process of the manager's user, in a group of its own, that reports each SIGUSR1."""
    script = "trap 'echo signalled' USR1; echo ready; for _ in $(seq 600); do read -t 0.1; done"
    with subprocess.Popen(
        ["bash", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        env={"PATH": os.defpath, "TOKEN": "hunter2"},
        **box.host.identity,
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process
        process.kill()


@pytest.mark.parametrize(
    "sending",
    [
        "os.kill(pid, signal.SIGUSR1)",
        "os.killpg(pid, signal.SIGUSR1)",
        "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGUSR1)",
        "signal.pidfd_send_signal(os.open(f'/proc/{pid}', os.O_DIRECTORY), signal.SIGUSR1)",
    ],
)
def test_another_process_cannot_be_signalled(box, bystander, sending):
    code = f"import os, signal; pid = {bystander.pid}; {sending}"
    denied(box.open().py(code))
    assert not select.select([bystander.stdout], [], [], 0)[0]
    value(box.open_free().py(code))
    assert bystander.stdout.readline() == b"signalled\n"


@pytest.mark.parametrize(
    "reaching",
    [
        "assert b'hunter2' in open(f'/proc/{pid}/environ', 'rb').read()",
        "os.readlink(f'/proc/{pid}/fd/1')",
        "os.listdir(f'/proc/{pid}/root/usr')",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE, (77, 77))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.setpriority(os.PRIO_PGRP, pid, 19)",
        "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
    ],
)
def test_another_process_cannot_be_read_or_changed(box, bystander, reaching):
    code = f"import os, resource; pid = {bystander.pid}; {reaching}"
    denied(box.open().py(code))
    value(box.open_free().py(code))


QUESTIONS = [
    "resource.prlimit(pid, resource.RLIMIT_NOFILE)",
    "os.getpriority(os.PRIO_PROCESS, pid)",
    "os.getpgid(pid)",
    "os.getsid(pid)",
    "os.sched_getaffinity(pid)",
    "os.sched_getscheduler(pid)",
    "os.sched_getparam(pid)",
    "os.sched_rr_get_interval(pid)",
    "os.close(os.pidfd_open(pid))",
    # The id that `clock_getcpuclockid` gives.
    "time.clock_gettime(~pid << 3 | 2)",
    "time.clock_getres(~pid << 3 | 2)",
]


def test_a_cell_asks_about_its_own_processes_and_no_other(box, bystander):
    confined, free = box.open(), box.open_free()
    for session in (confined, free):
        setup = "import os, resource, subprocess, time; child = subprocess.Popen(['sleep', '60'])"
        value(session.py(setup))
    for question in QUESTIONS:
        value(confined.py(f"for pid in [os.getpid(), child.pid]: {question}"))
        denied(confined.py(f"pid = {bystander.pid}; {question}"))
        value(free.py(f"pid = {bystander.pid}; {question}"))
    of_group = f"os.getpriority(os.PRIO_PGRP, {bystander.pid})"
    denied(confined.py(of_group))
    value(free.py(of_group))


def test_a_cell_still_controls_its_own_processes(box):
    code = """
import os, signal, subprocess, threading
one, group = (subprocess.Popen(['sleep', '60'], start_new_session=True) for _ in range(2))
os.setpriority(os.PRIO_PROCESS, one.pid, 19)
os.sched_setaffinity(threading.get_native_id(), os.sched_getaffinity(0))
one.terminate(); os.killpg(group.pid, signal.SIGKILL)
one.wait(), group.wait()
"""
    assert value(box.open().py(code)) == "(-15, -9)"


def test_the_manager_and_other_sessions_are_out_of_reach(box):
    neighbour = box.open_free()
    kernel = int(value(neighbour.py("import os; os.getpid()")))
    for pid in [box.host.pid, kernel]:
        for reaching in [f"os.kill({pid}, 0)", f"open('/proc/{pid}/environ').close()"]:
            denied(box.open().py(f"import os; {reaching}"))
            value(box.open_free().py(f"import os; {reaching}"))


@pytest.mark.parametrize(
    "reaching",
    [
        "resource.prlimit(keeper, resource.RLIMIT_CORE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, keeper, 19)",
        "os.readlink(f'/proc/{keeper}/cwd')",
    ],
)
def test_the_keeper_is_out_of_reach(box, reaching):
    code = f"import os, resource; keeper = os.getppid(); {reaching}"
    denied(box.open().py(code))
    value(box.open_free().py(code))


def test_the_keeper_cannot_be_killed(box):
    session = box.open()
    value(session.py("import os; kept = 1; keeper = os.getppid()"))
    session.py("os.kill(keeper, 9)")
    assert value(session.py("kept, os.getppid() == keeper")) == "(1, True)"
    free = box.open_free(rollback=False)
    code = "import os, time; os.kill(os.getppid(), 9); time.sleep(2); os._exit(0)"
    assert free.py(code)["kernelState"] == "lost"


def test_only_strict_hides_that_other_processes_exist(box, bystander):
    seen = value(box.open().py(f"import os; os.path.exists('/proc/{bystander.pid}/cmdline')"))
    assert seen == {"strict": "False", "basic": "True"}[box.level]


def test_a_kernel_and_its_programs_have_no_capabilities(box):
    command = "grep -h CapPrm /proc/$PPID/status /proc/self/status"
    code = f"import os; os.system({command!r})"
    assert box.open().py(code)["output"].split() == ["CapPrm:", "0" * 16] * 2
    if os.geteuid() == 0 and not box.host.identity:
        assert "0" * 16 not in box.open_free().py(code)["output"]


def test_a_shared_memory_segment_of_the_host_is_out_of_reach(box):
    made = subprocess.run(["ipcmk", "-M", "64", "-p", "666"], check=True, capture_output=True)
    segment = int(made.stdout.split()[-1])
    code = f"import ctypes; ctypes.CDLL(None).shmat({segment}, None, 0) != -1"
    try:
        assert value(box.open().py(code)) == "False"
        assert value(box.open_free().py(code)) == "True"
    finally:
        subprocess.run(["ipcrm", "-m", str(segment)], check=True)


@pytest.mark.parametrize("language", ["py", "js"])
@each_level
def test_a_variable_is_passed_on_only_by_name(box, language):
    code = f"print(env({SECRET!r}))"
    assert "hunter2" not in box.open().run(language, code)["output"]
    assert box.open(env=[SECRET]).run(language, code)["output"] == "hunter2\n"
    assert box.open_free().run(language, code)["output"] == "hunter2\n"


@each_level
def test_no_variable_of_the_manager_or_another_session_is_left_in_a_kernels_memory(box):
    # The pattern does not match its own text.
    code = """
import contextlib, re
found, memory = False, open('/proc/self/mem', 'rb', buffering=0)
for row in open('/proc/self/maps').readlines():
    start, end = (int(edge, 16) for edge in row.split()[0].split('-'))
    with contextlib.suppress(OSError):
        if ' rw-p ' in row and memory.seek(start):
            found |= bool(re.search(b'hunte[r]2', memory.read(end - start)))
found
"""
    assert value(box.open(env=[SECRET]).py(code)) == "True"
    assert value(box.open_free().py(code)) == "True"
    assert value(box.open().py(code)) == "False"


@pytest.mark.parametrize(
    ("language", "code"),
    [("py", "len(bytearray(200 << 20))"), ("js", "new Uint8Array(200 << 20).length")],
)
@each_level
def test_memory_is_limited(box, language, code):
    assert value(box.open(memoryMb=400, rollback=False).run(language, code)) == str(200 << 20)
    session = box.open(memoryMb=100)
    value(session.run(language, "kept = 1"))
    cell = session.run(language, code)
    assert cell["state"] == "failed"
    assert "memoryMb" in str(cell)
    assert value(session.run(language, "kept")) == "1"


def test_a_cell_cannot_raise_its_memory_limit(box):
    code = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))"
    assert box.open(memoryMb=200).py(code)["error"]["name"] == "ValueError"
    value(box.open(memoryMb=400).py(code))


@each_level
def test_a_kernel_cannot_stay_over_its_memory_by_giving_up_children(box):
    code = """
import mmap, subprocess, threading
starts = open('starts', 'wb', buffering=0)
def breed():
    for _ in range(2000): subprocess.run(['sleep', '20']); starts.write(b'.')
def hoard():
    global held
    open('gate').read(); held = mmap.mmap(-1, 200 << 20)
    for _ in range(200): held.write(b'x' * (1 << 20))
    write('full', '')
for work in [breed, breed, hoard]: threading.Thread(target=work).start()
"""
    os.mkfifo(box.workspace / "gate")
    for memory, fits in [(800, True), (120, False)]:
        others = set(descendants(box.host.pid))
        session = box.open(memoryMb=memory, rollback=False)
        value(session.py(code))
        # The zygote and a spare keeper may be new too, but have no second Python thread.
        [kernel] = [
            pid
            for pid in set(descendants(box.host.pid)) - others
            if is_alive(pid) and status_kib(pid, "Threads") > 3
        ]
        (box.workspace / "gate").write_text("")
        eventually(
            (box.workspace / "full").exists if fits else lambda pid=kernel: not is_alive(pid)
        )
        assert ("memoryMb" in session.py("1").get("kernelReplaced", "")) != fits
    # Each byte is a child that was killed in the kernel's place.
    assert (box.workspace / "starts").stat().st_size == 0


@pytest.mark.parametrize(
    "holding",
    [
        "for _ in range(4):\n"
        "    if not os.fork(): held = b'x' * (50 << 20); time.sleep(20); os._exit(0)",
        "held = mmap.mmap(-1, 200 << 20)\nfor _ in range(200): held.write(b'x' * (1 << 20))",
    ],
    ids=["children", "shared"],
)
@each_level
def test_memory_that_no_single_limit_sees_is_counted(box, holding):
    code = f"import mmap, os, time\n{holding}\ntime.sleep({{}})"
    value(box.open(memoryMb=800).py(code.format(0.5)))
    cell = box.open(memoryMb=120).py(code.format(20))
    assert (cell["state"], cell["cause"]) == ("failed", "memory")


def too_many(cell):
    assert cell["error"]["name"] == "BlockingIOError", cell
    return "`maxProcesses` setting" in denied(cell)


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.Popen(['sleep', '30'])",
        "subprocess.Popen(['/bin/sleep', '30'], close_fds=False)",
        "os.posix_spawnp('sleep', ['sleep', '30'], {})",
        "os.fork() or os.execvp('sleep', ['sleep', '30'])",
        "multiprocessing.Process(target=time.sleep, args=[30]).start()",
        "multiprocessing.util.spawnv_passfds(b'/bin/sleep', [b'sleep', b'30'], [])",
    ],
)
@on(*LEVELS, *(f"{level}-unprivileged" for level in LEVELS))
def test_one_process_too_many_is_an_ordinary_error(box, start):
    code = (
        "import multiprocessing.util, os, subprocess, time\n"
        f"started = []\nfor _ in range(12): started.append({start})"
    )
    value(box.open(maxProcesses=13).py(code))
    session = box.open(maxProcesses=8)
    assert too_many(session.py(code))
    assert value(session.py("len(started)")) == "7"


@each_level
def test_a_process_that_is_slow_to_start_keeps_its_place(box):
    # The pause lets the keeper count while a place is taken and its process is not yet there.
    code = """
import os, time
os.register_at_fork(before=lambda: time.sleep(0.3))
started = []
for _ in range(4): started.append(os.fork() or os.execvp('sleep', ['sleep', '30']))
"""
    session = box.open(maxProcesses=3, rollback=False)
    assert too_many(session.py(code))
    assert value(session.py("len(started)")) == "2"


@each_level
def test_a_process_that_ends_makes_room_for_the_next(box):
    session = box.open(maxProcesses=2)
    value(session.py("import os, subprocess; child = subprocess.Popen(['sleep', '30'])"))
    assert too_many(session.py("os.system('true')"))
    assert value(session.py("child.poll(), child.kill(), child.wait()")) == "(None, None, -9)"
    assert session.py("os.abort()")["kernelState"] == "rolledBack"
    for _ in range(3):
        assert value(session.py("[os.system('exec true') for _ in range(3)]")) == "[0, 0, 0]"


@each_level
def test_threads_that_stay_within_the_limit_are_never_refused(box):
    code = """
import subprocess
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool: statuses = set(pool.map(subprocess.call, ['true'] * 60))
statuses
"""
    assert value(box.open(maxProcesses=5).py(code)) == "{0}"


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(script, shell=True)",
        "os.system(script)",
        "await (await asyncio.create_subprocess_shell(script)).wait()",
    ],
)
@on(*LEVELS, *(f"{level}-unprivileged" for level in LEVELS))
def test_a_program_that_passes_the_limit_is_killed_and_costs_no_variable(box, start):
    code = (
        "import asyncio, os, subprocess; kept = 1\n"
        f"script = 'for n in $(seq 20); do sleep {{}} & done; wait'\n{start}"
    )
    value(box.open(maxProcesses=40).py(code.format(0.5)))
    session = box.open(maxProcesses=8, rollback=False)
    value(session.py("import subprocess; older = subprocess.Popen(['sleep', '30'])"))
    assert too_many(session.py(code.format(64)))
    assert not running(box.host.manager, "sleep 64")
    assert value(session.py("kept, older.poll(), os.system('true')")) == "(1, None, 0)"


@each_level
def test_threads_are_limited_too(box):
    code = """
import threading, time
threading.stack_size(1 << 16)
for _ in range(2100): threading.Thread(target=time.sleep, args=[20], daemon=True).start()
time.sleep({})
"""
    value(box.open(maxProcesses=100).py(code.format(0.5)))
    assert "maxProcesses" in box.open(maxProcesses=8).py(code.format(20))["error"]["message"]


@each_level
def test_what_stands_in_for_a_built_in_function_passes_for_it(box):
    code = """
import inspect, os, pickle
class Holder: system = os.system
same = pickle.loads(pickle.dumps(os.chmod)) is os.chmod
Holder().system('true'), same, os.utime in os.supports_fd, str(inspect.signature(os.system))
"""
    assert value(box.open().py(code)) == "(0, True, True, '(command)')"


@each_level
def test_the_limit_holds_for_a_cell_that_goes_around_python(box):
    session = box.open(maxProcesses=8)
    value(session.py("import ctypes, os, signal, time; kept = 1"))
    code = """
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
for _ in range(30): ctypes.CDLL(None).fork() or os.execvp('sleep', ['sleep', '66'])
time.sleep(20)
"""
    cell = session.py(code)
    assert (cell["cause"], cell["kernelState"]) == ("crash", "rolledBack")
    assert "maxProcesses" in cell["error"]["message"]
    assert not running(box.host.manager, "sleep 66")


@pytest.mark.parametrize(
    "junk", [r"b'\xff' * 65536", r"b'\0' * 65536", r"b'{}\n' * 1000", r"b'\x10\0\0\0{'"]
)
@each_level
def test_junk_on_the_control_descriptor_harms_only_that_kernel(box, junk):
    neighbour, vandal = box.open(), box.open(interruptGrace=0.1)
    value(neighbour.py("kept = 1"))
    code = f"""
import contextlib, os, time
for name in os.listdir('/proc/self/fd'):
    with contextlib.suppress(OSError):
        if int(name) > 2: os.write(int(name), {junk})
time.sleep(60)
"""
    value(vandal.py("1"))
    cell = vandal.py(code, hardLimit=0.5)
    assert cell["cause"] in ("crash", "hardLimit")
    assert value(neighbour.py("kept")) == "1"
    assert value(vandal.py("1 + 1")) == "2"
