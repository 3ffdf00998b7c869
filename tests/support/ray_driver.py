"""Starts support/ray_scenes.py as a Ray driver that stays on this machine."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hosts.fixtures import HAS_NAMESPACES

from support.processes import descendants
from support.python_client import ROOT

# With namespaces, Ray has no network but loopback, and none of its processes outlives us.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


@pytest.fixture
def ray_environment(as_installed):
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even with
        # usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "HOME": home,
            "RAY_TMPDIR": home,
            # Ray would lower its workers' priority, which starves them on a loaded machine.
            "RAY_worker_niceness": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray reports that they are off, unless it has no URL to report to.
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            # Despite the name: use 127.0.0.1, and do not find an address by way of a public one.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


def play(scene, ray_environment):
    command = [sys.executable, "-m", "support.ray_scenes", scene]
    if HAS_NAMESPACES:
        command = [*ISOLATED, "sh", "-c", '"$@" --raise-loopback; exit', "sh", *command]
    ray_environment["PYTHONPATH"] += os.pathsep + str(ROOT / "tests")
    driver = subprocess.Popen(command, env=ray_environment)
    try:
        assert driver.wait(540) == 0
    finally:
        if driver.poll() is None:
            for pid in [*descendants(driver.pid), driver.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            driver.wait()
