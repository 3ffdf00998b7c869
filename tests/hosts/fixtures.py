"""Managers on the kinds of host that the sandbox must hold on, and sessions in them.

A test that takes `box` runs once for each kind. One manager serves all the tests of its kind.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hosts.restrict import NOBODY
from support.client import PrivateManager, Refusal

HERE = Path(__file__).parent
RESTRICT = [sys.executable, HERE / "restrict.py"]
SYSTEM_PYTHON = "/usr/bin/python3"
# scripts/test-pythons names these.
OTHER_PYTHONS = [path for path in os.environ.get("CELLKEEP_TEST_PYTHONS", "").split(":") if path]
PYTHONS = [str(Path(sys.executable).resolve()), *OTHER_PYTHONS]
SECRET = "SECRET_OF_THE_TEST"

# Told and not probed, so that `strict` cannot go untested in silence.
HAS_NAMESPACES = "CELLKEEP_TEST_NO_NAMESPACES" not in os.environ
LEVELS = ["strict", "basic"]
KINDS = [f"{level}{how}" for level in LEVELS for how in ("", "-abi1", "-unprivileged")]
KINDS += ["basic-abi5", "basic-container"]


def on(*kinds):
    """Runs a test on these kinds of host only."""
    return pytest.mark.parametrize("host", kinds, indirect=True)


def value(cell):
    assert cell["state"] == "completed", str(cell)
    return cell.get("value")


def denied(cell):
    """The text of an ordinary error of the system's, which left the kernel as it was."""
    assert (cell["state"], cell["cause"], cell["kernelState"]) == ("failed", "error", "kept"), cell
    error = cell["error"]
    text = error["message"] + error["traceback"]
    assert "[Errno " in text or "permission denied" in text, cell
    return text


def hand_over(folder, identity):
    if identity:
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", folder], check=True)


def build_preload(name, folder, definition):
    library = folder / f"{name}.so"
    build = ["cc", "-shared", "-fPIC", f"-D{definition}", HERE / f"{name}.c", "-ldl"]
    subprocess.run([*build, "-o", library], check=True)
    return library


class Host:
    def __init__(self, kind, binary, cache_home):
        self.kind = kind
        self.level, _, how = kind.partition("-")
        self.root = Path(tempfile.mkdtemp(prefix="ck")).resolve()
        self.state = self.root / "own/cellkeep"
        self.state.mkdir(parents=True, mode=0o700)
        self.python, self.identity, prefix = sys.executable, {}, []
        variables = {name: os.environ[name] for name in ("PATH", "HOME")}
        if how.startswith("abi"):
            variables["LD_PRELOAD"] = build_preload("old_landlock", self.root, f"ABI={how[3:]}")
        if how == "container":
            prefix = [*RESTRICT, "--no-namespaces"]
        if how == "unprivileged" and os.geteuid() == 0:
            # Root's own interpreter, binary and cache may lie in its home.
            prefix = [*RESTRICT, "--unprivileged"]
            self.python, self.identity = SYSTEM_PYTHON, {"user": NOBODY, "group": NOBODY}
            binary = shutil.copy(binary, self.root)
            cache_home = shutil.copytree(cache_home, self.root / "cache")
            variables["HOME"] = self.root / "home"
            hand_over(self.root, self.identity)
        variables |= {
            SECRET: "hunter2",
            "XDG_STATE_HOME": self.state.parent,
            "XDG_CACHE_HOME": cache_home,
            "XDG_CONFIG_HOME": self.root / "config",
        }
        command = [*prefix, binary, "serve", "--stdio"]
        self.manager = PrivateManager(command, env=variables, cwd="/")
        self.pid = self.manager.process.pid

    def close(self):
        self.manager.close()
        shutil.rmtree(self.root)


class Session:
    def __init__(self, manager, name):
        self.manager, self.name = manager, name

    def run(self, language, code, **params):
        return getattr(self.manager, language)(code, session=self.name, **params)

    def py(self, code, **params):
        return self.run("py", code, **params)

    def js(self, code, **params):
        return self.run("js", code, **params)

    def scratch(self):
        return Path(self.js("print(env('TMPDIR'))")["output"].strip())

    def close(self):
        self.manager.call("session.close", session=self.name)


class Box:
    """A workspace and a folder beside it, both the test's own."""

    names = itertools.count()

    def __init__(self, host):
        self.host, self.level, self.sessions = host, host.level, []
        self.root = Path(tempfile.mkdtemp(dir=host.root))
        self.workspace, self.outside = self.root / "workspace", self.root / "outside"
        self.workspace.mkdir()
        self.outside.mkdir()

    def open(self, **settings):
        """Opens a session. A setting of None is left to its default."""
        usual = {"sandbox": self.level, "workspace": self.workspace, "python": self.host.python}
        settings = {name: it for name, it in (usual | settings).items() if it is not None}
        # So that it is never a file's own permissions that refuse a cell.
        hand_over(self.root, self.host.identity)
        session = Session(self.host.manager, f"s{next(self.names)}")
        self.host.manager.open(session.name, **settings)
        self.sessions.append(session)
        return session

    def open_free(self, **settings):
        return self.open(sandbox="off", **settings)

    def refusal(self, language, **settings):
        """Why no cell runs with these settings."""
        try:
            cell = self.open(**settings).run(language, "1")
        except Refusal as refusal:
            return str(refusal)
        assert cell["state"] == "failed", cell
        return cell["error"]["message"]


@pytest.fixture(scope="session")
def started_hosts():
    started = {}
    yield started
    for host in started.values():
        host.close()


@pytest.fixture(params=KINDS)
def host(request, started_hosts, binary, cache_home):
    if request.param not in started_hosts:
        started_hosts[request.param] = Host(request.param, binary, cache_home)
    return started_hosts[request.param]


@pytest.fixture
def box(host):
    box = Box(host)
    yield box
    for session in box.sessions:
        session.close()
