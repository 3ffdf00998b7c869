"""Staged changes outlast kills and full disks."""

import contextlib
import ctypes
import fcntl
import inspect
import os
import random
import signal
from pathlib import Path

import pytest
from support.client import PATIENCE
from support.staging import fill, tree

SEEDS = int(os.environ.get("CELLKEEP_SYNC_SEEDS", 5))
FOLDERS = ["", "a/", "a/b/", "c/"]
PATHS = [f"{folder}f{number}" for folder in FOLDERS for number in range(5)]
IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x40, 0x80, 0x100, 0x200


def edit(top, steps):
    """Runs on the host and in cells. Returns what is now at each path that it changed."""
    import pathlib
    import shutil

    top, touched = pathlib.Path(top), set()
    for how, name, other, text in steps:
        path, target = top / name, top / other
        if how == "prune" and path.parent != top and path.parent.exists():
            touched |= {it for it in path.parent.rglob("*") if it.is_file()}
            shutil.rmtree(path.parent)
        elif how == "delete" and path.exists():
            touched.add(path)
            path.unlink()
        elif how == "rename" and path.exists() and path != target:
            touched |= {path, target}
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        elif how in ("w", "a", "replace"):
            touched.add(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            written = top / "draft" if how == "replace" else path
            with written.open("a" if how == "a" else "w") as file:
                file.write(text)
            written.rename(path)
    return {str(it.relative_to(top)): it.read_text() if it.exists() else None for it in touched}


def edit_both_sides(rng, manager, workspace):
    """Returns the check of what must hold once all is synced."""

    def steps(count):
        kinds = rng.choices(
            ["w", "a", "replace", "delete", "rename", "prune"], [5, 3, 3, 3, 3, 1], k=count
        )
        return [[how, *rng.sample(PATHS, 2), rng.randbytes(8).hex()] for how in kinds]

    before, cells, hosts = tree(workspace), {}, {}
    for _ in range(3):
        hosts |= edit(workspace, steps(2))
        cells |= manager.py(f"edit('.', {steps(5)})", result="json")["json"]
    hosts |= edit(workspace, steps(2))
    hosts = {path: text for path, text in hosts.items() if text is not None or path in before}

    def check(state_dir):
        expected = before | cells | hosts
        assert tree(workspace) == {path: it for path, it in expected.items() if it is not None}
        shelves = state_dir.glob("staged/*/conflicts/*")
        saved = {entry for shelf in shelves for entry in tree(shelf).items()}
        lost = {(path, text) for path, text in cells.items() if text not in (None, expected[path])}
        assert lost <= saved and {path for path, _ in saved} <= set(PATHS)
        return len(lost)

    return check


def view_of(manager):
    return manager.py("tree(pathlib.Path())", result="json")["json"]


@contextlib.contextmanager
def tripwire(rng, workspace):
    """Yields what makes Linux kill a process in the very call that changes some folder."""
    libc = ctypes.CDLL(None)
    watcher = libc.inotify_init1(os.O_CLOEXEC)
    folders = sorted(it for it in [workspace, *workspace.rglob("*")] if it.is_dir())
    for folder in rng.sample(folders, (len(folders) + 1) // 2):
        step = rng.choice([IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE])
        assert libc.inotify_add_watch(watcher, bytes(folder), step) > 0
    fcntl.fcntl(watcher, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(watcher, fcntl.F_SETFL, os.O_ASYNC)
    try:
        yield lambda pid=None: fcntl.fcntl(watcher, fcntl.F_SETOWN, pid or os.getpid())
    finally:
        os.close(watcher)


@pytest.mark.parametrize("level", ["strict", "basic"])
def test_random_edits_on_both_sides_with_kills_lose_nothing(level, serve, cli, tmp_path, state_dir):
    kills = conflicts = 0
    for seed in range(SEEDS):
        print("seed", seed)
        rng, workspace = random.Random(seed), tmp_path / str(seed)
        fill(workspace, {path: rng.randbytes(8).hex() for path in rng.sample(PATHS, 14)})
        manager = serve("--workspace-mode", "staged", "--sandbox", level, cwd=workspace)
        manager.py(f"import pathlib\n{inspect.getsource(edit)}\n{inspect.getsource(tree)}")
        check = edit_both_sides(rng, manager, workspace)
        manager.call("workspace.sync")
        conflicts += check(state_dir)
        assert view_of(manager) == tree(workspace)
        edit_both_sides(rng, manager, workspace)
        manager.call("workspace.discard")
        assert view_of(manager) == tree(workspace)

        check = edit_both_sides(rng, manager, workspace)
        with tripwire(rng, workspace) as aim:
            aim(manager.process.pid)
            try:
                manager.call(rng.choice(["workspace.sync", "session.close"]))
            except EOFError:
                kills += 1
        manager.process.kill()
        manager.process.wait(PATIENCE)
        for is_killed in (True, False):
            for left in cli.json("recoveries")["recoveries"]:
                with tripwire(rng, workspace) as aim:
                    words = "sync", "--recovery", left["folder"]
                    syncing = cli.start(*words, preexec_fn=aim if is_killed else None)
                    syncing.communicate(timeout=PATIENCE)
                    kills += syncing.returncode == -signal.SIGKILL
        conflicts += check(state_dir)
        for left in cli.json("recoveries")["recoveries"]:
            assert cli.json("changes", "--recovery", left["folder"]) == {"changes": []}
            cli.run("discard", "--recovery", left["folder"])
    print(kills, "kills and", conflicts, "conflicts")
    assert kills >= SEEDS and conflicts >= SEEDS


def test_a_killed_daemon_leaves_the_changes_and_says_where(cli, workspace):
    cli.eval("write('a', '1')", "--workspace-mode", "staged")
    cli.eval("1", "--workspace-mode", "staged", "-s", "nothing-done")
    assert cli.json("recoveries") == {"recoveries": []}
    cli.kill_daemon()
    assert "cellkeep recoveries" in cli.run("sync", exits=1).stderr
    (left,) = cli.json("recoveries")["recoveries"]
    folder = left["folder"]
    assert left["workspace"] == str(workspace) and folder in cli.run("recoveries").stdout
    assert cli.json("close", exits=1)["recovery"] == folder
    assert folder in cli.eval("1", "--workspace-mode", "staged")["lateOutput"]
    assert cli.run("sync", "--recovery", folder).stdout == "written  a\n"
    assert tree(workspace) == {"a": "1"} and cli.json("recoveries") == {"recoveries": []}


def on_a_small_disk(folder):
    script = f'mount -t tmpfs -o size=2m,mode=700 small "{folder}" && cd "$PWD" && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.namespaces
def test_what_the_workspace_has_no_room_for_is_kept(serve, cli, workspace):
    manager = serve("--workspace-mode", "staged", prefix=on_a_small_disk(workspace))
    manager.py("write('large', 'x' * (4 << 20)); write('small', 'x')")
    closed = manager.call("session.close")
    (rejected,) = closed["sync"]["rejected"]
    assert closed["sync"]["written"] == ["small"] and "No space" in rejected["reason"]
    assert os.listdir(f"/proc/{manager.process.pid}/root{workspace}") == ["small"]
    cli.run("sync", "--recovery", closed["recovery"], "large")
    assert (workspace / "large").stat().st_size == 4 << 20


@pytest.mark.namespaces
def test_a_full_state_folder_loses_nothing(serve, workspace, state_dir):
    state_dir.mkdir()
    fill(workspace, {"both": "0"})
    manager = serve("--workspace-mode", "staged", prefix=on_a_small_disk(state_dir))
    cell = manager.py("write('both', 'cell'); write('new', '1'); write('large', 'x' * (4 << 20))")
    assert "No space" in cell["error"]["message"]
    fill(workspace, {"both": "host"})
    synced = manager.call("session.close")["sync"]
    saved = Path(f"/proc/{manager.process.pid}/root{synced['conflicts'][0]['saved']}")
    assert synced["written"] == ["large", "new"] and saved.read_text() == "cell"
    assert (workspace / "both").read_text() == "host"


@pytest.mark.parametrize("level", ["strict", "off"])
@pytest.mark.namespaces
def test_a_workspace_with_another_disk_inside_is_copied(serve, workspace, level):
    (inner := workspace / "inner").mkdir()
    flags = "--workspace-mode", "staged", "--sandbox", level
    manager = serve(*flags, prefix=on_a_small_disk(inner))
    assert "staged" in manager.py("import os; write('inner/a', '1'); os.getcwd()")["value"]
    assert manager.call("session.close")["sync"]["written"] == ["inner/a"]
    assert tree(Path(f"/proc/{manager.process.pid}/root{inner}")) == {"a": "1"}
