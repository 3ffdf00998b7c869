"""A kernel's own pipes, sockets and timers work after a rollback. Its other connections do not."""

import socket

import pytest
from hosts.fixtures import LEVELS
from support.python_kernel import crash, note_of_crash, value

PRELUDE = """
    import ctypes, os, select, signal, socket, struct, threading, time
    libc = ctypes.CDLL(None)
    def outcome(call, *arguments):
        try: return call(*arguments)
        except OSError as error: return type(error).__name__
"""

# What is made, what the undone cell does to it, and a use with its value.
OWN = {
    "pipe": (
        "r, w = os.pipe(); os.write(w, b'held'); os.set_blocking(r, False)",
        "os.read(r, 9); os.write(w, b'undone')",
        "os.read(r, 9), outcome(os.read, r, 1), os.close(w), os.read(r, 1), os.get_inheritable(r)",
        (b"held", "BlockingIOError", None, b"", False),
    ),
    "full pipe": (
        "r, w = os.pipe(); libc.fcntl(w, 1031, 1 << 18); os.write(w, bytes(1 << 18))",
        "os.close(r)",
        "len(os.read(r, 1 << 20))",
        1 << 18,
    ),
    "ended pipe": (
        "r, w = os.pipe(); os.write(w, b'last'); os.close(w)",
        "os.read(r, 9)",
        "os.read(r, 9), os.read(r, 9)",
        (b"last", b""),
    ),
    "socket pairs": (
        "pairs = [socket.socketpair() for _ in range(3)]\n"
        "for n, (a, b) in enumerate(pairs): a.send(b'%d' % n); b.send(b'back')",
        "pairs[0][1].recv(9); pairs[1][0].close()",
        "[(a.send(b'+'), b.recv(9), a.recv(9)) for a, b in pairs]",
        [(1, b"%d+" % number, b"back") for number in range(3)],
    ),
    "half-closed pair": (
        "a, b = socket.socketpair(); a.send(b'x'); a.shutdown(socket.SHUT_WR)",
        "b.recv(1)",
        "b.recv(9), b.recv(9), b.send(b'y'), a.recv(9)",
        (b"x", b"", 1, b"y"),
    ),
    "pair whose other end is closed": (
        "a, b = socket.socketpair(); a.send(b'last'); a.close()",
        "b.recv(9)",
        "b.recv(9), b.recv(9)",
        (b"last", b""),
    ),
    "pair with messages": (
        "a, b = socket.socketpair(type=socket.SOCK_SEQPACKET); a.send(b'one'); a.send(b'two')",
        "b.recv(9)",
        "b.recv(9), b.recv(9)",
        (b"one", b"two"),
    ),
    "eventfd": (
        "count = os.eventfd(17); twin = os.dup(count); one = os.eventfd(2, os.EFD_SEMAPHORE)",
        "os.eventfd_read(count)",
        "os.eventfd_write(twin, 1), os.eventfd_read(count), os.eventfd_read(one)",
        (None, 18, 1),
    ),
    "epoll": (
        "r, w = os.pipe(); inner, outer = select.epoll(), select.epoll()\n"
        "twin = select.epoll.fromfd(os.dup(inner.fileno()))\n"
        "inner.register(r, select.EPOLLIN | select.EPOLLET); outer.register(inner.fileno())",
        "inner.unregister(r)",
        "inner.poll(0), os.write(w, b'x'), len(outer.poll(60)), "
        "twin.poll(60) == [(r, 1)], inner.poll(0)",
        ([], 1, 1, True, []),
    ),
    "timerfd": (
        "due, far, off = (libc.timerfd_create(1, os.O_NONBLOCK) for _ in range(3))\n"
        "for timer, *setting in (due, 0, 0, 0, 1), (far, 9, 0, 600, 0):\n"
        "    libc.timerfd_settime(timer, 0, struct.pack('4l', *setting), None)\n"
        "left = (ctypes.c_long * 4)()",
        "select.select([due], [], []); os.read(due, 8); os.close(far)",
        "select.select([due, far, off], [], [], 60)[0] == [due], libc.timerfd_gettime(far, left),"
        "left[0], 0 < left[2] < 600",
        (True, 0, 9, True),
    ),
    "alarm": (
        "signal.signal(signal.SIGALRM, print); signal.setitimer(signal.ITIMER_REAL, 600, 9)",
        "signal.alarm(0)",
        "left, interval = signal.getitimer(signal.ITIMER_REAL); 0 < left < 600, interval",
        (True, 9.0),
    ),
    "created timer": (
        "ticked, timer = threading.Event(), ctypes.c_void_p()\n"
        "signal.signal(signal.SIGALRM, lambda *_: ticks.append(1)); ticks = []\n"
        "for _ in range(3): libc.timer_create(1, None, ctypes.byref(timer))\n"
        "libc.timer_settime(timer, 0, struct.pack('4l', 0, 10**7, 0, 10**7), None)",
        "libc.timer_delete(timer)",
        "ticks.clear()\nwhile not ticks: time.sleep(0.01)\nlibc.timer_delete(timer)",
        0,
    ),
    "unix server": (
        "server, a = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)\n"
        "server.bind('address'); server.listen(); a.connect('address'); b = server.accept()[0]",
        "server.close(); os.remove('address')",
        "socket.socket(socket.AF_UNIX).connect('address'), bool(server.accept()),"
        "a.send(b'x'), b.recv(9)",
        (None, True, 1, b"x"),
    ),
    "tcp server": (
        "server = socket.socket(); server.bind(('127.0.0.1', 0)); server.listen()\n"
        "address = server.getsockname()\n"
        "with socket.create_connection(address) as early: server.accept()[0].close()\n"
        "a = socket.create_connection(address); b = server.accept()[0]; a.send(b'held')\n"
        "a.setsockopt(6, socket.TCP_NODELAY, 1)",
        "b.recv(9)",
        "bool(socket.create_connection(address) and server.accept()), b.recv(9), b.send(b'x'),"
        "a.recv(9), a.getsockopt(6, socket.TCP_NODELAY)",
        (True, b"held", 1, b"x", 1),
    ),
    "udp": (
        "inbox, caller = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))\n"
        "inbox.bind(('127.0.0.1', 0)); caller.connect(inbox.getsockname())",
        "inbox.close()",
        "caller.send(b'x'), inbox.recvfrom(9) == (b'x', caller.getsockname())",
        (1, True),
    ),
    "unused socket": (
        "server = socket.socket()",
        "server.close()",
        "server.bind(('127.0.0.1', 0)), server.listen()",
        (None, None),
    ),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", OWN)
def test_what_is_the_kernels_own_works_and_is_not_named(serve, kind, level):
    make, undone, use, expected = OWN[kind]
    # Under `basic`, only the host's network has a loopback.
    manager = serve("--sandbox", level, f"--network={str(level == 'basic').lower()}")
    value(manager, PRELUDE)
    value(manager, make)
    for _ in range(2):
        assert note_of_crash(manager, undone) == ""
    assert value(manager, use) == repr(expected)


def test_a_sockets_file_keeps_its_mode(manager):
    value(manager, f"{PRELUDE}\n    server = socket.socket(socket.AF_UNIX); server.bind('address')")
    value(manager, "server.listen(); os.chmod('address', 0o600)")
    crash(manager)
    assert value(manager, "oct(os.stat('address').st_mode)[-3:]") == "'600'"


def test_a_file_watcher_works_unless_the_cell_ended_a_watch(serve):
    manager = serve("--sandbox", "off")
    value(
        manager,
        f"{PRELUDE}\n    eyes = libc.inotify_init(); libc.inotify_add_watch(eyes, b'.', 256)",
    )
    assert note_of_crash(manager) == ""
    assert value(manager, "write('new', ''); b'new' in os.read(eyes, 999)") == "True"
    assert note_of_crash(manager, "libc.inotify_rm_watch(eyes, 1)") == "Create a new file watcher."


def test_an_alarm_that_killed_the_kernel_does_not_do_so_again(manager):
    value(manager, "import signal, time; x = 1")
    value(manager, "signal.alarm(2)")
    assert manager.py("time.sleep(60)")["kernelState"] == "rolledBack"
    assert value(manager, "time.sleep(0.1); x") == "1"


@pytest.mark.parametrize("level", LEVELS)
def test_a_connection_to_another_process_is_reset_and_named(serve, level):
    manager = serve("--sandbox", level, "--network")
    value(manager, PRELUDE)
    with socket.create_server(("127.0.0.1", 0)) as outside:
        address = outside.getsockname()
        code = f"""
            caller = socket.create_connection({address})
            server = socket.create_server(('127.0.0.1', 0))
            server.getsockname()
        """
        inside = eval(value(manager, code))
        with outside.accept()[0] as called, socket.create_connection(inside):
            value(manager, "client = server.accept()[0]")
            note = note_of_crash(manager)
            assert called.recv(1) == b""
    names = f"127.0.0.1:{address[1]}, clients of 127.0.0.1:{inside[1]}"
    assert note == f"These connections were reset: {names}."
    seen = value(manager, "outcome(caller.recv, 1), outcome(caller.send, b'x')")
    assert seen == "('ConnectionResetError', 'BrokenPipeError')"
    assert note_of_crash(manager) == ""
    socket.create_connection(inside).close()


def test_a_port_that_another_process_has_taken_is_named(serve):
    manager = serve("--network")
    code = "import socket; server = socket.create_server(('127.0.0.1', 0)); server.getsockname()"
    address = eval(value(manager, code))
    code = "import os; server.close(); print('closed'); input(); os.abort()"
    cell = manager.until_output(manager.py(code, timeout=0, stdin=True), "closed")
    with socket.create_server(address):
        manager.call("send", cellId=cell["runId"], text="\n")
        note = manager.call("wait", cellId=cell["runId"])["interruptNote"]
    assert f"the socket at 127.0.0.1:{address[1]}" in note
    assert manager.py("server.accept()")["error"]["name"] == "OSError"


def test_the_pipes_to_a_killed_child_have_ended(manager):
    value(manager, PRELUDE)
    value(manager, "import subprocess; cat = subprocess.Popen('cat', 0, stdin=-1, stdout=-1)")
    assert "`cat`" in crash(manager)["interruptNote"]
    seen = value(manager, "outcome(cat.stdin.write, b'x'), cat.stdout.read(), cat.wait()")
    assert seen == "('BrokenPipeError', b'', -9)"
