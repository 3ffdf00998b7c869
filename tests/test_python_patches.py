"""The kernel's patches to CPython's private parts work, and say so when they cannot."""

import subprocess
import sys

import pytest
from hosts.fixtures import PYTHONS, value

CHECK = "Python's internals"


def internals(report):
    [check] = [check for check in report["checks"] if check["name"] == CHECK]
    return check["result"], check["detail"]


@pytest.fixture
def changed_python(tmp_path):
    """Makes a Python whose standard library has changed, as a later version's might."""

    def make(change):
        venv = tmp_path / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (next(venv.glob("lib/*/site-packages")) / "change.pth").write_text(change + "\n")
        return venv

    return make


@pytest.mark.parametrize("start", [[], ["--env", "PYTHONHASHSEED"]], ids=["zygote", "cold"])
@pytest.mark.parametrize("python", PYTHONS)
def test_every_patch_works(cli, python, start):
    report = cli.json("doctor", "--python", python, *start, env={"PYTHONHASHSEED": "1"})
    assert internals(report) == ("ok", "all 20 patches to the standard library work")


@pytest.mark.parametrize(
    ("change", "patch"),
    [
        (
            "import concurrent.futures.thread as it; it._worker.__name__ = 'renamed'",
            "ThreadPoolExecutor's workers",
        ),
        (
            "import multiprocessing.pool as it; it.Pool._handle_tasks.__name__ = 'renamed'",
            "multiprocessing's pools",
        ),
        (
            "import multiprocessing.forkserver as it; del it._forkserver._forkserver_pid",
            "multiprocessing's children and servers",
        ),
        ("import atexit; del atexit._run_exitfuncs", "private names"),
    ],
)
def test_doctor_names_a_patch_that_does_not_work(cli, changed_python, change, patch):
    result, detail = internals(cli.json("doctor", "--python", changed_python(change), exits=1))
    assert result == "failed"
    assert detail.startswith(patch + ": ")


def test_a_cell_is_told_of_a_library_that_cannot_be_adapted(serve, changed_python):
    venv = changed_python("")
    (next(venv.glob("lib/*/site-packages")) / "pandas.py").touch()
    cell = serve("--python", venv).py("import pandas; 1")
    assert value(cell) == "1"
    assert "cellkeep cannot adapt pandas" in cell["output"]
    assert "set_option" in cell["output"]


def test_a_workspace_file_with_a_librarys_name_is_no_cause_for_a_report(manager, workspace):
    (workspace / "pandas.py").write_text("ours = 1")
    cell = manager.py("import pandas; pandas.ours")
    assert (value(cell), cell["output"]) == ("1", "")


def test_a_rollback_tells_of_a_field_that_it_cannot_reset(manager):
    value(manager.py("import multiprocessing.forkserver as it; del it._forkserver._forkserver_pid"))
    crashed = manager.py("import os; os.abort()")
    assert crashed["kernelState"] == "rolledBack"
    assert "it has no _forkserver_pid" in str([crashed, manager.py("1")])
