"""Scratch cells, forks, restore and undo."""

import pytest
from support.client import PATIENCE, eventually
from support.copies import LANGUAGES, Handle, opened, refused
from support.processes import descendants, descriptor_count

each_language = pytest.mark.parametrize("language", LANGUAGES)
each_level = pytest.mark.parametrize("level", ["strict", "off", "basic"])


@each_level
@each_language
def test_a_fork_starts_alike_and_goes_its_own_way(manager, language, level):
    base = opened(manager, language, sandbox=level)
    base.set(1)
    first, snapshot = base.fork(), base.fork()
    assert first.get() == 1 and first.note is None
    first.set(2)
    base.set(3)
    second = first.fork()
    first.close()
    assert (base.get(), second.get()) == (3, 2)
    base.restore(snapshot)
    assert base.get() == 1
    base.set(4)
    base.close()
    second.restore(snapshot)
    assert (second.get(), snapshot.get()) == (1, 1)


@each_language
def test_scratch_cells_run_beside_a_detached_one_on_the_variables_from_before(manager, language):
    base = opened(manager, language)
    base.set(1)
    held = base.hang(base.words["set"].format(2))
    refused("busy", "scratch", base.get)
    others = [base.hang(scratch=True) for _ in range(3)]
    base.set(9, scratch=True)
    assert base.get(scratch=True) == 1 and base.fork().get() == 1
    for cell in map(base.stop, others):
        assert (cell["state"], cell["kernelState"], cell["scratch"]) == ("cancelled", "kept", True)
    assert len(base.call("notices")["notices"]) == 3
    assert base.call("peek", cellId=held["runId"])["state"] == "detached"
    assert base.stop(held)["stateRetained"]


@each_language
def test_undo_takes_back_as_many_cells_as_the_setting_says(manager, language):
    base = opened(manager, language, undoDepth=2)
    base.set(1)
    base.set(2, cellId="two")
    base.set(9, scratch=True)
    base.set(3, cellId="three")
    assert base.undo() == {"cellId": "three"} and base.get(scratch=True) == 2
    assert base.undo() == {"cellId": "two"} and base.get(scratch=True) == 1
    refused("unavailable", "undoDepth", base.undo)
    held = base.hang()
    refused("busy", "is live", base.undo)
    refused("busy", "is live", base.restore, base.fork())
    base.stop(held)
    assert base.undo() == {"cellId": held["cellId"]} and base.get() == 1


def test_undo_leaves_files_and_says_why_it_cannot_be_done(manager, workspace):
    refused("unavailable", "`undoDepth` is 0", opened(manager).undo)
    base = opened(manager, undoDepth=1)
    base.ok("x = 1; open('note', 'w').close()")
    base.undo()
    assert base.get() is None and (workspace / "note").exists()
    base.set(2, reset=True)
    refused("unavailable", "reset", base.undo)
    assert base.get() == 2


LIVING = """
import itertools, queue, sqlite3, tempfile, threading
numbers = (n * n for n in itertools.count())
next(numbers)
reader = open('lines'); reader.readline()
spool = tempfile.TemporaryFile(); spool.write(b'a')
table = sqlite3.connect(':memory:'); table.execute('create table t (n)')
asks, answers = queue.Queue(), queue.Queue()
answer = lambda: [answers.put(n + 1) for n in iter(asks.get, None)]
threading.Thread(target=answer, daemon=True).start()
def use():
    asks.put(6); spool.write(b'b'); spool.seek(0); table.execute('insert into t values (1)')
    rows = len(table.execute('select * from t').fetchall())
    return next(numbers), reader.readline(), answers.get(timeout=60), spool.read(), rows
"""


@each_level
def test_generators_files_databases_and_threads_carry_over(manager, workspace, level):
    (workspace / "lines").write_text("one\ntwo\nthree\n")
    base = opened(manager, sandbox=level, undoDepth=1)
    base.ok(LIVING)
    first_use = "(1, 'two\\n', 7, b'ab', 1)"
    fork = base.fork()
    assert base.ok("use()", scratch=True) == first_use
    assert fork.fork().ok("use()") == fork.ok("use()") == base.ok("use()") == first_use
    base.undo()
    assert base.ok("use()") == first_use


def test_javascript_keeps_generators_closures_and_timers_apart(manager):
    base = opened(manager, "js")
    base.ok("const numbers = (function* () { for (let n = 0; ; ) yield n++ })(); numbers.next()")
    fork = base.fork()
    step = "await new Promise(wake => setTimeout(wake, 1)); numbers.next().value"
    assert [it.ok(step) for it in (fork, fork, base)] == ["1", "2", "1"]
    assert fork.ok("numbers.next().value as number", language="ts", scratch=True) == "3"


def test_a_shell_keeps_its_folder_and_functions(manager, workspace):
    (workspace / "inner").mkdir()
    base = opened(manager, "bash")
    base.ok('cd inner; greet() { echo "$1 in ${PWD##*/}"; }')
    assert base.fork().ok("greet fork") == "fork in inner"
    assert base.ok("cd ..; greet scratch", scratch=True) == "scratch in workspace"
    assert base.ok("greet base") == "base in inner"


def test_a_fork_has_the_settings_and_tools_and_names_what_it_lacks(manager):
    manager.tools["twice"] = lambda arguments: arguments["n"] * 2
    base = opened(manager, tools=[{"name": "twice"}], setEnv={"WHO": "me"})
    base.ok("import os, subprocess; child = subprocess.Popen(['sleep', '600'])")
    fork = base.fork()
    assert "sleep" in fork.note
    assert fork.ok("tool.twice(n=4), os.environ['WHO']") == "(8, 'me')"
    assert fork.ok("echo $WHO", language="bash") == "me"
    assert base.ok("tool.twice(n=5), child.poll()", scratch=True).startswith("(10, ")
    assert base.ok("child.poll() is None") == "True"
    assert [it["name"] for it in base.fork().call("variables", language="py")["variables"]] == [
        it["name"] for it in base.call("variables", language="py")["variables"]
    ]


@each_level
@pytest.mark.parametrize("language", ["py", "bash"])
def test_a_crash_in_a_copy_or_its_original_harms_no_other(manager, language, level):
    base = opened(manager, language, sandbox=level)
    base.set(1)
    fork, crash = base.fork(), base.words["crash"]
    fork.set(2)
    cell = base.run(crash, scratch=True)
    assert (cell["cause"], cell["kernelState"]) == ("crash", "kept")
    assert [it.run(crash)["kernelState"] for it in (fork, base)] == ["rolledBack"] * 2
    base.set(3, reset=True)
    assert (base.get(), fork.get()) == (3, 2)


def test_a_stop_that_needs_a_kill_lands_in_a_fork_alone(manager):
    base = opened(manager)
    base.set(1)
    fork, held = base.fork(), base.hang()
    cell = fork.run("x = 2; print('spinning', flush=True); sum(range(10**12))", timeout=0)
    manager.until_output(cell, "spinning")
    assert fork.stop(cell)["stateRetained"] and fork.get() in (1, 2)
    assert base.call("peek", cellId=held["runId"])["state"] == "detached"


def test_what_cannot_be_copied_is_refused_with_the_reason(manager):
    base = opened(manager, rollback=False)
    base.set(1)
    assert base.fork().get() == 1
    refused("sessionConflict", "is open", base.call, "session.fork", **{"as": base.name})
    refused("invalid", "no relative", base.restore, opened(manager))
    refused("unknownSession", "copy", base.restore, Handle(manager))
    refused("invalid", "scratch", base.run, "1", files="own")
    refused("invalid", "reset", base.run, "1", scratch=True, reset=True)
    base.hang()
    refused("unavailable", "rollback is off", base.fork)
    refused("unavailable", "rollback is off", base.run, "1", scratch=True)


@pytest.mark.parametrize("level", ["strict", "basic"])
def test_forks_of_forks_go_twelve_deep(manager, level):
    session = opened(manager, sandbox=level)
    session.set(0)
    for _ in range(12):
        session, original = session.fork(), session
        session.ok("x += 1")
        original.close()
    assert session.get(scratch=True) == 12
    refused("limit", "12 copies deep", session.fork)


def test_a_copy_holds_every_cell_before_it_and_none_after(manager):
    base = opened(manager)
    base.set(0)
    for number in range(1, 30):
        run = {"session": base.name, "language": "py"}
        copied = manager.start("run", code="x", scratch=True, **run)
        base.set(number)
        assert copied.result(PATIENCE)["value"] == str(number - 1)


@each_level
def test_the_last_to_close_leaves_nothing(manager, state_dir, level):
    def traces():
        pid = manager.process.pid
        files = [path for path in state_dir.rglob("*") if "changes" in path.name]
        return len(descendants(pid)), descriptor_count(pid), files

    def live_and_close():
        base = opened(manager, sandbox=level, undoDepth=1)
        files = "own" if level == "strict" else "shared"
        base.ok("import subprocess; open('f', 'w').close()")
        family = [base, base.fork(files=files), base.fork()]
        family.append(family[1].fork(files=files))
        for session in family[:2]:
            session.ok("subprocess.Popen(['sleep', '600'], start_new_session=True)")
        base.hang(scratch=True, files=files)
        for session in family:
            session.close()

    # The first two kernels start what all later ones share.
    live_and_close()
    live_and_close()
    before = traces()
    live_and_close()
    assert before[2] == []
    eventually(lambda: all(now <= then for now, then in zip(traces(), before, strict=True)))
