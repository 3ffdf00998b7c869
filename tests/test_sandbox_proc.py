"""What /proc tells a cell: all about its own processes and the machine, nothing about others."""

import os
import socket
import subprocess
import sys

import pytest
from hosts.fixtures import KINDS, LEVELS, SYSTEM_PYTHON, denied, on, value

BASIC_KINDS = [kind for kind in KINDS if kind.startswith("basic")]
# Popen returns before Linux has set the child's command line, so the child speaks first.
A_CHILD = """
import subprocess
pipes = {'stdin': subprocess.PIPE, 'stdout': subprocess.PIPE}
child = subprocess.Popen(['sh', '-c', 'echo; read own'], **pipes); child.stdout.readline()
"""


@pytest.fixture
def stranger(box):
    """The id of a process of the manager's user, with a secret on its command line."""
    command = ["sh", "-c", "echo; read line", "--token=hunter2"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, **box.host.identity) as process:
        process.stdout.readline()
        yield process.pid


def test_another_process_is_not_read_by_any_path(box, stranger):
    (box.workspace / "link").symlink_to(f"/proc/{stranger}/cmdline")
    confined, free = box.open(), box.open_free()
    for reading in [
        "open(f'/proc/{pid}/cmdline')",
        "open(f'//proc/./{pid}/task/{pid}/cmdline')",
        "open(f'/proc/self/../{pid}/cmdline')",
        "open(f'/proc/sys/vm/../../{pid}/cmdline')",
        "open(f'/proc/self/root/proc/{pid}/cmdline')",
        "open('link')",
        "open(os.path.relpath(f'/proc/{pid}/cmdline'))",
        "open(os.open('cmdline', 0, dir_fd=os.open(f'/proc/{pid}', os.O_PATH)))",
        "open(os.open(f'../{pid}/cmdline', 0, dir_fd=os.open('/proc/self/.', os.O_RDONLY)))",
        "open('/proc/self/fd/%d' % os.open(f'/proc/{pid}/cmdline', os.O_PATH))",
    ]:
        code = f"import os; pid = {stranger}; {reading}.read()"
        denied(confined.py(code))
        assert "hunter2" in value(free.py(code))


def test_ps_shows_only_the_kernels_own_processes(box, stranger):
    code = f"""{A_CHILD}
listed = subprocess.check_output(['ps', '-ww', '-eo', 'args'], text=True); child.kill()
'read own' in listed, 'hunter2' in listed, '--stdio' in listed
"""
    assert value(box.open().py(code)) == "(True, False, False)"
    assert value(box.open_free().py(code)) == "(True, True, True)"


@on(*LEVELS)
def test_psutil_finds_the_kernels_own_processes_and_the_machine(box, stranger):
    code = f"""{A_CHILD}
import psutil
lines = [found.info['cmdline'] for found in psutil.process_iter(['cmdline', 'memory_info'])]
own = [found.pid for found in psutil.Process().children(recursive=True)] == [child.pid]
child.kill(); psutil.cpu_times(); psutil.disk_partitions()
own, child.args in lines, 'hunter2' in str(lines), psutil.virtual_memory().total > 0
"""
    assert value(box.open(python=sys.executable).py(code)) == "(True, True, False, True)"
    assert value(box.open_free(python=sys.executable).py(code)) == "(True, True, True, True)"


def test_children_threads_and_a_promoted_checkpoint_each_read_their_own_entry(box):
    session = box.open()
    code = """
import os, subprocess, threading
from concurrent.futures import ThreadPoolExecutor
def own(folder): return int(open(f'/proc/{folder}/stat').read().split()[0])
def in_thread():
    return own('self') == os.getpid() != own('thread-self') == threading.get_native_id()
with ThreadPoolExecutor() as pool: threads = pool.submit(in_thread).result()
child = subprocess.Popen(['cut', '-d', ' ', '-f1', '/proc/self/stat'], stdout=subprocess.PIPE)
own('self') == own(os.getpid()) == os.getpid(), threads, int(child.communicate()[0]) == child.pid
"""
    for _ in range(2):
        assert value(session.py(code)) == "(True, True, True)"
        assert session.py("os.abort()")["kernelState"] == "rolledBack"


# Under `basic`, Landlock grants the first and the keeper opens the second.
@pytest.mark.parametrize(
    ("path", "start"), [(b"/proc/meminfo", b"MemTotal"), (b"/proc/self/limits", b"Limit   ")]
)
def test_a_file_of_proc_opens_as_any_other_does(box, path, start):
    session = box.open()
    code = f"""
import ctypes, os
plain = ctypes.CDLL(None).open({path}, os.O_RDONLY)
closing = os.open({path}, os.O_RDONLY)
os.get_inheritable(plain), os.get_inheritable(closing), os.read(closing, 8)
"""
    assert value(session.py(code)) == f"(True, False, {start})"
    assert session.py("open('/proc/self/absent')")["error"]["name"] == "FileNotFoundError"
    denied(session.py("open('/proc/self/oom_score_adj', 'w')"))
    value(box.open_free().py("open('/proc/self/oom_score_adj', 'w').close()"))


@pytest.mark.parametrize("table", ["net/tcp", "self/net/tcp", "thread-self/net/tcp"])
@on(*LEVELS)
def test_the_hosts_connections_show_only_with_the_network_setting(box, table):
    with socket.create_server(("127.0.0.1", 0)) as server:
        inode = os.fstat(server.fileno()).st_ino
        code = f"'{inode}' in [row.split()[9] for row in open('/proc/{table}')]"
        assert value(box.open(network=True).py(code)) == "True"
        cell = box.open().py(code)
        assert "`network`" in denied(cell) if box.level == "basic" else value(cell) == "False"


@on(*BASIC_KINDS)
def test_under_basic_the_hint_names_a_setting_that_shows_another_process(box, stranger):
    code = f"open('/proc/{stranger}/cmdline').read()"
    assert "`read`" in denied(box.open().py(code))
    for grant in ["/proc", f"/proc/{stranger}"]:
        assert "hunter2" in value(box.open(read=[grant]).py(code))


@on(*LEVELS)
def test_facts_about_the_machine_are_read_by_any_path(box):
    (box.workspace / "link").symlink_to("/proc/meminfo")
    code = """
import os, subprocess
subprocess.run('lscpu; free; df .; cat /etc/mtab', shell=True, stdout=subprocess.DEVNULL)
through_link = read('link'); os.chdir('/proc')
through_link[:8], read('meminfo')[:8]
"""
    cell = box.open().py(code)
    assert (value(cell), cell["output"]) == ("('MemTotal', 'MemTotal')", "")


@on(*LEVELS)
def test_a_storm_of_signals_fails_no_call_and_costs_no_checkpoint(box):
    # It always starts from a zygote. In one that starts confined, the loader waits for the keeper.
    session = box.open(python=SYSTEM_PYTHON)
    code = """
import _ctypes, os, shutil, signal
write('a', ''); os.system('cc -shared -x c a -o library.so')
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
before = len(os.listdir('/proc/self/fd'))
for _ in range(500):
    open('/proc/self/stat').close(); shutil.copy2('a', 'b'); os.chown('a', -1, -1)
    _ctypes.dlclose(_ctypes.dlopen('./library.so'))
    os.close(os.pidfd_open(os.getpgid(os.getsid(os.getpid()))))
len(os.listdir('/proc/self/fd')) - before
"""
    assert value(session.py(code)) == "0"
    assert [session.py("1").get("noCheckpoint") for _ in range(50)] == [None] * 50
