"""What a manager and a cluster must both do."""

from pathlib import Path

import cellkeep
import pytest

from support.python_client import ASLEEP


def use_every_part(manager):
    session = manager.session("a")
    session.upload(data := bytes(range(256)) * 10_000, "local://moved")
    assert session.download("local://moved") == data
    session.run("import subprocess; x = 42; child = subprocess.Popen(['sleep', '120'])")
    (info,) = manager.usage()
    assert (info.session, info.usage.processes, info.kernels[0].language) == ("a", 2, "py")
    assert session.sweep() == 1
    assert session.wait(session.run("x", timeout=0).run_id, ack=True).value == "42"
    assert session.stop(session.run(ASLEEP, timeout=0).run_id, ack=True).notice_seq == 2
    assert manager.status().pending_notices == 0

    last = Path.cwd() / "last"
    session.run(f"import time; time.sleep(0.3); open({str(last)!r}, 'w').close()", timeout=0)
    manager.drain()
    assert last.exists()
    with pytest.raises(cellkeep.DisconnectedError):
        session.run("1")


def use_staging(manager, folder):
    session = manager.session(None, workspace=str(folder), workspace_mode="staged")
    session.run("for name in ('a', 'b', 'c', '.envrc'): write(name, name)")
    session.discard(Path("c"))
    assert session.changes(diff=True)[1].diff.startswith("--- /dev/null\n+++ b/a\n")
    assert session.sync(["a"]) == cellkeep.Synced(written=("a",))
    with pytest.warns(UserWarning, match="not applied"):
        session.close()
    assert session.synced == cellkeep.Synced(written=("b",), held=(".envrc",))
    assert [it.folder for it in manager.recoveries()] == [session.recovery]
    assert session.sync(".envrc", recovery=session.recovery).written == (".envrc",)
    assert sorted(it.name for it in folder.iterdir()) == [".envrc", "a", "b"]
    assert manager.recoveries() == []


def use_copies(manager):
    def whose():
        return cellkeep.current_call().session

    with manager.session("base", tools=[whose], undo_depth=1) as base:
        base.run("x = 1")
        with base.fork("episode") as episode, base.fork() as snapshot:
            assert episode.run("x += 1; x, tool.whose()").value == "(2, 'episode')"
            with pytest.raises(cellkeep.SessionConflictError):
                base.fork("episode")
            cell = base.run("x += len(more); x", inputs={"more": {5}}, scratch=True)
            assert (cell.value, cell.scratch, episode.note) == ("2", True, None)
            cell = base.run("x = 9")
            assert base.undo() == cellkeep.Undone(cell_id=cell.cell_id)
            base.restore(episode)
            episode.restore(snapshot.name)
            assert (base.get("x"), episode.get("x")) == (2, 1)
            if hasattr(manager, "nodes"):
                assert len(set(manager.nodes().values())) == 1
        with pytest.raises(cellkeep.UnknownSessionError):
            episode.run("x")
