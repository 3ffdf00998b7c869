"""What the daemon keeps across its own death, and the stores that it refuses."""

import json
import re
import resource
import shutil
from pathlib import Path

import pytest
from support.client import PATIENCE, Refusal, eventually
from support.daemon import ASLEEP, finish
from support.processes import descendants, is_alive

FORMAT_1 = Path(__file__).parent.parent / "fixtures/stores/format-1"


def ending(cell):
    return cell["state"], cell.get("cause"), cell.get("kernelState")


def settled(client, code, **params):
    cell = client.js(code, timeout=0, **params)
    return client.call("wait", cellId=cell["runId"])


def test_after_a_kill_each_detached_cell_has_its_notice(cli):
    daemon = cli.serve()
    acknowledged, completed = (cli.json("wait", cli.detach(code)) for code in ("1", "2"))
    cli.run("ack", acknowledged["noticeSeq"])
    stopped = cli.json("stop", cli.asleep(), "--reason", "enough")
    running = [cli.asleep(), cli.asleep(language="js")]
    before, kernels = cli.json("notices")["notices"], descendants(daemon.pid)
    assert [notice["cell"] for notice in before] == [completed, stopped]
    cli.kill_daemon()
    eventually(lambda: not any(map(is_alive, kernels)), "the kernels' end")

    cli.serve()
    after = cli.json("notices")["notices"]
    assert after[:2] == before
    assert [(notice["seq"], notice["cellId"]) for notice in after[2:]] == [
        (4, running[0]),
        (5, running[1]),
    ]
    assert {ending(notice["cell"]) for notice in after[2:]} == {("failed", "crash", "lost")}
    assert cli.json("peek", acknowledged["runId"]) == acknowledged
    fresh = cli.eval("3")
    assert fresh["kernelGeneration"] > stopped["kernelGeneration"]
    assert "restarted" in fresh["kernelReplaced"]


def test_a_stop_that_was_seen_stands_though_the_daemon_died_before_it_settled(cli):
    cli.serve("--interrupt-grace", 600, "--hard-limit", 120)
    client = cli.connect()
    stubborn = """
import time
while True:
    try: print('in'); time.sleep(600)
    except BaseException: pass
"""
    cell = client.until_output(client.py(stubborn, timeout=0), "in")
    client.start("stop", cellId=cell["runId"])
    assert ending(client.call("peek", cellId=cell["runId"])) == ("cancelled", "stop", None)
    cli.kill_daemon()
    (notice,) = cli.json("notices")["notices"]
    assert ending(notice["cell"]) == ("cancelled", "stop", "lost")


def test_a_session_has_its_settings_again_after_a_kill(cli, tmp_path):
    cli.serve()
    client = cli.connect()
    (tmp_path / "own").mkdir()
    opened = client.open("agent", workspace=tmp_path / "own", memoryMb=300, hardLimit=99)
    settled(client, "1", session="agent")
    cli.kill_daemon()
    cli.serve()
    client = cli.connect()
    client.js("1", session="agent")
    (session,) = client.call("session.list")["sessions"]
    assert session["settings"] == opened["settings"]


def test_pollers_are_answered_from_the_store_when_the_daemon_dies(cli):
    run_id = cli.asleep()
    follower = cli.start("attach", run_id)
    assert follower.stdout.readline() == "asleep\n"
    waiter, poller = cli.start("wait", run_id), cli.start("notices", "--wait", "--json")
    cli.kill_daemon()
    assert "daemon died" in finish(follower, exits=1).stderr
    assert "daemon died" in finish(waiter, exits=1).stderr
    assert json.loads(finish(poller).stdout)["notices"][0]["cellId"] == run_id
    assert cli.json("status")["pendingNotices"] == 1
    assert run_id in cli.run("notices", "--ack").stdout
    assert cli.json("status")["pendingNotices"] == 0
    assert cli.daemon_pid() is None


def test_foreground_cells_do_not_wait_for_a_locked_store(cli):
    cli.serve()
    client = cli.connect()
    client.js("1", session="warm"), client.py("1", session="warm")
    with cli.locked_store():
        detaching = client.start("run", language="js", code="7", timeout=0, session="warm")
        for session in ("new", "newer"):
            assert client.js("6 * 7", session=session)["value"] == "42"
            assert client.py("6 * 7", session=session)["value"] == "42"
        # Nobody may see what is not stored.
        assert not detaching.done()
        assert client.call("notices", all=True)["notices"] == []
    assert detaching.result(PATIENCE)["state"] == "detached"
    (notice,) = client.call("notices", all=True, wait=PATIENCE)["notices"]
    cli.kill_daemon()
    assert cli.json("notices")["notices"] == [notice]


def test_a_stop_lands_at_once_but_is_shown_only_when_a_long_lock_has_passed(cli, workspace):
    cli.serve()
    client = cli.connect()
    code = "import time\ntry: print('in'); time.sleep(600)\nfinally: write('landed', '')"
    cell = client.until_output(client.py(code, timeout=0), "in")
    with cli.locked_store():
        stop = client.start("stop", cellId=cell["runId"])
        eventually((workspace / "landed").exists, "the interrupt")
        # Longer than SQLite's callers usually wait for a lock, once for each of the two writes.
        assert client.call("notices", wait=11)["notices"] == []
        assert not stop.done()
    assert stop.result(PATIENCE)["noticeSeq"] == 1


def test_what_a_failed_write_held_back_is_stored_once_the_store_works_again(cli):
    # With Python's own SIGXFSZ disposition, a limit on file size acts as a full disk.
    daemon = cli.serve(restore_signals=False)
    client = cli.connect()
    cell = client.until_output(client.js(ASLEEP["js"], timeout=0), "asleep")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    assert client.call("stop", cellId=cell["runId"])["state"] == "cancelled"
    assert "cannot write the store" in daemon.stderr.readline()
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, limits)
    seen = client.call("notices")["notices"]

    def is_stored():
        with cli.database() as database:
            return database.execute("SELECT seq FROM cells").fetchall() == [(1,)]

    eventually(is_stored, "a retry of the write")
    cli.kill_daemon()
    assert cli.json("notices")["notices"] == seen


def newer(cli):
    with cli.database() as database:
        database.execute("PRAGMA user_version = 3")


def foreign(cli):
    cli.store.unlink()
    with cli.database() as database:
        database.execute("CREATE TABLE recipes (name)")


def overwrite(change):
    return lambda cli: cli.store.write_bytes(change(cli.store.read_bytes()))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer, "format 3"),
        (foreign, "not a cellkeep store"),
        (overwrite(lambda _: b"a shopping list\n" * 100), "not a database"),
        (overwrite(lambda data: data[: len(data) // 2]), "malformed"),
        (overwrite(lambda data: data[:4096] + b"\xff" * 4096 + data[8192:]), "damaged|malformed"),
    ],
    ids=["newer", "foreign", "text", "cut-short", "bad-page"],
)
def test_a_newer_or_damaged_store_is_refused_untouched(cli, spoil, cause):
    cli.state_dir.mkdir()
    shutil.copy(FORMAT_1 / "cellkeep.db", cli.store)
    spoil(cli)
    before = cli.store.read_bytes(), cli.store.stat().st_mtime_ns
    for command in (["serve"], ["eval", "1"], ["status"], ["notices"]):
        said = cli.run(*command, exits=1).stderr
        assert str(cli.store) in said
        assert re.search(cause, said), said
    assert (cli.store.read_bytes(), cli.store.stat().st_mtime_ns) == before
    assert not cli.socket.exists()


def test_a_store_of_format_1_opens(cli):
    cli.state_dir.mkdir()
    shutil.copy(FORMAT_1 / "cellkeep.db", cli.store)
    cli.serve()
    client = cli.connect()
    notices = client.call("notices", all=True)["notices"]
    seen = json.loads((FORMAT_1 / "notices.json").read_text())
    for now, then in zip(notices, seen, strict=False):
        assert then["cell"].items() <= now["cell"].items()
        assert (now["seq"], now["content"]) == (then["seq"], then["content"])
    assert [(notice["seq"], notice["cellId"], *ending(notice["cell"])) for notice in notices] == [
        (2, "completed", "completed", None, "kept"),
        (3, "raised", "failed", "error", "kept"),
        (4, "stopped", "cancelled", "stop", "kept"),
        (5, "overran", "cancelled", "hardLimit", "kept"),
        (6, "running", "failed", "crash", "lost"),
    ]
    assert client.call("peek", session="reports", cellId="acknowledged")["value"] == "1"
    fresh = settled(client, "1", session="reports")
    assert (fresh["noticeSeq"], fresh["kernelGeneration"] > 1) == (7, True)
    assert client.call("session.list")["sessions"][0]["settings"]["memoryMb"] == 300


def test_only_the_newest_thousand_acknowledged_cells_are_kept(cli):
    cli.serve()
    client = cli.connect()
    never_acknowledged = settled(client, "0", session="forgetful")
    oldest = settled(client, "console.log('x\\n'.repeat(100_000))")
    seqs, spill = [oldest["noticeSeq"]], Path(oldest["truncated"]["path"])
    for _ in range(20):
        runs = [
            client.start("run", language="js", code="1", timeout=0, session=f"s{n}")
            for n in range(52)
        ]
        waits = [client.start("wait", cellId=run.result(PATIENCE)["runId"]) for run in runs]
        seqs += [wait.result(PATIENCE)["noticeSeq"] for wait in waits]
    client.call("ack", seqs=seqs)
    assert spill.exists()
    cli.kill_daemon()
    cli.serve()
    client = cli.connect()
    kept = {cell["noticeSeq"] for cell in client.call("list", all=True)["cells"]}
    assert kept == {never_acknowledged["noticeSeq"], *sorted(seqs)[-1000:]}
    assert not spill.exists()
    with pytest.raises(Refusal, match="No cell"):
        client.call("peek", cellId=oldest["runId"])
    assert settled(client, "1")["noticeSeq"] == max(seqs) + 1


def test_spills_outlast_the_daemon_within_their_cap(cli):
    cli.serve("--spill-total-mb", 2)
    client = cli.connect()
    cells = [settled(client, f"console.log('{n}\\n'.repeat(400_000))") for n in range(4)]
    cli.kill_daemon()
    spills = list((cli.state_dir / "spill").iterdir())
    assert sum(spill.stat().st_size for spill in spills) <= 2 * 2**20
    assert cli.run("attach", cells[-1]["runId"]).stdout == "3\n" * 400_000 + "\n"
    assert "bytes omitted" in cli.run("attach", cells[0]["runId"]).stdout
    assert len(cli.json("notices")["notices"]) == 4


def test_a_new_daemons_defaults_apply_to_what_a_session_never_asked_for(cli):
    cli.serve("--sandbox", "off", "--timeout", "11")
    cli.connect().open(parallelWidth=7)
    cli.run("shutdown")
    cli.serve("--sandbox", "basic", "--timeout", "22")
    client = cli.connect()
    client.js("1")
    settings = client.call("session.list")["sessions"][0]["settings"]
    assert [settings[name] for name in ("sandbox", "timeout", "parallelWidth")] == ["basic", 22, 7]


def test_large_displays_stay_in_the_store_until_their_notice_is_acknowledged(cli):
    cli.serve()
    client = cli.connect()
    cells = [settled(client, "display({ text: 'x'.repeat(100_000) })") for _ in range(2)]
    client.call("ack", seqs=[cells[0]["noticeSeq"]])
    cli.kill_daemon()
    cli.serve()
    read, unread = (cli.connect().call("peek", cellId=cell["runId"]) for cell in cells)
    assert "dropped" in read["displays"][0]["data"]
    assert unread["displays"] == cells[1]["displays"]
