"""Mocks of the hosts and installations in docs/hosts.md: what works there, and what is refused."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hosts.fixtures import LEVELS, RESTRICT, build_preload, denied, on, value
from support.client import Refusal
from test_sandbox_interpreter import BASE, LIBRARY, make_program, make_venv
from test_sandbox_levels import refusal

WSL = "6.6.87.2-microsoft-standard-WSL2 #1 SMP PREEMPT_DYNAMIC"
DOCKER_DESKTOP = "6.12.76-linuxkit #1 SMP"
GVISOR = "4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016"
IS_PREPARED = "b'cellkeep-zygote' in open('/proc/self/cmdline', 'rb').read()"


def make_homebrew(prefix):
    """As with `ssl`, the package `brewed` needs a library of another formula, by way of `opt`."""
    keg = prefix / "Cellar/python@3/3.0"
    library = keg / "lib" / LIBRARY
    library.mkdir(parents=True)
    (keg / "bin").mkdir()
    shutil.copy(BASE, keg / "bin" / LIBRARY)
    for entry in Path(os.__file__).parent.iterdir():
        if entry.name not in ("site-packages", "sitecustomize.py", "__pycache__"):
            (library / entry.name).symlink_to(entry)
    packages = prefix / "lib" / LIBRARY / "site-packages"
    make_program(library / "sitecustomize.py", f"import site; site.addsitedir({str(packages)!r})")
    shared = prefix / "opt/openssl@3/lib/libbrewed.so"
    make_program(packages / "brewed.py", f"import ctypes; lib = ctypes.CDLL({str(shared)!r})")
    (prefix / "Cellar/openssl@3/3.0/lib").mkdir(parents=True)
    (prefix / "opt").mkdir()
    (prefix / "opt/openssl@3").symlink_to("../Cellar/openssl@3/3.0")
    source = b"int answer(void) { return 42; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", shared], input=source, check=True)
    make_program(prefix / "etc/ca-certificates/cert.pem", "authorities")
    for secret in ("etc/openssl@3/private/key.pem", "var/postgresql/data"):
        make_program(prefix / secret, "hunter2")
    (prefix / "etc/openssl@3/cert.pem").symlink_to("../ca-certificates/cert.pem")
    make_program(prefix / "bin/brew", "")
    (prefix / "bin/python3").symlink_to(keg / "bin" / LIBRARY)
    return {"python": prefix / "bin/python3", "read": [BASE.parent.parent]}


def read(path):
    return f"open({str(path)!r}).read()"


@on(*LEVELS)
def test_homebrews_python_has_its_libraries_and_packages_but_no_secrets(box):
    session = box.open(**make_homebrew(box.outside))
    assert value(session.py("import brewed; brewed.lib.answer()")) == "42"
    assert value(session.py(read(box.outside / "etc/openssl@3/cert.pem"))) == "'authorities'"
    assert value(session.py(IS_PREPARED)) == "True"
    denied(session.py(read(box.outside / "etc/openssl@3/private/key.pem")))
    denied(session.py(read(box.outside / "var/postgresql/data")))


@on(*LEVELS)
def test_homebrews_python_starts_confined_if_cells_can_write_another_formula(box):
    session = box.open(**make_homebrew(box.outside), write=[box.outside / "Cellar/openssl@3"])
    assert value(session.py(IS_PREPARED)) == "False"
    assert value(session.py("import brewed; brewed.lib.answer()")) == "42"


@on(*LEVELS)
@pytest.mark.parametrize("writable", ["Cellar", "bin"])
def test_a_homebrew_that_cells_could_have_imitated_opens_nothing(box, writable):
    session = box.open(**make_homebrew(box.outside), write=[box.outside / writable])
    denied(session.py(read(box.outside / "lib" / LIBRARY / "site-packages/brewed.py")))


@pytest.mark.parametrize("level", LEVELS)
def test_a_venv_with_system_packages_has_the_users_too(serve, tmp_path, workspace, level):
    packages = tmp_path / "home/.local/lib" / LIBRARY / "site-packages"
    module = make_program(packages / "mine.py", "answer = 42")
    manager = serve("--sandbox", level, env={"HOME": tmp_path / "home"})
    opened = make_venv(tmp_path / "opened", "--system-site-packages")
    planted = make_venv(workspace / "planted", "--system-site-packages")
    stripped = make_venv(workspace / "stripped")
    (stripped / "pyvenv.cfg").unlink()

    for name, settings in {
        "outside": {"python": opened},
        "granted": {"python": planted, "read": [packages]},
    }.items():
        manager.open(name, **settings)
        assert value(manager.py("import mine; mine.answer", session=name)) == "42"
    for venv in (make_venv(tmp_path / "closed"), planted, stripped):
        manager.open(venv.name, python=venv)
        denied(manager.py(read(module), session=venv.name))


@on(*LEVELS)
def test_condas_free_threaded_python_is_refused_as_such(box):
    make_program(box.outside / "bin/python3.14", f"#!/bin/sh\ntouch {box.outside}/mark\n")
    make_program(box.outside / "lib/python3.14t/os.py", "")
    (box.outside / "bin/python").symlink_to("python3.14")
    assert "is a free-threaded build" in box.refusal("py", python=box.outside)
    assert not (box.outside / "mark").exists()


@pytest.fixture
def serve_on(serve, tmp_path):
    def start(version, *restrictions):
        file = tmp_path / "version"
        file.write_text(f"Linux version {version}\n")
        variables = {"LD_PRELOAD": build_preload("other_linux", tmp_path, f'VERSION="{file}"')}
        return serve("--sandbox", "off", env=variables, prefix=[*RESTRICT, *restrictions])

    return start


def test_gvisor_is_named(serve_on):
    reason = refusal(serve_on(GVISOR, "--no-landlock"), "py", sandbox="auto")
    assert "this is gVisor" in reason and "runc" in reason and "`sandbox` to off" in reason


@pytest.mark.parametrize("level", LEVELS)
def test_wsls_mirrored_networking_is_named(serve_on, tmp_path, level):
    manager = serve_on(WSL, "--hold-listener")
    reason = refusal(manager, "py", sandbox=level, read=[tmp_path / "version"])
    assert "this is WSL" in reason and "networkingMode=nat" in reason
    if level == "strict":
        manager.open("plain", sandbox=level)
        assert value(manager.py("1", session="plain")) == "1"


@pytest.mark.parametrize(
    ("version", "words"),
    [(WSL, "/mnt/c"), (DOCKER_DESKTOP, "this is Docker Desktop"), ("6.8.0", "a local disk")],
)
def test_a_grant_that_landlock_denies_anyway_is_refused(serve_on, tmp_path, version, words):
    shared = tmp_path / "shared"
    shared.mkdir()
    manager = serve_on(version, "--deny-listing", shared)
    manager.open("elsewhere", sandbox="basic")
    assert value(manager.py("1", session="elsewhere")) == "1"
    for name, grant in {"workspace": shared, "read": [shared]}.items():
        manager.open(name, sandbox="basic", **{name: grant})
        with pytest.raises(Refusal, match=f"Landlock denies {shared} .*{words}"):
            manager.py("1", session=name)
