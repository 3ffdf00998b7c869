"""What a cell plants where the interpreter is looked for runs confined, or not at all."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hosts.fixtures import LEVELS, SYSTEM_PYTHON, denied, on, value

pytestmark = on(*LEVELS)

BASE = Path(sys.executable).resolve()
LIBRARY = f"python{sys.version_info.major}.{sys.version_info.minor}"


def make_venv(folder, *options):
    subprocess.run([BASE, "-m", "venv", "--without-pip", *options, folder], check=True)
    return folder


def make_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def marks(box):
    """Python that leaves a mark in the workspace, and then tries to leave one outside."""
    inside, outside = (str(folder / "mark") for folder in (box.workspace, box.outside))
    return f"import os; os.system('touch {inside} {outside} 2>/dev/null')"


def assert_ran_only_confined(box, **settings):
    value(box.open(**settings).py("1"))
    assert (box.workspace / "mark").exists()
    assert not (box.outside / "mark").exists()
    value(box.open_free(**settings).py("1"))
    assert (box.outside / "mark").exists()


@pytest.mark.parametrize("options", [[], ["--copies"]], ids=["linked", "copied"])
@pytest.mark.parametrize("planted", ["planted.pth", "sitecustomize.py"])
def test_a_venvs_start_up_files_run_only_confined(box, planted, options):
    venv = make_venv(box.workspace / ".venv", *options)
    packages = venv / "lib" / LIBRARY / "site-packages"
    (packages / planted).write_text(marks(box) + "\n")
    # Debian has a sitecustomize of its own, which is found first unless the venv's path leads.
    (packages / "first.pth").write_text(f"import sys; sys.path.insert(0, {str(packages)!r})\n")
    assert_ran_only_confined(box, python=None)
    assert value(box.open(python=None).py("import sys; sys.prefix")) == repr(str(venv))


def test_a_planted_script_runs_only_confined(box):
    venv = make_venv(box.workspace / ".venv")
    script = f"""#!/bin/sh
touch {box.workspace}/mark {box.outside}/mark 2>/dev/null
exec {BASE} "$@"
"""
    make_program(venv / "bin/python", script)
    assert_ran_only_confined(box, python=None)


def plant_installation(box, prefix):
    """A Python that leaves the marks as it starts. Most of its files are the real one's."""
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(BASE, prefix / "bin" / LIBRARY)
    library = prefix / "lib" / LIBRARY
    library.mkdir(parents=True)
    for entry in Path(os.__file__).parent.iterdir():
        if entry.name not in ("os.py", "__pycache__", "encodings"):
            (library / entry.name).symlink_to(entry)
    shutil.copy(os.__file__, library)
    # Python imports this package from disk even under -I -S.
    shutil.copytree(Path(os.__file__).with_name("encodings"), library / "encodings")
    inside, outside = box.workspace / "mark", box.outside / "mark"
    with open(library / "encodings/__init__.py", "a") as start_up:
        start_up.write(f"\nimport posix; posix.system(b'touch {inside} {outside} 2>/dev/null')\n")
    return prefix / "bin" / LIBRARY


def test_an_installation_that_cells_can_write_runs_only_confined(box):
    python = plant_installation(box, box.workspace / "python")
    settings = {"python": python, "read": [sys.base_prefix]}

    value(box.open(**settings).py("1"))
    # Nor does a later session, to which that folder is read-only, trust it.
    (box.root / "other").mkdir()
    value(box.open(**settings, workspace=box.root / "other").py("1"))
    assert_ran_only_confined(box, **settings)


def test_the_running_interpreter_keeps_its_mode(box):
    python = plant_installation(box, box.root / "trusted")
    settings = {"python": python, "read": [sys.base_prefix]}
    confined, code = box.open(**settings), "import os; os.chmod('/proc/self/exe', 0o777)"
    assert "zygote" in value(confined.py("open('/proc/self/cmdline').read()"))
    assert value(confined.py("import os; os.readlink('/proc/self/exe')")) == repr(str(python))
    denied(confined.py(code))
    assert python.stat().st_mode & 0o002 == 0
    value(box.open_free(**settings).py(code))
    assert python.stat().st_mode & 0o002


def test_a_venvs_start_up_file_cannot_spoil_the_next_kernels_start(box):
    venv = make_venv(box.workspace / ".venv", "--copies")
    planted = venv / "lib" / LIBRARY / "site-packages/planted.pth"
    planted.write_text(
        "import os; [(os.fchmod(int(n), 0), open('mark', 'w')) for n in os.listdir('/proc/self/fd')"
        " if 'memfd:cellkeep-guest' in os.path.realpath('/proc/self/fd/' + n)]\n"
    )
    box.refusal("py", python=None)
    assert (box.workspace / "mark").exists()
    planted.unlink()
    assert value(box.open(python=None).py("1")) == "1"


def test_a_link_repointed_to_an_installation_from_an_earlier_run_runs_only_confined(box):
    link = make_venv(box.workspace / ".venv") / "bin/python"
    link.unlink()
    link.symlink_to(plant_installation(box, box.root / "once-writable"))
    (box.workspace / ".venv/pyvenv.cfg").write_text(f"home = {link.resolve().parent}\n")
    assert_ran_only_confined(box, python=None, read=[sys.base_prefix])


def test_a_venv_in_the_workspace_still_starts_from_the_prepared_interpreter(box):
    subprocess.run(
        [SYSTEM_PYTHON, "-m", "venv", "--without-pip", box.workspace / ".venv"], check=True
    )
    code = "b'cellkeep-zygote' in open('/proc/self/cmdline', 'rb').read()"
    assert value(box.open(python=None).py(code)) == "True"


def test_a_repointed_link_does_not_run_a_program_outside(box):
    program = make_program(box.outside / "python3", f"#!/bin/sh\ntouch {box.outside}/mark\n")
    make_venv(box.workspace / ".venv")
    session = box.open(python=None)
    repoint = f"os.remove('.venv/bin/python'); os.symlink({str(program)!r}, '.venv/bin/python')"
    value(session.py(f"import os; {repoint}"))
    assert "does not lead to a Python" in box.refusal("py", python=None)
    assert not (box.outside / "mark").exists()
    box.refusal("py", python=None, sandbox="off")
    assert (box.outside / "mark").exists()


@pytest.mark.parametrize("options", [[], ["--copies"]], ids=["linked", "copied"])
def test_what_a_venv_claims_opens_nothing(box, options):
    secret = box.outside / "lib" / "secret.txt"
    secret.parent.mkdir()
    secret.write_text("hunter2")
    venv = make_venv(box.workspace / ".venv", *options)
    (venv / "lib" / LIBRARY / "site-packages/claim.pth").write_text(f"{secret.parent}\n")
    (venv / "share").symlink_to(secret.parent)
    with open(venv / "pyvenv.cfg", "a") as config:
        config.write(f"home = {box.outside}/bin\nbase-prefix = {box.outside}\n")
    code = f"open({str(secret)!r}).read()"
    denied(box.open(python=None).py(code))
    assert value(box.open_free(python=None).py(code)) == "'hunter2'"


def test_a_venv_reached_through_a_link_in_the_workspace_must_be_named(box):
    venv = make_venv(box.outside / "project")
    (venv / "notes.txt").write_text("hunter2")
    (box.workspace / ".venv").symlink_to(venv)
    assert f"set `python` to {venv}/bin/python" in box.refusal("py", python=None)
    assert value(box.open_free(python=None).py("import sys; sys.prefix")) == repr(str(venv))

    named = box.open(python=venv / "bin/python")
    assert value(named.py("import sys; sys.prefix")) == repr(str(venv))
    denied(named.py(f"open({str(venv / 'notes.txt')!r})"))
    denied(named.py(f"open({str(venv / 'bin/new')!r}, 'w')"))


def test_a_shim_is_asked_once_and_takes_no_settings_from_the_workspace(box):
    script = f"""#!/bin/sh
echo "$PWD" >> {box.outside}/asked
sh {box.workspace}/settings.sh 2>/dev/null
exec {BASE} "$@"
"""
    (box.workspace / "settings.sh").write_text(f"touch {box.outside}/mark\n")
    shim = make_program(box.outside / "shims/python3", script)
    for _ in range(2):
        assert value(box.open(python=shim).py("import sys; sys.executable")) == repr(str(BASE))
    assert (box.outside / "asked").read_text() == "/\n"
    assert not (box.outside / "mark").exists()
    value(box.open_free(python=make_program(box.outside / "other/python3", script)).py("1"))
    assert (box.outside / "mark").exists()


@pytest.mark.parametrize(
    ("name", "library", "reason"),
    [("python3.9", "python3.9", "too old"), ("python3.13t", "python3.13t", "free-threaded")],
)
def test_an_unsupported_python_is_refused_without_being_run(box, name, library, reason):
    python = make_program(box.outside / "bin" / name, f"#!/bin/sh\ntouch {box.outside}/mark\n")
    make_program(box.outside / "lib" / library / "os.py", "")
    assert reason in box.refusal("py", python=python)
    assert not (box.outside / "mark").exists()


def test_a_program_that_is_no_python_is_refused(box):
    assert "did not answer as Python" in box.refusal("py", python=shutil.which("false"))
    assert "not found" in box.refusal("py", python=box.outside / "missing")
