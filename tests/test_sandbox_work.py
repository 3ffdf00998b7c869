"""Real work still runs confined."""

import shutil
import subprocess
import sys

import pytest
from hosts.fixtures import LEVELS, OTHER_PYTHONS, SYSTEM_PYTHON, on, value

STANDARD_WORK = {
    "sqlite3": """
import sqlite3
db = sqlite3.connect('data.db'); db.execute('pragma journal_mode=wal')
with db: db.execute('create table t as select 6 * 7 as n')
db.execute('vacuum'); answer = db.execute('select n from t').fetchone()[0]; db.close()
answer
""",
    "multiprocessing": """
import multiprocessing
total = 0
for method in ['fork', 'spawn']:
    with multiprocessing.get_context(method).Pool(2) as pool: total += sum(pool.map(abs, [-1, -20]))
total
""",
    "a multiprocessing manager": """
import multiprocessing
with multiprocessing.get_context('fork').Manager() as manager: answer = manager.list([42])[0]
answer
""",
    "subprocess": """
import subprocess
script = 'f=$(mktemp); python3 -c "print(42)" > $f; awk 1 <(cat $f) | sort > /dev/stdout'
int(subprocess.check_output(['bash', '-ec', script]))
""",
    "git": """
import subprocess
def git(*words):
    return subprocess.check_output(['git', '-c', 'user.name=A', '-c', 'user.email=a@b', *words])
git('init', '-q', 'project'); write('project/a.txt', '42')
git('-C', 'project', 'add', '.'); git('-C', 'project', 'commit', '-qm', 'First')
int(git('-C', 'project', 'show', 'HEAD:a.txt'))
""",
    "modes and times": """
import os, pathlib, shutil
path = pathlib.Path('old'); path.touch(); path.chmod(0o640); os.utime(path, (42, 42))
int(os.stat(shutil.copy2(path, 'copy')).st_mtime)
""",
    "system tables": """
import getpass, mimetypes, os, pwd, shutil, tempfile, zoneinfo
assert mimetypes.guess_type('a.png')[0] == 'image/png' and pwd.getpwuid(os.getuid())
zoneinfo.ZoneInfo('Europe/Paris')
with tempfile.NamedTemporaryFile('w', delete=False) as file: file.write('42')
int(read(shutil.move(file.name, 'moved.txt')))
""",
}
each_level = on(*LEVELS)


def assert_all_work(session):
    for name, code in STANDARD_WORK.items():
        cell = session.py(code)
        assert (name, value(cell), cell["output"]) == (name, "42", "")


def test_the_standard_library_works_on_every_host(box):
    assert_all_work(box.open())


@each_level
@pytest.mark.parametrize(
    "python",
    [SYSTEM_PYTHON, shutil.which("python3"), sys._base_executable, *OTHER_PYTHONS],
    ids=["system", "on PATH", "outside a venv", *OTHER_PYTHONS],
)
def test_the_standard_library_works_from_any_installation(box, python):
    assert_all_work(box.open(python=python))


@each_level
@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_numpy_pandas_and_matplotlib_work(box, python):
    code = """
import matplotlib.pyplot as plt, numpy as np, pandas as pd
frame = pd.DataFrame({'n': np.linalg.solve(np.eye(2), [20.0, 22.0])})
frame.to_csv('frame.csv'); frame.plot(title='Totals'); plt.savefig('plot.png'); plt.close()
int(pd.read_csv('frame.csv').n.sum())
"""
    assert value(box.open(python=python).py(code)) == "42"
    assert (box.workspace / "plot.png").read_bytes().startswith(b"\x89PNG")


@each_level
def test_duckdb_works_in_a_kernel_and_in_its_child(box):
    (box.workspace / "frame.csv").write_text("n\n20\n22\n")
    query = """import duckdb; print(*duckdb.sql("select sum(n) from 'frame.csv'").fetchall()[0])"""
    code = f"{query}; import subprocess, sys; subprocess.run([sys.executable, '-c', {query!r}])"
    assert box.open(python=sys.executable).py(code)["output"] == "42\n42\n"


def test_a_commit_works_in_the_users_repository(box):
    subprocess.run(["git", "init", "-q", box.workspace], check=True)
    (box.workspace / "a.txt").write_text("a")
    script = (
        "git add . && git -c user.name=A -c user.email=a@b commit -qm First && git log --format=%s"
    )
    cell = box.open().py(f"import subprocess; subprocess.run({script!r}, shell=True)")
    assert cell["output"] == "First\n"


def test_strict_has_a_loopback_and_terminals_of_its_own(box):
    session = box.open()
    serving = (
        "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    )
    for code in [f"import socket; {serving}", "import os; os.openpty()"]:
        assert session.py(code)["state"] == {"strict": "completed", "basic": "failed"}[box.level]
