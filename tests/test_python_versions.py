"""Each interpreter gets the same kernel, from a zygote or cold."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hosts.fixtures import OTHER_PYTHONS, PYTHONS
from support import cases
from support.client import Refusal
from support.processes import descendants
from support.python_kernel import READY_THEN_STUCK, command_line, crash, keepers, stop, value

CASES = cases.load("*python*.toml")


def has_zygote(manager):
    return any("cellkeep-zygote" in command_line(pid) for pid in descendants(manager.process.pid))


def exercise(manager):
    code = """
        import asyncio, multiprocessing, random, sys
        from concurrent.futures import ThreadPoolExecutor
        threads = ThreadPoolExecutor(2); x = threads.submit(int, '42').result()
        await asyncio.sleep(0)
    """
    value(manager, code)
    crash(manager, "x = 0")
    assert stop(manager, f"x = 0; {READY_THEN_STUCK}")["kernelState"] == "rolledBack"
    assert (
        value(manager, "threads.submit(abs, -x).result(), await asyncio.sleep(0, 1)") == "(42, 1)"
    )
    code = """
        with multiprocessing.get_context('spawn').Pool(1) as pool:
            prefix = pool.apply(eval, ['__import__("sys").prefix'])
        prefix == sys.prefix, sys.flags.no_site, sys.flags.isolated
    """
    for _ in range(2):
        assert value(manager, code) == "(True, 0, 0)"
        crash(manager)


@pytest.mark.parametrize("copies", [False, True], ids=["linked", "copied"])
@pytest.mark.parametrize("python", PYTHONS)
def test_a_venv_in_the_workspace(serve, workspace, python, copies):
    venv = workspace / ".venv"
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
    if copies:
        (venv / "bin/python").unlink()
        shutil.copy(python, venv / "bin/python")
    (next(venv.glob("lib/*/site-packages")) / "installed.py").write_text("N = 7")
    manager = serve(
        "--interrupt-grace", 0.1, "--read", Path(python).parents[1], env={"VIRTUAL_ENV": None}
    )
    seen = value(manager, "import installed, sys; installed.N, sys.prefix, sys.executable")
    assert seen == repr((7, str(venv), str(venv / "bin/python")))
    assert not (copies and has_zygote(manager))
    exercise(manager)


@pytest.mark.parametrize("python", PYTHONS)
def test_an_installed_interpreter_gets_a_zygote(serve, python):
    manager = serve("--interrupt-grace", 0.1, "--python", python)
    exercise(manager)
    assert has_zygote(manager)


@pytest.mark.parametrize("python", PYTHONS)
def test_a_variable_that_the_interpreter_reads_at_its_start_is_honoured(serve, python):
    manager = serve("--python", python, "--env", "PYTHONHASHSEED", env={"PYTHONHASHSEED": 7})
    command = [python, "-c", "print(hash('text'))"]
    plain = subprocess.check_output(command, env={"PYTHONHASHSEED": "7"}, text=True)
    assert value(manager, "hash('text')") == plain.strip()


if OTHER_PYTHONS:

    @pytest.mark.parametrize("name", CASES)
    @pytest.mark.parametrize("python", OTHER_PYTHONS)
    def test_cases(serve, workspace, python, name):
        cases.run(serve("--python", python), workspace, CASES[name])


@pytest.mark.parametrize(
    ("disguise", "complaint"),
    [
        ("sys.version_info = (3, 9, 0)", "it is cpython 3.9"),
        ("sys.abiflags = 't'", "free-threaded"),
        ("import os; os.write(2, b'broken install'); os._exit(3)", "broken install"),
    ],
)
def test_an_interpreter_that_cannot_serve_says_why(serve, workspace, disguise, complaint):
    venv = workspace / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "odd.pth").write_text(f"import sys; {disguise}\n")
    manager = serve("--env", "PYTHONHASHSEED", env={"VIRTUAL_ENV": None, "PYTHONHASHSEED": 1})
    with pytest.raises(Refusal, match=complaint) as refusal:
        manager.py("1")
    assert "3.10 or newer" in str(refusal.value)


def test_a_damaged_bytecode_cache_is_rebuilt(serve, tmp_path):
    cache = {"XDG_CACHE_HOME": tmp_path / "cache"}
    value(serve(env=cache), "1")
    [stored] = (tmp_path / "cache").rglob("python-*")
    whole = stored.read_bytes()
    stored.write_bytes(whole[: len(whole) // 2])
    assert value(serve(env=cache), "1") == "1"
    assert stored.stat().st_size > len(whole) // 2


@pytest.mark.parametrize("python", PYTHONS)
def test_a_cold_kernel_ends_a_stopped_cells_threads(serve, python):
    flags = ["--interrupt-grace", 60, "--python", python, "--env", "PYTHONHASHSEED"]
    manager = serve(*flags, env={"PYTHONHASHSEED": 1})
    code = "import threading as t; t.Timer(99, int).start(); print('ready'); t.Event().wait()"
    assert stop(manager, code)["kernelState"] == "kept"
    assert len(keepers(manager)) == 1
