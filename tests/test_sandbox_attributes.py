"""A file's mode, owner, times and other attributes change only where a cell may write."""

import errno
import os
import platform

import pytest
from hosts.fixtures import LEVELS, denied, on, value

START = "import ctypes, os, struct; path = {!r}\n"
RAW_CALL = """
def call(*arguments):
    if ctypes.CDLL(None, use_errno=True).syscall(*arguments): raise OSError(ctypes.get_errno(), '')
"""
# Each with what it leaves: the mode, or the time of the last change in nanoseconds.
CHANGES = {
    "os.chmod(path, 0o604)": 0o100604,
    "os.chmod(path, 0o605, follow_symlinks=False)": 0o100605,
    "os.fchmod(os.open(path, os.O_RDONLY), 0o606)": 0o100606,
    "os.chmod('/proc/self/fd/%d' % os.open(path, os.O_PATH), 0o607)": 0o100607,
    "os.chmod('/dev/fd/%d' % os.open(path, os.O_PATH), 0o644)": 0o100644,
    "os.chmod('file', 0o640, dir_fd=os.open(os.path.dirname(path), os.O_PATH))": 0o100640,
    "os.utime(path, ns=(1, 2_000_000_003))": 2_000_000_003,
    "os.utime(os.open(path, os.O_RDONLY), (4, 5))": 5_000_000_000,
    "os.utime('link', (6, 7))": 7_000_000_000,
}
if platform.machine() == "x86_64":
    # What older C libraries call: utime, utimes and futimesat.
    CHANGES |= {
        "call(132, path.encode(), struct.pack('2q', 1, 8))": 8_000_000_000,
        "call(235, path.encode(), struct.pack('4q', 1, 2, 9, 4))": 9_000_004_000,
        "call(261, os.open(path, 0), None, struct.pack('4q', 1, 2, 10, 5))": 10_000_005_000,
    }


@pytest.fixture
def file(box):
    path = box.outside / "file"
    path.touch(0o600)
    (box.workspace / "link").symlink_to(path)
    return path


def facts(path):
    found = path.stat()
    return found.st_mode, found.st_mtime_ns, found.st_ctime_ns


def test_mode_and_times_change_only_with_a_write_grant(box, file):
    refusing, granted = [box.open(), box.open(read=[box.outside])], box.open(write=[box.outside])
    for change, result in CHANGES.items():
        code, before = START.format(str(file)) + RAW_CALL + change, facts(file)
        for session in refusing:
            denied(session.py(code))
        assert facts(file) == before, change
        value(granted.py(code))
        assert result in facts(file) and result not in before, change
    assert "`write`" in denied(refusing[1].py("os.chmod(path, 0o600)"))


@pytest.mark.parametrize(
    "change", ["os.chown(path", "os.lchown(path", "os.fchown(os.open(path, os.O_RDONLY)"]
)
def test_the_owner_is_set_only_with_a_write_grant(box, file, change):
    reading, writing = box.open(read=[box.outside]), box.open(write=[box.outside])
    # Setting even the same owner clears this bit, so it shows that the call was made.
    file.chmod(0o2770)
    code = START.format(str(file)) + f"{change}, os.getuid(), os.getgid())"
    denied(reading.py(code))
    assert file.stat().st_mode & 0o2000
    value(writing.py(code))
    assert not file.stat().st_mode & 0o2000


def test_a_link_in_the_workspace_is_changed_as_itself(box, file):
    value(box.open().py("import os; os.utime('link', (1, 2), follow_symlinks=False)"))
    assert (box.workspace / "link").lstat().st_mtime == 2 != file.stat().st_mtime


def test_the_managers_folder_keeps_its_mode(box):
    code = f"import os; os.chmod({str(box.host.state)!r}, 0o700)"
    denied(box.open().py(code))
    value(box.open_free().py(code))


@on("strict", "strict-unprivileged")
def test_all_that_a_strict_kernel_holds_of_the_host_is_read_only(box):
    # Their modes are the whole machine's, so the test only looks at their mounts.
    code = "import os; {os.statvfs(it).f_flag & os.ST_RDONLY for it in [0, '/proc/meminfo']}"
    assert value(box.open().py(code)) == "{1}"
    assert value(box.open_free().py(code)) == "{0}"


@pytest.mark.namespaces
@pytest.mark.parametrize(("level", "state"), [("basic", "failed"), ("off", "completed")])
def test_the_shared_memory_folder_keeps_its_mode(serve, level, state):
    mount = 'mount -t tmpfs own /dev/shm && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    manager = serve("--sandbox", level, prefix=private)
    value(manager.py("import os; write('/dev/shm/a', ''); os.chmod('/dev/shm/a', 0o600)"))
    assert manager.py("os.chmod('/dev/shm', 0o700)")["state"] == state


@on(*LEVELS)
def test_what_only_strict_has_is_named_in_a_hint(box):
    session = box.open()
    value(session.py("import os, pty; write('a', '')"))
    for code in ["os.setxattr('a', 'user.note', b'')", "os.openpty()", "pty.openpty()"]:
        cell = session.py(code)
        if box.level == "strict":
            value(cell)
        else:
            assert "`sandbox` is basic" in cell["error"]["message"]


def test_an_extended_attribute_outside_is_neither_read_nor_set(box, file):
    os.setxattr(file, "user.note", b"hunter2")
    start = START.format(str(file))
    denied(box.open().py(start + "os.getxattr(path, 'user.note')"))
    assert "user.note" not in str(box.open().py(start + "os.listxattr(path)").get("value"))
    setting = start + "os.setxattr(path, 'user.note', b'new')"
    denied(box.open(read=[box.outside]).py(setting))
    assert value(box.open_free().py(start + "os.getxattr(path, 'user.note')")) == "b'hunter2'"
    value(box.open_free().py(setting))
    assert os.getxattr(file, "user.note") == b"new"


def test_the_flags_of_a_readable_file_stay(box, file):
    code = f"import subprocess; subprocess.run(['chattr', '+d', {str(file)!r}]).returncode"
    assert value(box.open(read=[box.outside]).py(code)) == "1"
    assert value(box.open_free().py(code)) == "0"


def test_a_bad_call_gets_the_usual_error(box):
    session = box.open()
    for call, number in [
        ("os.chmod('absent', 0o600)", errno.ENOENT),
        ("os.chmod('', 0o600)", errno.ENOENT),
        ("os.fchmod(99, 0o600)", errno.EBADF),
        ("os.utime('a' * 5000)", errno.ENAMETOOLONG),
        ("os.chown('/dev/null/a', -1, -1)", errno.ENOTDIR),
    ]:
        assert f"[Errno {number}]" in denied(session.py(f"import os; {call}"))


def test_the_usual_tools_keep_mode_and_times_in_the_workspace(box):
    script = """
        mkdir a d; echo 1 > a/f; ln -s f a/l; chmod 750 a/f; touch -d @77 a/f; ls -l a > /dev/null
        cp -a a b; mv b $TMPDIR; cp -p a/f c; tar -c a | tar -C d -xp; install -p -m 750 a/f e
        stat -c '%a %Y' $TMPDIR/b/f c d/a/f e copy; sed -i s/1/2/ c; stat -c %a c
    """
    code = f"""
import os, shutil, subprocess
write('first', ''); os.chmod('first', 0o750); os.utime('first', (77, 77))
shutil.copy2('first', 'copy')
os.fchmod(os.memfd_create('m'), 0o600); os.fchmod(os.pipe()[0], 0o600)
subprocess.run(['bash', '-ec', {script!r}]).returncode
"""
    cell = box.open().py(code)
    assert (value(cell), cell["output"]) == ("0", "750 77\n" * 5 + "750\n")
