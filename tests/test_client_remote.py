"""The client with a manager that some command leads to, and without the binary."""

import os
import signal
import subprocess
import sys
import zipfile

import cellkeep
import pytest
import tomllib
from support.client import PATIENCE, eventually
from support.processes import descendants, is_alive
from support.python_client import ASLEEP, ROOT, until_asleep
from support.session_scenes import use_every_part

# As over ssh: plain pipes, a shell at the far end, and another current folder.
RELAY = ["sh", "-c", 'cd "$0" && cellkeep serve --stdio | cat']

# What Windows lacks, as far as removing names can show it.
WITHOUT_UNIX = """
import asyncio, os, socket, sys, tempfile
for name in "register_at_fork fork O_PATH geteuid getuid killpg".split():
    delattr(os, name)
del socket.SO_PEERCRED, asyncio.open_unix_connection
del asyncio.SelectorEventLoop._make_read_pipe_transport
sys.modules.update(dict.fromkeys("fcntl pwd grp resource termios".split()))
"""


def test_a_command_leads_to_a_manager_with_settings_tools_and_files(as_installed, tmp_path):
    def double(number: int):
        return number * 2

    (tmp_path / "far/work").mkdir(parents=True)
    data = os.urandom(3 << 20)
    command = [*RELAY, tmp_path / "far"]
    with cellkeep.Manager(command=command, workspace="work", set_env={"A": "$b 'c"}) as manager:
        session = manager.session("a", tools=[double])
        assert session.run("tool.double(x[0])", inputs={"x": (21,)}).value == "42"
        assert manager.session("b").run('echo "$A"', "bash").output == "$b 'c\n"
        manager.session("c").upload(data, "data")
        assert session.download("data") == (tmp_path / "far/work/data").read_bytes() == data
        pid = manager.info().pid
        family = [pid, *descendants(pid)]
    eventually(lambda: not any(map(is_alive, family)))


def test_an_unnamed_session_is_new_each_time(client):
    first, second = client.session(None), client.session(None, timeout=99)
    first.run("x = 1")
    assert second.run("x").error.name == "NameError"
    assert sorted(client.sessions()) == sorted([first.name, second.name])
    assert client.session().name == "default"


def test_the_client_alone_installs_and_works_without_unix(as_installed, binary, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "wheel", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, ROOT / "clients/python"], check=True)
    (wheel,) = tmp_path.glob("cellkeep-*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert (tmp_path / "site/cellkeep/py.typed").exists()
    code = f"""{WITHOUT_UNIX}
import cellkeep
with cellkeep.Manager(command=[{str(binary)!r}, "serve", "--stdio"]) as manager:
    print(manager.session().run("x[0]", inputs={{"x": (42,)}}).value)
cellkeep.Manager()
"""
    done = subprocess.run(
        [sys.executable, "-S", "-c", code],
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site"), "PATH": "/nonexistent"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.stdout == "42\n", done.stderr
    assert "UnavailableError" in done.stderr and "command=[...]" in done.stderr


def test_both_packagings_describe_one_package():
    whole, alone, cargo = (
        tomllib.loads((ROOT / name).read_text())
        for name in ("pyproject.toml", "clients/python/pyproject.toml", "Cargo.toml")
    )
    assert alone["project"]["version"] == cargo["workspace"]["package"]["version"]
    for key in ("name", "requires-python", "license", "optional-dependencies"):
        assert alone["project"][key] == whole["project"][key]
    assert (ROOT / "clients/python/LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_a_command_has_every_part_of_a_manager(as_installed):
    use_every_part(cellkeep.Manager(command=["cellkeep", "serve", "--stdio"]))


def test_a_command_that_dies_fails_the_pending_call(as_installed, threads):
    with cellkeep.Manager(command=["cellkeep", "serve", "--stdio"]) as manager:
        running = threads.submit(manager.session().run, ASLEEP)
        until_asleep(manager.session())
        os.kill(manager.info().pid, signal.SIGKILL)
        with pytest.raises(cellkeep.DisconnectedError, match="signal 9"):
            running.result(PATIENCE)


@pytest.mark.parametrize(
    ("options", "expected", "words"),
    [
        ({"command": "cellkeep serve --stdio"}, cellkeep.InvalidError, "takes a list"),
        ({"command": []}, cellkeep.InvalidError, "takes a list"),
        ({"command": ["cellkeep", 1]}, cellkeep.InvalidError, "Bad command"),
        ({"command": ["cellkeep"], "daemon": True}, cellkeep.InvalidError, "without daemon"),
        ({"command": ["/no/ssh"]}, cellkeep.UnavailableError, "/no/ssh"),
        ({"command": ["sh", "-c", "echo No way >&2; exit 255"]}, cellkeep.Error, "255. No way"),
        ({"command": ["echo", "Welcome!"]}, cellkeep.DisconnectedError, "not its protocol"),
    ],
)
def test_a_command_that_leads_to_no_manager_says_why(as_installed, options, expected, words):
    with pytest.raises(expected, match=words):
        cellkeep.Manager(**options)
