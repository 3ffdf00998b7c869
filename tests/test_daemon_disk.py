"""What a cell, a full disk or a damaged row cannot do to the daemon and its store."""

import contextlib
import errno
import json
import resource
import shutil
from pathlib import Path

import pytest
from support.client import PATIENCE, Refusal, eventually
from support.daemon import finish
from support.processes import descendants, is_alive

FORMAT_1 = Path(__file__).parent.parent / "fixtures/stores/format-1"
DEEP_FOLDERS = """
import os
os.chdir(os.environ['TMPDIR'])
os.mkdir('d')
os.symlink({outside!r}, 'd/link')
for _ in range(17_000):
    os.mkdir('e'); os.rename('d', 'e/d'); os.rename('e', 'd')
os.chmod('d/d', 0)
"""


def settled(client, code, language="js", **params):
    cell = client.call("run", language=language, code=code, timeout=0, **params)
    return client.call("wait", cellId=cell["runId"])


def seqs(cli):
    return [notice["seq"] for notice in cli.json("notices")["notices"]]


def nested(depth):
    return json.loads("[" * depth + "0" + "]" * depth)


def use_format_1(cli):
    cli.state_dir.mkdir()
    shutil.copy(FORMAT_1 / "cellkeep.db", cli.store)


@pytest.fixture
def small_disk(cli, tmp_path):
    """Moves the state folder to a 4 MiB disk, in a mount namespace that the commands then enter."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=4m,mode=700 disk {disk} && echo ready && exec sleep 600"
    holder = cli.start(prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", mount])
    assert holder.stdout.readline() == "ready\n"
    start, enter = cli.start, ["nsenter", f"--target={holder.pid}", "--user", "--mount"]
    enter += ["--preserve-credentials", "env", f"--chdir={cli.workspace}"]
    cli.start = lambda *words, **options: start(
        *words, prefix=enter, env={"CELLKEEP_STATE_DIR": disk}, **options
    )
    cli.use(Path(f"/proc/{holder.pid}/root{disk}"))
    return cli.state_dir


def fill(path):
    with path.open("wb", buffering=0) as file, pytest.raises(OSError) as full:
        for _ in range(2048):
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def test_the_deepest_display_is_served_before_and_after_a_restart(cli):
    cli.serve()
    cell = settled(cli.connect(), "x = 0\nfor _ in range(125): x = [x]\ndisplay(x)", "py")
    assert cell["displays"][0]["data"] == nested(125)
    assert cli.json("notices")["notices"][0]["cell"] == cell
    cli.run("shutdown")
    assert cli.json("notices", "--ack")["notices"][0]["cell"] == cell
    assert cli.json("peek", cell["runId"]) == cell


def test_format_1_migrates_with_its_deep_display_and_without_its_bad_row(cli):
    use_format_1(cli)
    displays = [{"mimeType": "application/json", "data": nested(126)}]
    with cli.database() as database:
        database.execute("UPDATE cells SET record = '{' WHERE seq = 2")
        database.execute(
            "UPDATE cells SET record = json_set(record, '$.cell.displays', json(?)) WHERE seq = 3",
            [json.dumps(displays)],
        )
    first = cli.run("notices", "--json")
    assert "set aside" in first.stderr
    notices = json.loads(first.stdout)["notices"]
    assert [notice["seq"] for notice in notices] == [3, 4, 5, 6]
    assert notices[0]["cell"]["displays"] == displays
    with cli.database() as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    assert cli.json("notices")["notices"] == notices
    (loss,) = (cli.state_dir / "cellkeep.db.lost").read_text().splitlines()
    assert json.loads(loss)["row"][1:] == [2, 0, "{"]
    assert "cellkeep.db.lost" in cli.serve().stderr.readline()


def test_an_altered_notice_is_set_aside_and_its_number_is_not_used_again(cli):
    cli.serve()
    client = cli.connect()
    settled(client, "'first'"), settled(client, "'balance 100'")
    cli.run("shutdown")
    cli.store.write_bytes(cli.store.read_bytes().replace(b"balance 100", b"balance 900"))
    assert seqs(cli) == [1]
    checks = {check["name"]: check for check in cli.json("doctor")["checks"]}
    assert checks["store"]["result"] == "warning"
    cli.serve()
    assert settled(cli.connect(), "1")["noticeSeq"] == 3


def test_a_session_whose_settings_are_damaged_does_not_run_with_the_defaults(cli):
    cli.serve()
    cli.connect().open("agent", memoryMb=300)
    cli.run("shutdown")
    with cli.database() as database:
        database.execute("UPDATE sessions SET settings = replace(settings, '300', '700')")
    assert seqs(cli) == []
    cli.serve()
    client = cli.connect()
    with pytest.raises(Refusal, match="are lost"):
        client.js("1", session="agent")
    client.open("agent", memoryMb=300)
    assert client.js("1", session="agent")["value"] == "1"


def test_deep_temporary_folders_go_with_few_descriptors_and_no_link_is_followed(cli, workspace):
    (workspace / "precious").touch()
    daemon = cli.serve()
    client = cli.connect()
    cell = client.py(DEEP_FOLDERS.format(outside=str(workspace)), session="deep")
    assert cell["state"] == "completed", cell
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (256, 256))
    client.call("session.close", session="deep")
    assert list(cli.state_dir.glob("tmp/*/*/d")) == []
    assert (workspace / "precious").exists()


@pytest.mark.namespaces
def test_a_daemon_starts_on_a_disk_that_its_dead_forerunners_cell_filled(cli, small_disk):
    daemon = cli.serve()
    settled(cli.connect(), "1")
    kernels = descendants(daemon.pid)
    cli.kill_daemon()
    eventually(lambda: not any(map(is_alive, kernels)), "the kernels' end")
    (small_disk / "cellkeep.db.reserve").unlink()
    fill(next(small_disk.glob("tmp/*.ckm")) / "litter")
    cli.serve()
    assert seqs(cli) == [1]


@pytest.mark.namespaces
def test_the_reserve_takes_notices_on_a_full_disk(cli, small_disk):
    daemon = cli.serve()
    client = cli.connect()
    for number in range(3):
        fill(small_disk / f"other{number}")
        settled(client, "console.log('y'.repeat(5000))")
    cli.run("shutdown")
    finish(daemon)
    assert seqs(cli) == [1, 2, 3]


@pytest.mark.parametrize("ending", ["shutdown", "kill"])
@pytest.mark.namespaces
def test_a_notice_beyond_the_reserve_is_reported_and_keeps_its_number(cli, small_disk, ending):
    daemon = cli.serve()
    client = cli.connect()
    settled(client, "1")
    fill(small_disk / "other")
    assert settled(client, "display({ text: 'x'.repeat(3_000_000) })")["noticeSeq"] == 2
    if ending == "shutdown":
        assert "up to number 2" in cli.run("shutdown", exits=1).stderr
        assert "could not be stored" in finish(daemon, exits=1).stderr
    else:
        cli.kill_daemon()
    (small_disk / "other").unlink()
    # The cell was stored as it detached, so it still yields a notice.
    assert seqs(cli) == [1, 3]
    assert "notices 2 to 2" in (small_disk / "cellkeep.db.lost").read_text()


def test_a_killed_daemons_notice_has_the_time_and_output_that_were_stored(cli):
    cli.serve()
    code = "import time\ntime.sleep(0.5)\nprint('halfway')\ntime.sleep(600)"
    cli.connect().py(code, timeout=0)

    def stored():
        with cli.database() as database, contextlib.suppress(TypeError):
            return "halfway" in database.execute("SELECT record FROM progress").fetchone()[0]

    eventually(stored, "the cell's progress")
    cli.kill_daemon()
    (notice,) = cli.json("notices", "--wait", PATIENCE)["notices"]
    assert notice["cell"]["output"] == "halfway\n"
    seconds = f"{notice['cell']['durationMs'] / 1000:.1f} s"
    assert seconds != "0.0 s"
    assert f"failed after at least {seconds}: the daemon died" in notice["content"]
    assert "| halfway" in notice["content"]
    assert f"after its first {seconds} is unknown" in notice["content"]
