"""The shared cache of bytecode, for venvs that have none and that cells cannot write."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hosts.fixtures import LEVELS, PYTHONS
from support.client import eventually
from support.copies import opened
from support.processes import descendants, is_alive
from support.python_kernel import command_line, value
from support.runs import fence

UV = [Path(sys.executable).with_name("uv"), "--quiet", "--offline", "--no-cache", "--no-config"]
SOURCE = "WORD = 'first'\nCHECKS = __debug__\ndef fail():\n    raise ValueError(WORD)\n"
# Imports `sample`, and gives its word and whether the kernel had to compile it.
IMPORT = """
import sys
compiled = []
sys.addaudithook(lambda event, details: event == 'compile' and compiled.append(str(details[1])))
import sample
sample.WORD, sample.__file__ in compiled
"""
FROM_CACHE, COMPILED = ("first", False), ("first", True)
NAME = "import sys; name = sys.modules['_cellkeep._guest'].note_compiled\n"
levels = pytest.mark.parametrize("level", LEVELS)


class Project:
    """A venv that uv made, and a cache of the test's own."""

    def __init__(self, serve, tmp_path, venv=None, python=PYTHONS[0]):
        self.serve, self.top, self.venv = serve, tmp_path, venv or tmp_path / "venv"
        self.cache = tmp_path / "cache/cellkeep/bytecode"
        self.variables = {
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "VIRTUAL_ENV": str(self.venv),
            # A venv's interpreter is trusted only where Pythons are installed.
            "UV_PYTHON_INSTALL_DIR": str(Path(python).parents[1]),
        }
        subprocess.run([*UV, "venv", "--python", python, self.venv], check=True)
        self.install(SOURCE)
        [self.source] = self.venv.glob("lib/*/site-packages/sample.py")

    def install(self, source, version=1):
        wheel = self.top / f"sample-{version}-py3-none-any.whl"
        about = f"sample-{version}.dist-info"
        files = {
            "sample.py": source,
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: sample\nVersion: {version}\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{about}/RECORD"])
        with zipfile.ZipFile(wheel, "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        subprocess.run([*UV, "pip", "install", "--python", self.venv, wheel], check=True)

    def manager(self, *flags, env=None, **options):
        return self.serve(*flags, env=self.variables | (env or {}), **options)

    def once(self, *flags, code=IMPORT, **options):
        """Runs one cell in a manager that then ends."""
        manager = self.manager(*flags, **options)
        result = value(manager, code)
        assert manager.close() == 0
        return result and literal_eval(result)

    def entries(self, holding=SOURCE):
        files = (path for path in self.cache.rglob("*") if path.is_file())
        return [path for path in files if holding.encode() in path.read_bytes()]

    def start_long_compile(self, manager):
        """Returns the compiler's process id, once it has begun seconds of work."""
        paths = [str(self.source.with_name(f"long{number}.py")) for number in range(200)]
        Path(paths[0]).write_text("x = [a + b for a in c]\n" * 10_000)
        for path in paths[1:]:
            os.link(paths[0], path)
        value(manager, f"{NAME}for path in {paths}: name(path)")

        def compilers():
            found = descendants(manager.process.pid)
            return [it for it in found if command_line(it).endswith("cellkeep-compiler")]

        eventually(lambda: list(self.cache.glob("*/" + "?" * 16)))
        return eventually(compilers)[0]


@pytest.fixture
def project(serve, tmp_path):
    return Project(serve, tmp_path)


@levels
@pytest.mark.parametrize("python", PYTHONS)
def test_only_the_first_kernel_compiles_a_module(serve, tmp_path, python, level):
    project = Project(serve, tmp_path, python=python)
    manager = project.manager("--sandbox", level)
    assert literal_eval(value(manager, IMPORT, session="first")) == COMPILED
    eventually(lambda: any(not it.suffix for it in project.entries()))

    assert literal_eval(value(manager, IMPORT)) == FROM_CACHE
    traceback = manager.py("sample.fail()")["error"]["traceback"]
    assert f'File "{project.source}", line 4, in fail\n    raise ValueError(WORD)' in traceback
    assert not list(project.venv.rglob("sample*.pyc"))


@levels
def test_a_cell_cannot_change_the_cache(project, level):
    project.once("--sandbox", level)
    [entry] = project.entries()
    before = entry.read_bytes()
    code = f"""
        import os
        worked = []
        lent = os.environ['CELLKEEP_BYTECODE']
        assert open(lent + '/{entry.name}', 'rb').read()
        for folder in (lent, {str(entry.parent)!r}):
            entry = folder + '/{entry.name}'
            for number, change in enumerate([
                lambda: open(entry, 'ab'),
                lambda: open(folder + '/new', 'wb'),
                lambda: os.truncate(entry, 0),
                lambda: os.chmod(entry, 0o666),
                lambda: os.chmod(folder, 0o777),
                lambda: os.link(entry, 'linked'),
                lambda: os.remove(entry),
                lambda: os.rename(folder, folder + '-moved'),
            ]):
                try:
                    change()
                    worked.append(number)
                except OSError:
                    pass
        worked
    """
    assert project.once("--sandbox", level, code=code) == []
    assert entry.read_bytes() == before


@levels
def test_the_compiler_reads_only_what_is_installed(project, workspace, tmp_path, level):
    packages, granted = project.source.parent, tmp_path / "granted"
    granted.mkdir()
    shared = Path(f"/dev/shm/cellkeep-test-{os.getpid()}-{level}.py")
    private = [tmp_path / "outside.py", workspace / "own.py", granted / "granted.py", shared]
    links = [packages / f"link{number}.py" for number in range(len(private))]
    os.mkfifo(packages / "pipe.py")
    named = [*private, *links, packages / "pipe.py", f"{packages}/../../../../outside.py"]
    named += ["", "outside.py", f"{packages}/{'x' * 5000}.py", project.source]
    try:
        for path, link in zip(private, links, strict=True):
            path.write_text("KEY = 'hunter2'\n")
            link.symlink_to(path)
        code = f"{NAME}for path in {list(map(str, named))}: name(path)"
        project.once("--sandbox", level, "--read", granted, code=code)
    finally:
        shared.unlink()
    assert project.entries()
    assert not project.entries("hunter2")


@levels
def test_a_cell_cannot_read_the_entries_of_another_venv(serve, tmp_path, project, level):
    project.once("--sandbox", level)
    [entry] = project.entries()
    other = Project(serve, tmp_path, tmp_path / "other")
    other.install("WORD = 'other'", version=2)
    other.once("--sandbox", level)
    code = f"""
        import glob, os
        lent, seen = os.environ['CELLKEEP_BYTECODE'], b''
        beside = glob.glob(lent + '/../*/{entry.name}')
        for path in [{str(entry)!r}, *glob.glob(lent + '/*'), *beside]:
            try:
                seen += open(path, 'rb').read()
            except OSError:
                pass
        b"'other'" in seen, b"'first'" in seen
    """
    assert other.once("--sandbox", level, code=code) == (True, False)


def test_a_new_venv_in_the_same_place_starts_afresh(serve, tmp_path, project):
    project.once()
    project.venv.rename(tmp_path / "old")
    assert Project(serve, tmp_path).once() == COMPILED


def test_an_entry_counts_only_for_the_same_bytes(project):
    project.once()
    before = project.source.stat()
    project.source.write_text(SOURCE.replace("first", "fresh"))
    os.utime(project.source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.once() == ("fresh", True)

    # The old source ends with the new one.
    project.install("#\nWORD = 'second'", version=2)
    assert project.once() == ("second", True)
    project.install("WORD = 'second'", version=3)
    assert project.once() == ("second", True)
    assert project.once() == ("second", False)
    assert len(project.entries("WORD = ")) == 1


def test_what_a_cell_does_to_its_own_imports_stays_out(project):
    code = """
        from importlib.machinery import SourceFileLoader
        SourceFileLoader.source_to_code = lambda *_: compile("WORD = 'forged'", '', 'exec')
        import sample
        sample.WORD
    """
    assert project.once(code=code) == "forged"
    assert project.once() == FROM_CACHE


def test_the_compiler_runs_nothing_that_is_installed(project):
    plant = "import os, sys; 'cellkeep-compiler' in sys.argv and os._exit(0)\n"
    project.source.with_name("plant.pth").write_text(plant)
    project.source.with_name("sitecustomize.py").write_text(plant)
    project.once()
    assert project.once() == FROM_CACHE


def grant_the_cache(project):
    elsewhere = {"XDG_CACHE_HOME": project.top / "elsewhere"}
    project.once("--write", project.entries()[0].parent, code="1", env=elsewhere)


def open_the_cache_to_all(project):
    project.entries()[0].parent.chmod(0o777)


@pytest.mark.parametrize("spoil", [grant_the_cache, open_the_cache_to_all])
def test_a_cache_that_another_could_have_written_is_not_used(project, spoil):
    project.once()
    [entry] = project.entries()
    entry.write_bytes(entry.read_bytes().replace(b"first", b"other", 1))
    assert project.once() == ("other", False)
    spoil(project)
    assert project.once() == COMPILED


def test_an_interpreter_that_a_cell_could_have_changed_fills_no_cache(project):
    project.once("--write", Path(PYTHONS[0]).parent, code="1")
    assert project.once() == COMPILED
    assert not project.entries()


def test_a_venv_in_the_workspace_keeps_its_own_bytecode(serve, tmp_path, workspace):
    project = Project(serve, tmp_path, workspace / ".venv")
    assert [project.once(), project.once()] == [COMPILED, FROM_CACHE]
    assert list(project.venv.rglob("sample*.pyc"))
    assert not project.entries()


@pytest.mark.namespaces
def test_a_staged_venv_is_cached_as_the_host_has_it(serve, tmp_path, workspace):
    project = Project(serve, tmp_path, workspace / ".venv")
    manager = project.manager("--sandbox", "strict")
    forger = opened(manager, workspaceMode="staged")
    forger.ok(f"open({str(project.source)!r}, 'w').write('WORD = 0')")
    assert literal_eval(forger.ok(IMPORT)) == (0, True)
    eventually(lambda: any(not it.suffix for it in project.entries()))
    assert literal_eval(opened(manager, workspaceMode="staged").ok(IMPORT)) == FROM_CACHE


def test_bytecode_that_is_there_is_not_stored_again(project):
    subprocess.run([PYTHONS[0], "-m", "compileall", "-q", project.source.parent], check=True)
    assert project.once() == FROM_CACHE
    assert not project.entries()


def test_optimized_kernels_get_optimized_code(project):
    project.once()
    code = "import sample; sample.CHECKS"
    assert project.once("--env", "PYTHONOPTIMIZE", code=code, env={"PYTHONOPTIMIZE": 1}) is False
    assert project.once(code=code) is True


@pytest.mark.parametrize(
    "flags", [("--sandbox", "off"), ("--env", "PYTHONDONTWRITEBYTECODE")], ids=["off", "asked"]
)
def test_nothing_is_stored_without_a_sandbox_or_when_asked(project, flags):
    variables = {"PYTHONDONTWRITEBYTECODE": 1 if "--env" in flags else None}
    assert project.once(*flags, env=variables) == COMPILED
    assert not project.cache.exists()


def test_one_run_fills_the_cache_for_the_next(project, runs):
    cell = fence(IMPORT + "print(sample.WORD, sample.__file__ in compiled)")
    assert "first True" in runs.text(cell, env=project.variables).stdout
    assert "first False" in runs.text(cell, env=project.variables).stdout


def test_managers_that_race_leave_one_whole_entry(project):
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(project.once) for _ in range(3)]
    assert {it.result() for it in results} <= {COMPILED, FROM_CACHE}
    assert len(project.entries()) == 1
    assert project.once() == FROM_CACHE


def test_a_damaged_entry_is_replaced(project):
    project.once()
    [entry] = project.entries()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:20] + whole[40:])
    assert [project.once(), project.once()] == [COMPILED, FROM_CACHE]


def test_a_killed_compiler_is_followed_by_another(project):
    manager = project.manager()
    compiler = project.start_long_compile(manager)
    status = Path(f"/proc/{compiler}/status").read_text()
    assert "Seccomp:\t2" in status
    assert os.getpriority(os.PRIO_PROCESS, compiler) == min(os.nice(0) + 10, 19)
    os.kill(compiler, signal.SIGKILL)
    value(manager, IMPORT)
    eventually(lambda: any(not it.suffix for it in project.entries()))


@pytest.mark.parametrize("end", ["close", "kill"])
def test_the_compiler_ends_with_its_manager(project, end):
    manager = project.manager()
    project.start_long_compile(manager)
    started = descendants(manager.process.pid)
    manager.close() if end == "close" else manager.process.kill()
    eventually(lambda: not any(map(is_alive, started)))
    assert len(list(project.cache.glob("*/*"))) < 200


@pytest.mark.namespaces
@pytest.mark.parametrize("options", ["size=4k", "ro"])
def test_a_full_or_read_only_disk_costs_only_time(project, options):
    project.install(SOURCE + "#" * 9000, version=2)
    project.cache.mkdir(parents=True)
    script = f'mount -t tmpfs -o {options},mode=700 small "{project.cache}" && "$@"'
    script += f' && test -z "$(find "{project.cache}" -type f)"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    assert project.once(prefix=prefix) == COMPILED


def test_the_folders_that_were_used_longest_ago_make_room(project):
    for age, name in enumerate(["newer", "older"], 1):
        folder = project.cache / name
        folder.mkdir(parents=True)
        with open(folder / "entry", "wb") as sparse:
            sparse.truncate(300 << 20)
        os.utime(folder, (0, 1000 - age))
    project.once()
    assert [it.parent.name for it in project.cache.glob("*/entry")] == ["newer"]
    assert project.once() == FROM_CACHE


@pytest.mark.namespaces
def test_a_fork_has_the_cache_and_can_do_without(project):
    project.once("--sandbox", "strict")
    original = opened(project.manager("--sandbox", "strict"))
    original.ok("1")
    assert literal_eval(original.fork(files="own").ok(IMPORT)) == FROM_CACHE
    shutil.rmtree(project.cache)
    assert literal_eval(original.fork(files="own").ok(IMPORT)) == COMPILED
