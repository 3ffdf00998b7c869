"""A copy cannot signal, read or starve its relatives."""

import pytest
from hosts.fixtures import on
from support.copies import Handle, opened

ATTEMPTS = """
import os, resource, signal
def reaches(pid):
    attempts = {
        'signal': lambda: os.kill(pid, signal.SIGCONT),
        'group': lambda: os.killpg(pid, signal.SIGCONT),
        'memory': lambda: open(f'/proc/{pid}/mem', 'rb'),
        'environment': lambda: open(f'/proc/{pid}/environ').read(),
        'descriptor': lambda: os.readlink(f'/proc/{pid}/fd/1'),
        'priority': lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        'processors': lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
        'limit': lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (64, 64)),
    }
    def works(attempt):
        try:
            attempt()
        except OSError:
            return False
        return True
    return [name for name, attempt in attempts.items() if works(attempt)]
"""
OWN_PID = "int(os.readlink('/proc/self'))"


@on("strict", "strict-abi1", "strict-unprivileged", "basic-abi1", "basic-unprivileged", "basic")
def test_a_fork_reaches_neither_its_original_nor_a_sibling(box):
    base = Handle(box.host.manager, box.open().name)
    base.ok(ATTEMPTS)
    first, second = base.fork(), base.fork()
    pids = [it.ok(OWN_PID) for it in (base, first, second)]
    assert len(set(pids)) == 3
    assert first.ok(f"reaches({pids[0]}), reaches({pids[2]})") == "([], [])"
    assert base.ok(f"reaches({pids[0]})", scratch=True) == "[]"
    assert "'signal'" in first.ok(f"reaches({pids[1]})")
    assert first.run("resource.setrlimit(10, (0, -1))")["state"] == "failed"
    for session in (first, second):
        session.close()


@pytest.mark.parametrize("level", ["strict", "basic"])
def test_each_has_its_own_limits_and_usage(manager, level):
    base = opened(manager, sandbox=level, maxProcesses=8, memoryMb=300)
    base.ok("import subprocess; start = lambda: subprocess.Popen(['sleep', '600'])")
    first, second = base.fork(), base.fork()
    for session in (first, second, base):
        session.ok("children = [start() for _ in range(5)]; block = b'x' * (150 << 20)")
    assert first.run("[start() for _ in range(10)]")["state"] == "failed"
    assert first.run("more = b'x' * (200 << 20)")["state"] == "failed"
    first.call("session.sweep")
    listed = manager.call("session.list", usage=True)["sessions"]
    counts = {it["session"]: it["usage"]["processes"] for it in listed}
    assert counts == {base.name: 6, first.name: 1, second.name: 6}


@pytest.mark.namespaces
def test_each_has_its_own_ports(manager):
    base = opened(manager)
    base.ok("import socket")
    other = "socket.create_server(('127.0.0.1', 8001))"
    first, second = base.fork(), base.fork()
    first.ok(f"server = {other}")
    refusal = second.run("socket.create_connection(('127.0.0.1', 8001))")["error"]["name"]
    assert refusal == "ConnectionRefusedError"
    second.ok(other)


@pytest.mark.parametrize("level", ["strict", "basic"])
def test_each_reaches_the_listed_hosts_in_its_own_name(manager, web, level):
    listed, other = web(), web()
    base = opened(manager, sandbox=level, allowHosts=[listed.host])
    base.ok("from urllib.request import urlopen")
    fork = base.fork()
    fork.call("subscribe")
    get = "urlopen({!r}).read()".format
    assert base.ok(get(listed.url), scratch=True) == "b'hello'"
    base.close()
    assert fork.ok(get(listed.url)) == "b'hello'"
    assert fork.run(get(other.url))["state"] == "failed" and not other.asked
    manager.until_event(type="network", session=fork.name, port=other.port, allowed=False)
