"""How the client starts, joins, loses and leaves a manager."""

import gc
import os
import signal
import subprocess
import sys
import textwrap

import cellkeep
import pytest
from support.client import PATIENCE, eventually
from support.processes import descendants, descriptor_count, is_alive
from support.python_client import ASLEEP, ROOT, until_asleep


def python(code, **popen):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(code)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen)


def test_a_dead_manager_fails_every_pending_call_and_every_later_one(client, threads):
    session, pid = client.session("a"), client.info().pid
    held = client.session("b").run(ASLEEP, timeout=0)
    pending = [
        threads.submit(session.run, ASLEEP, timeout=600),
        threads.submit(session.wait, held.run_id),
        threads.submit(list, client.notices()),
        threads.submit(list, client.notices(follow=True)),
        threads.submit(list, session.events()),
    ]
    until_asleep(session)
    os.kill(pid, signal.SIGKILL)
    for call in [*pending, threads.submit(session.status), threads.submit(list, session.events())]:
        with pytest.raises(cellkeep.DisconnectedError, match="killed by signal 9"):
            call.result(PATIENCE)


def test_leaving_a_session_does_not_hide_why_its_manager_is_gone(client):
    with pytest.raises(KeyError), client.session("a"):
        client.close()
        raise KeyError


def test_closing_settles_pending_runs_and_leaves_no_process_or_descriptor(client, threads):
    before = descriptor_count(os.getpid())
    with cellkeep.Manager() as manager:
        session, pid = manager.session("a"), manager.info().pid
        running = threads.submit(session.run, ASLEEP)
        until_asleep(session)
        family = [pid, *descendants(pid)]
    assert running.result(PATIENCE).cause == "shutdown"
    assert not is_alive(pid)
    eventually(lambda: not any(map(is_alive, family)))
    eventually(lambda: descriptor_count(os.getpid()) <= before)
    with pytest.raises(cellkeep.DisconnectedError, match="closed"):
        session.run("1")


def test_a_manager_lives_as_long_as_something_refers_to_it(as_installed):
    manager = cellkeep.Manager()
    session, pid = manager.session(), manager.info().pid
    del manager
    gc.collect()
    assert session.run("1", "js").value == "1"
    del session
    eventually(lambda: (gc.collect(), not is_alive(pid))[1])


def test_a_manager_that_cannot_start_says_why(as_installed, monkeypatch):
    with pytest.raises(cellkeep.InvalidError, match="memory-mb"):
        cellkeep.Manager(memory_mb="plenty")
    with pytest.raises(cellkeep.InvalidError, match="colour"):
        cellkeep.Manager(daemon=True, colour="red")
    with pytest.raises(cellkeep.UnavailableError, match="/nowhere"):
        cellkeep.Manager(binary="/nowhere")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(cellkeep.UnavailableError, match="not on PATH"):
        cellkeep.Manager()


def test_ctrl_c_detaches_the_cell_and_the_programs_exit_ends_the_manager(as_installed):
    code = """
        import cellkeep, time
        def began():
            print(manager.info().pid, flush=True)
        manager = cellkeep.Manager()
        session = manager.session(tools=[began])
        try:
            session.run("import time; x = 42; tool.began(); time.sleep(600)", timeout=600)
        except KeyboardInterrupt:
            while not session.status().items:
                time.sleep(0.01)
            session.stop(session.status().items[0].id)
        print(session.run("x").value)
    """
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    program = python(code, start_new_session=True, **default)
    try:
        manager = int(program.stdout.readline())
        os.killpg(program.pid, signal.SIGINT)
        assert program.communicate(timeout=PATIENCE)[0] == "42\n"
    finally:
        program.kill()
    eventually(lambda: not is_alive(manager))


def test_a_forked_child_is_told_to_make_its_own_manager(as_installed):
    code = """
        import cellkeep, os
        with cellkeep.Manager() as manager:
            if os.fork():
                os.wait()
                print(manager.session().run("'parent'", "js").value)
            else:
                try:
                    manager.status()
                except cellkeep.DisconnectedError:
                    with cellkeep.Manager() as own:
                        print(own.session().run("'child'", "js").value)
    """
    assert python(code).communicate(timeout=PATIENCE)[0] == "'child'\n'parent'\n"


def test_the_daemon_keeps_sessions_and_notices_between_clients(as_installed, cli, tmp_path):
    cli.use(tmp_path / ("long" * 30))
    with cellkeep.Manager(daemon=True, state_dir=cli.state_dir) as first:
        session = first.session("a", workspace=".", python=sys.executable)
        session.run("x = 42; write('made', '')")
        held = session.run(ASLEEP, timeout=0)
    assert (cli.workspace / "made").exists()

    with cellkeep.Manager(daemon=True, state_dir=cli.state_dir) as second:
        assert second.info().pid == cli.daemon_pid()
        assert second.session("a").stop(held.cell_id).state_retained
        assert second.session("a").run("x").value == "42"
        cli.kill_daemon()
        with pytest.raises(cellkeep.DisconnectedError, match="daemon"):
            second.status()

    with cellkeep.Manager(daemon=True, state_dir=cli.state_dir) as third:
        assert [notice.cell_id for notice in third.notices()] == [held.cell_id]


def test_a_newer_managers_fields_values_and_messages_are_accepted(as_installed, binary, tmp_path):
    newer = tmp_path / "newer"
    newer.write_text(
        f"""#!/bin/sh
        '{binary}' "$@" | sed -u \\
            -e '1i {{"jsonrpc":"2.0","method":"novelty","params":[]}}' \\
            -e 's/"completed"/"archived"/; s/"cell_start"/"cell_dawn"/' \\
            -e 's/"unknownCell"/"mislaid"/; s/"runId"/"novel":{{"a":1}},"runId"/g'
        """
    )
    newer.chmod(0o755)
    with cellkeep.Manager(binary=newer) as manager:
        session = manager.session()
        events = session.events()
        cell = session.run("1", "js")
        assert (cell.state, cell.settled, cell.value) == ("archived", True, "1")
        assert [next(events).type for _ in "12"] == ["wake_source_state", "cell_dawn"]
        with pytest.raises(cellkeep.Error) as refused:
            session.peek("nothing")
        assert (type(refused.value), refused.value.kind) == (cellkeep.Error, "mislaid")


def test_the_agent_loop_example_is_woken_once(as_installed):
    command = [sys.executable, ROOT / "examples/agent_loop.py"]
    said = subprocess.check_output(command, text=True, timeout=PATIENCE * 2)
    assert "Cell blunder is cancelled." in said and "\n15.5\n" in said
    assert said.endswith("The week's mean was 13.5 degrees.\n")
