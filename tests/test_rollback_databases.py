"""No rollback loses a committed row or damages a database, whatever its old connection does."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import pytest
from hosts.fixtures import LEVELS
from support.python_kernel import crash, note_of_crash, value

ROUNDS = int(os.environ.get("CELLKEEP_DATABASE_CRASHES", "25"))
DEAD = "Close and reopen 'a.db': the old handles are dead."

# Each makes `connect`, whose connections commit each statement unless they are told to begin.
SQLITE = """
    import sqlite3
    def connect(**options):
        db = sqlite3.connect('a.db', isolation_level=None, timeout=0, **options)
        db.execute('pragma journal_mode={}'); db.execute('pragma cache_size=5')
        return db
"""
ENGINES = {
    "journal": SQLITE.format("delete"),
    "wal": SQLITE.format("wal"),
    "duckdb": "import duckdb\nconnect = lambda: duckdb.connect('a.db')",
}
CREATE = (
    "db = connect(); db.execute('create table t(n int, padding text)'); db.close(); db = connect()"
)
READ = "[n for n, in {}.execute('select n from t order by n').fetchall()]".format


def insert(number, connection="db"):
    return f"{connection}.execute('insert into t(n) values ({number})')"


def start(serve, engine, *flags):
    manager = serve(*flags)
    value(manager, ENGINES[engine])
    value(manager, CREATE)
    return manager


def rows_from_outside(workspace, engine):
    if engine == "duckdb":
        with duckdb.connect(workspace / "a.db") as db:
            return [n for n, _ in db.execute("select * from t order by n").fetchall()]
    with closing(sqlite3.connect(workspace / "a.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [n for (n,) in db.execute("select n from t order by n")]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_connection_and_its_transaction_outlive_a_cell_that_only_read(
    serve, workspace, engine, level
):
    manager = start(serve, engine, "--sandbox", level)
    value(manager, insert(1))
    assert note_of_crash(manager, READ("db")) == ""
    value(manager, f"db.execute('begin'); {insert(2)}")
    assert note_of_crash(manager, READ("db")) == ""
    assert value(manager, f"{insert(3)}; db.execute('commit'); {READ('connect()')}") == "[1, 2, 3]"
    manager.call("session.close")
    assert rows_from_outside(workspace, engine) == [1, 2, 3]


@pytest.mark.parametrize("engine", ENGINES)
def test_its_lock_holds_again(serve, workspace, engine):
    manager = start(serve, engine)
    value(manager, f"db.execute('begin'); {insert(1)}")
    crash(manager)
    with pytest.raises((sqlite3.OperationalError, duckdb.IOException), match="lock"):
        if engine == "duckdb":
            duckdb.connect(workspace / "a.db")
        sqlite3.connect(workspace / "a.db", timeout=0).execute("begin immediate")


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("engine", ENGINES)
def test_after_a_commit_only_that_connection_is_dead(serve, workspace, engine, level):
    manager = start(serve, engine, "--sandbox", level)
    code = "import sqlite3; other = sqlite3.connect('b.db'); other.execute('begin exclusive')"
    value(manager, f"{code}; db.execute('begin'); {insert(1)}")
    assert note_of_crash(manager, f"{insert(2)}; db.execute('commit')") == DEAD
    assert "closed" in manager.py(insert(3))["error"]["message"]
    code = f"other.commit(); new = connect(); {insert(4, 'new')}; {READ('new')}"
    assert value(manager, code) == "[1, 2, 4]"
    assert note_of_crash(manager) == ""
    manager.call("session.close")
    assert rows_from_outside(workspace, engine) == [1, 2, 4]


def test_an_idle_connection_without_a_lock_sees_what_was_committed(serve):
    manager = start(serve, "journal")
    assert note_of_crash(manager, insert(1)) == "Still open, with whatever the cell wrote: 'a.db'."
    assert value(manager, f"{insert(2)}; {READ('db')}") == "[1, 2]"


def test_what_another_process_wrote_between_the_cells_costs_nothing(serve, workspace):
    manager = start(serve, "wal")
    value(manager, insert(1))
    value(manager, "pass")
    with closing(sqlite3.connect(workspace / "a.db", isolation_level=None)) as db:
        db.execute("insert into t(n) values (2)")
    assert note_of_crash(manager) == ""
    assert value(manager, READ("db")) == "[1, 2]"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_backup_beside_the_database_costs_nothing(serve, engine):
    manager = start(serve, engine)
    value(manager, f"db.execute('begin'); {insert(1)}")
    assert note_of_crash(manager, "write('a.db.bak', ''); write('a.db-old.csv', '')") == ""


IN_WORKER = "pool.submit(lambda: {}).result()".format


@pytest.mark.parametrize(
    "leftover",
    [
        "cursor = db.execute('select * from t'); cursor.fetchone()",
        "db.text_factory, db.row_factory = bytes, lambda *_: None",
        f"own = {IN_WORKER('connect()')}; half_read = {IN_WORKER('own.execute(ALL)')}",
        "busy = sqlite3.connect(':memory:', check_same_thread=False)\n"
        "pool.submit(busy.execute, 'with recursive n as (select 1 union all select 1 from n) "
        "select count(*) from n')",
    ],
    ids=["cursor", "factories", "another thread's", "another that is busy"],
)
def test_a_new_connection_works_whatever_is_left_of_the_old(serve, leftover):
    manager = start(serve, "wal")
    code = "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(1)"
    value(manager, f"{code}; ALL = 'select * from t'; {insert(1)}; {insert(2)}\n{leftover}")
    assert note_of_crash(manager, insert(3, "connect()")) == DEAD
    assert value(manager, f"new = connect(); {insert(4, 'new')}; {READ('new')}") == "[1, 2, 3, 4]"


def test_a_connection_that_crashes_as_it_is_closed_does_not_cost_every_later_cell(serve):
    manager = start(serve, "wal")
    code = """
        import os
        class Fragile(sqlite3.Connection):
            def close(self): os.abort()
        fragile = connect(factory=Fragile)
    """
    value(manager, code)
    assert note_of_crash(manager, insert(1)) == DEAD
    assert [manager.py("1")["state"] for _ in range(3)] == ["failed", "failed", "completed"]


def test_a_database_in_memory_outlives_a_file_that_was_attached_to_it(manager):
    code = """
        import duckdb
        db, attach = duckdb.connect(), "attach 'a.db' as file"
        db.execute(f'create table kept as select 7; {attach}; create table file.t(n int)')
    """
    value(manager, code)
    assert note_of_crash(manager, "db.execute('insert into file.t values (1)')") == DEAD
    assert value(manager, "db.execute(attach).sql('from kept, file.t').fetchall()") == "[(7, 1)]"


def test_temporary_tables_that_the_cell_changed_on_disk_fail_and_are_named(manager):
    code = """
        import sqlite3
        db = sqlite3.connect(':memory:', isolation_level=None); db.execute('pragma temp_store=file')
        db.execute('create temp table t(n)'); db.execute('pragma temp.cache_size=5')
        db.executemany('insert into t values (zeroblob(?))', [[1000]] * 999)
    """
    value(manager, code)
    undone = (
        "db.execute('delete from t'); db.execute('create temp table u as select zeroblob(99999)')"
    )
    assert "a temporary file" in note_of_crash(manager, undone)
    assert (
        "Error"
        in manager.py("db.execute('select sum(length(n)) from t').fetchall()")["error"]["name"]
    )


# The kernel knows nothing of a connection that `connect` did not make, and so leaves it open.
UNKNOWN = """
    db.close(); db = sqlite3.Connection('a.db', isolation_level=None)
    db.execute('pragma cache_size=5'); db.execute('begin immediate')
    db.execute('select n from t limit 1').fetchall()
"""


def test_a_dead_connection_leaves_the_journal_that_a_recovery_needs(serve, workspace):
    manager = start(serve, "journal")
    fill = "db.executemany('insert into t values (?, zeroblob(4000))', [[n] for n in range(99)])"
    value(manager, f"db.execute('begin'); {fill}; db.execute('commit')")
    value(manager, UNKNOWN)
    # The cache is small, so this changes the file long before any commit.
    assert (
        note_of_crash(manager, "db.execute('update t set n = -1, padding = zeroblob(5000)')")
        == DEAD
    )
    journal = (workspace / "a.db-journal").read_bytes()
    assert "closed" not in manager.py("db.execute('pragma user_version = 1')")["error"]["message"]
    manager.py("db.rollback()")
    value(manager, "db.close()")
    assert (workspace / "a.db-journal").read_bytes() == journal
    assert value(manager, READ("connect()")) == str(list(range(99)))
    assert rows_from_outside(workspace, "journal") == list(range(99))


def test_a_dead_connection_leaves_the_log_that_holds_a_commit(serve, workspace):
    manager = serve()
    value(manager, ENGINES["duckdb"])
    value(manager, f"{CREATE}; db.close()")
    # The kernel finds no connection that nothing of Python's refers to.
    code = """
        import ctypes
        db = connect(); ctypes.pythonapi.Py_IncRef(ctypes.py_object(db)); address = id(db); del db
        hidden = lambda: ctypes.cast(address, ctypes.py_object).value
    """
    value(manager, code)
    assert note_of_crash(manager, insert(1, "hidden()")) == DEAD
    log = (workspace / "a.db.wal").read_bytes()
    assert manager.py(insert(2, "hidden()"))["state"] == "failed"
    value(manager, "hidden().close()")
    assert (workspace / "a.db.wal").read_bytes() == log
    assert value(manager, READ("connect()")) == "[1]"


def test_hdf5_works_again_unless_the_cell_wrote_to_it(manager):
    value(manager, "import h5py; file = h5py.File('a.h5', 'w'); file['a'] = [1]; file.flush()")
    assert note_of_crash(manager, "file['a'][0]") == ""
    value(manager, "file['b'] = [2]; file.flush()")
    assert "reopen 'a.h5'" in note_of_crash(manager, "file['c'] = [3]; file.close()")
    assert manager.py("file['d'] = [4]")["state"] == "failed"
    value(manager, "file = h5py.File('a.h5', 'a'); file['e'] = [5]; file.close()")
    assert value(manager, "list(h5py.File('a.h5'))") == "['a', 'b', 'c', 'e']"


# A row is noted in a file of its own only once its commit has returned.
WORK = """
    import itertools, os, random, threading, time
    def note(numbers):
        with open('committed', 'a') as file: file.write(''.join(f'{n}\\n' for n in numbers))
    def add(db, numbers):
        for n in numbers: db.execute('insert into t values (?, ?)', [n, 'x' * 3000])
    def work_on(db, first, begun):
        for start in itertools.count(first, 8):
            if not begun: db.execute('begin')
            add(db, range(start, start + 8)); db.execute('commit'); begun = False
            note(range(start, start + 8))
            if start % 5 == 0 and not hasattr(db, 'in_transaction'): db.execute('checkpoint')
    def crash_after(seconds):
        import signal; signal.setitimer(signal.ITIMER_REAL, seconds)
    def abuse(db, first, steps):
        for number, step in enumerate(steps, first):
            try:
                if step == 'add': add(db, [number])
                elif step == 'close': db.close()
                else: db.execute(step)
            except Exception: pass
"""
OUTSIDER = """
import sys, {0}
db = {0}.connect('a.db', {1})
db.execute('insert into t(n) values (?)', [int(sys.argv[1])]); db.commit()
"""


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("engine", ENGINES)
def test_crashes_at_random_points_lose_no_committed_row(serve, workspace, engine):
    manager, chance = start(serve, engine), random.Random(13)
    value(manager, WORK)
    (workspace / "committed").touch()
    driver = ("duckdb", "") if engine == "duckdb" else ("sqlite3", "timeout=0")
    outsider = OUTSIDER.format(*driver)
    from_outside, notes = set(), set()
    for base in range(10**6, (ROUNDS + 1) * 10**6, 10**6):
        pending = chance.choice([None, 0, 1, 30])
        if pending is not None:
            begin = "begin" if engine == "duckdb" else "begin immediate"
            value(manager, f"db.execute({begin!r}); add(db, range({base}, {base + pending}))")
        moment = chance.choice([1e-5, 0.002, 0.05]) * (0.1 + chance.random())
        cell = manager.py(f"crash_after({moment}); work_on(db, {base + 99}, {pending is not None})")
        assert (cell["cause"], cell["kernelState"]) == ("crash", "rolledBack"), cell
        notes.add(DEAD in cell["interruptNote"])

        if chance.random() < 0.4:
            command = [sys.executable, "-c", outsider, str(-base)]
            if subprocess.run(command, cwd=workspace, capture_output=True).returncode == 0:
                from_outside.add(-base)
        steps = chance.choices(["add", "commit", "rollback", "begin", "vacuum", "checkpoint"], k=4)
        value(manager, f"abuse(db, {base + 90}, {[*steps, 'close']})")
        committed = set(map(int, (workspace / "committed").read_text().split()))
        rows = rows_from_outside(workspace, engine)
        assert committed | from_outside <= set(rows) and len(rows) == len(set(rows))
        value(manager, "db = connect()")
    assert notes == {True, False} and from_outside
