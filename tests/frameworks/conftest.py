import os
import sys
import tempfile
from pathlib import Path

import cellkeep
import pytest

ROOT = Path(__file__).resolve().parents[2]
HOME = tempfile.TemporaryDirectory(prefix="ck")
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = Path(os.environ.get("CELLKEEP_TEST_BINARY", TARGET / "debug/cellkeep")).resolve()

# The frameworks read these as they are imported. None of the user's keys or settings is left.
path = os.environ["PATH"]
os.environ.clear()
os.environ.update(
    PATH=f"{BINARY.parent}{os.pathsep}{path}",
    HOME=HOME.name,
    VIRTUAL_ENV=sys.prefix,
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OTEL_SDK_DISABLED="true",
    PYTHON_DOTENV_DISABLED="1",
)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    assert BINARY.is_file(), f"{BINARY} is missing; run scripts/test, which builds it"
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def manager(workspace):
    with cellkeep.Manager() as manager:
        yield manager


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A conformance suite skips what a backend lacks, and here that is a failure."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"It was skipped: {report.longrepr}"
    return report


def pytest_collection_modifyitems(config, items):
    """pydantic-ai's suite does not try file permissions as root."""
    name = "test_permission_denied_uses_builtin_error"
    unfit = [item for item in items if item.originalname == name and os.geteuid() == 0]
    config.hook.pytest_deselected(items=unfit)
    items[:] = [item for item in items if item not in unfit]


def pytest_unconfigure():
    HOME.cleanup()
