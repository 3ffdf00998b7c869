import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support.client import PrivateManager

pytest.register_assert_rewrite("support.saves")

pytest_plugins = [
    "hosts.fixtures",
    "support.agents",
    "support.daemon",
    "support.python_client",
    "support.ray_driver",
    "support.runs",
    "support.web",
    "support.indexes",
    "support.selection",
]

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def binary():
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    path = Path(os.environ.get("CELLKEEP_TEST_BINARY", target / "debug/cellkeep")).resolve()
    assert path.is_file(), f"{path} is missing; run scripts/test, which builds it"
    return path


@pytest.fixture(scope="session")
def cache_home(binary, tmp_path_factory):
    """This process's own copy of a filled cache.

    A debug build compiles the JavaScript engine slowly, so one process does it, for later runs too.
    """
    kept = Path(os.environ.get("CELLKEEP_TEST_CACHE", ROOT / "target/test-cache"))
    kept.mkdir(parents=True, exist_ok=True)
    own = tmp_path_factory.mktemp("cache")
    with open(kept / "lock", "w") as lock, tempfile.TemporaryDirectory(prefix="ck") as home:
        fcntl.flock(lock, fcntl.LOCK_EX)
        variables = {"HOME": home, "XDG_CACHE_HOME": str(kept.resolve())}
        command = [binary, "serve", "--stdio", "--sandbox", "off"]
        manager = PrivateManager(command, env=variables, cwd=home)
        try:
            assert manager.js("1")["value"] == "1"
        finally:
            manager.close()
        shutil.copytree(kept / "cellkeep", own / "cellkeep", ignore=shutil.ignore_patterns(".tmp*"))
    return own


@pytest.fixture
def state_dir():
    """Short, since Unix sockets go under it."""
    folder = Path(tempfile.mkdtemp(prefix="ck"))
    yield folder / "cellkeep"
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def environment(state_dir, cache_home, tmp_path):
    """Keeps cellkeep away from the user's own settings and state, and on the tests' interpreter."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("CELLKEEP_")
    }
    return {
        **inherited,
        "VIRTUAL_ENV": sys.prefix,
        "XDG_STATE_HOME": str(state_dir.parent),
        "XDG_CACHE_HOME": str(cache_home),
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
    }


@pytest.fixture
def serve(binary, environment, workspace):
    """Starts private managers. `env` adds variables, or removes those set to None."""
    started = []

    def start(*flags, env=None, prefix=(), **popen):
        variables = {**environment, **(env or {})}
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        command = [*prefix, binary, "serve", "--stdio", *flags]
        started.append(PrivateManager(command, env=variables, **{"cwd": workspace, **popen}))
        return started[-1]

    yield start
    for manager in started:
        manager.close()


@pytest.fixture
def manager(serve):
    return serve()
