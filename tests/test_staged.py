"""A staged workspace: an overlay under strict, and a private copy under basic."""

import base64
import hashlib
import os
import shutil
import stat
import subprocess
from ast import literal_eval
from pathlib import Path

import pytest
from hosts.fixtures import on, value
from support.copies import refused
from support.staging import NOTHING, fill, tree

BOTH = on("strict", "basic")
EVERY = on("strict", "basic", "strict-unprivileged", "basic-unprivileged")


class Staged:
    """A staged session on a workspace with these files."""

    def __init__(self, box, files=None, **settings):
        fill(box.workspace, files or {})
        self.box, self.session = box, box.open(workspaceMode="staged", **settings)
        self.py("import os, pathlib, shutil; P = pathlib.Path")

    def call(self, method, **params):
        return self.box.host.manager.call(method, **{"session": self.session.name, **params})

    def py(self, code, **params):
        return value(self.call("run", language="py", code=code, timeout=80, **params))

    def changes(self, **params):
        listed = self.call("workspace.changes", **params)["changes"]
        return {change["path"]: change["kind"] for change in listed}

    def sync(self, *paths, **params):
        """Without the empty lists."""
        synced = self.call("workspace.sync", paths=paths or None, **params)
        assert synced.keys() == NOTHING.keys()
        return {name: found for name, found in synced.items() if found}

    def close(self, **params):
        self.box.sessions.remove(self.session)
        return self.call("session.close", **params)


@pytest.fixture(autouse=True)
def leave_nothing(box):
    """Cells lock their files in ways that would keep the host's folder from being removed."""
    yield
    while box.sessions:
        box.sessions.pop().close()
    for left in box.host.manager.call("workspace.recoveries")["recoveries"]:
        box.host.manager.call("workspace.discard", recovery=left["folder"])
    subprocess.run(["chmod", "-R", "u+rwX", box.root], check=True)


def paths(entries):
    return [entry["path"] for entry in entries]


@EVERY
def test_the_real_folder_changes_only_at_a_sync(box):
    before = {"same": "1", "edit": "old\n", "gone": "3", "old/a": "4", "old/in/b": "5", "run": "6"}
    staged = Staged(box, before)
    staged.py(
        "P('edit').write_text('new\\n'); os.remove('gone'); shutil.move('old', 'moved')\n"
        "os.chmod('run', 0o755); os.mkdir('empty', 0o700); os.symlink('../same', 'moved/link')\n"
        "open('same', 'r+').close(); os.chmod('moved/in', 0o555)"
    )
    assert value(staged.session.js("await write('js', await read('edit')); 1")) == "1"
    staged.call("file.write", path="sent", data=base64.b64encode(b"7").decode())
    assert staged.call("run", language="bash", code="cat js sent", timeout=80)["output"] == "new\n7"
    added = ["empty", "js", "moved/a", "moved/in/b", "moved/link", "sent"]
    deleted = ["gone", "old/a", "old/in/b"]
    kinds = {"added": added, "modified": ["edit", "run"], "deleted": deleted}
    expected = {path: kind for kind, some in kinds.items() for path in some}
    assert list(staged.changes().items()) == sorted(expected.items())
    assert tree(box.workspace) == before

    with open(box.workspace / "edit") as reader:
        assert staged.sync() == {"written": sorted([*added, "edit", "run"]), "deleted": deleted}
        assert reader.read() == "old\n", "it was written in place"
    after = {"same": "1", "edit": "new\n", "js": "new\n", "sent": "7", "run": "6"}
    assert tree(box.workspace) == after | {"moved/a": "4", "moved/in/b": "5", "moved/link": "1"}
    modes = [(box.workspace / it).stat().st_mode & 0o777 for it in ("run", "empty", "moved/in")]
    assert modes == [0o755, 0o700, 0o555] and not (box.workspace / "old").exists()
    assert staged.changes() == {} and staged.sync() == {}

    staged.py("os.remove('js'); P('sent').write_text('8')")
    closed = staged.close()
    assert closed == {"notices": [], "sync": NOTHING | {"written": ["sent"], "deleted": ["js"]}}
    left = staged.call("workspace.recoveries")["recoveries"]
    assert staged.session.name not in [it["session"] for it in left]


@EVERY
def test_the_hosts_folders_can_be_renamed(box):
    before = {"a/f": "1", "a/in/g": "2", "b/f": "3", "c/f": "4", "full/f": "5"}
    staged = Staged(box, before)
    staged.py("os.symlink('/', 'a/out'); os.chmod('a/in', 0o555); P('a').rename('one')")
    staged.py("os.remove('one/out'); top = os.open('.', os.O_RDONLY)")
    staged.py("os.replace('b/', 'one/two', src_dir_fd=top, dst_dir_fd=top)")
    assert "not empty" in staged.session.py("os.rename('c', 'full')")["error"]["message"]
    value(staged.session.js("require('fs').renameSync('c', 'three')"))
    assert staged.py("sorted(os.listdir())") == "['full', 'one', 'three']"
    assert tree(box.workspace) == before
    staged.sync()
    after = {"one/f": "1", "one/in/g": "2", "one/two/f": "3", "three/f": "4", "full/f": "5"}
    assert tree(box.workspace) == after
    assert (box.workspace / "one/in").stat().st_mode & 0o777 == 0o555


@EVERY
def test_in_a_conflict_the_host_stands_and_the_cells_version_is_saved(box):
    names = ["both", "early", "other", "we-drop", "they-drop", "agreed", "dir/a", "kind/a"]
    staged = Staged(box, dict.fromkeys(names, "0"))
    fill(box.workspace, {"early": "host"})
    staged.py(
        "for name in 'both early they-drop new kind/a'.split(): write(name, 'cell ' + name)\n"
        "os.remove('we-drop'); shutil.rmtree('dir'); P('agreed').write_text('1')"
    )
    (box.workspace / "they-drop").unlink()
    shutil.rmtree(box.workspace / "kind")
    hosts = dict.fromkeys(["both", "early", "other", "we-drop", "new", "dir/b", "kind"], "host")
    fill(box.workspace, hosts := hosts | {"agreed": "1"})

    synced = staged.sync()
    assert synced.keys() == {"deleted", "conflicts"} and synced["deleted"] == ["dir/a"]
    saved = {it["path"]: it.get("saved") for it in synced["conflicts"]}
    assert saved.pop("we-drop") is None
    assert {path: Path(file).read_text() for path, file in saved.items()} == {
        path: f"cell {path}" for path in ("both", "early", "kind/a", "new", "they-drop")
    }
    assert tree(box.workspace) == hosts and staged.changes() == {}
    seen = "{str(it): it.read_text() for it in P().rglob('*') if it.is_file()}"
    assert literal_eval(staged.py(seen)) == hosts

    staged.py("P('both').write_text('merged')")
    closed = staged.close()
    assert closed["sync"] == NOTHING | {"written": ["both"]}
    assert Path(saved["both"]).is_relative_to(closed["recovery"]) and Path(saved["both"]).exists()


@BOTH
def test_what_could_run_is_held_and_what_leads_out_is_rejected(box):
    (box.workspace / "users-link").symlink_to(box.outside)
    staged = Staged(box, {".git/config": "[core]\n", ".git/hooks/a.sample": "", "file": ""})
    held = [
        ".git/config",
        ".git/hooks/pre-commit",
        ".vscode/tasks.json",
        "sub/.GIT",
        "x/.git/modules/refs/config",
    ]
    free = [".git/refs/heads/config", "config", "node_modules/p/.vscode/tasks.json"]
    links = {"abs": "/etc/passwd", "dots": "here/..", "up": "../outside", "via": "users-link/x"}
    staged.py(
        f"for it in map(P, {held + free}):\n"
        "    it.parent.mkdir(parents=True, exist_ok=True); it.write_text('cell')\n"
        f"for name, target in {links | {'here': '.'}}.items(): os.symlink(target, name)\n"
        "os.mkfifo('fifo'); P('setgid').touch(); os.chmod('setgid', 0o2755)"
    )
    rejected = sorted([*links, "fifo", "setgid"])
    synced = staged.sync()
    assert synced["written"] == sorted([*free, "here"])
    assert (synced["held"], paths(synced["rejected"])) == (held, rejected)
    assert not any(os.path.lexists(box.workspace / it) for it in [*rejected, *held[1:], ".vscode"])
    assert staged.sync(".", ".git")["held"] == held
    assert paths(staged.sync(*rejected)["rejected"]) == rejected
    assert staged.sync(".git/hooks", "sub/.GIT") == {"written": [held[1], held[3]]}
    staged.call("workspace.discard", paths=rejected)

    folder = staged.close()["recovery"]
    assert list(staged.changes(recovery=folder)) == [held[0], held[2], held[4]]
    assert staged.sync(held[0], recovery=folder) == {"written": [held[0]]}
    staged.call("workspace.discard", recovery=folder)
    assert not os.path.exists(folder) and (box.workspace / held[0]).read_text() == "cell"


@BOTH
def test_paths_choose_what_is_synced_or_discarded(box):
    staged = Staged(box, {"a": "1\n2\n", "d/x": "x", "d/y": "y", "was-file": "", "was-dir/z": ""})
    staged.py(
        "write('a', '1\\n3\\n'); shutil.rmtree('d'); os.makedirs('n/m'); P('n/m/1').touch()\n"
        "P('n/2').write_bytes(b'\\0'); os.remove('was-file'); os.mkdir('was-file')\n"
        "P('was-file/in').touch(); shutil.rmtree('was-dir'); P('was-dir').write_text('file')"
    )
    diffs = {
        it["path"]: it["diff"] for it in staged.call("workspace.changes", diff=True)["changes"]
    }
    assert diffs["a"] == "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n 1\n-2\n+3\n"
    assert "not text" in diffs["n/2"] and "+++ /dev/null" in diffs["d/x"]
    before = staged.changes()
    for bad in ("typo", "../outside", str(box.outside), ""):
        for method in ("workspace.sync", "workspace.discard"):
            refused("invalid", "has no", staged.call, method, paths=["a", bad])
    assert staged.call("workspace.sync", paths=[]) == NOTHING and staged.changes() == before

    assert staged.sync("./n/m/", str(box.workspace / "d/x")) == {
        "written": ["n/m/1"],
        "deleted": ["d/x"],
    }
    assert staged.sync("was-file/in", "was-dir")["written"] == [
        "was-dir",
        "was-file",
        "was-file/in",
    ]
    staged.call("workspace.discard", paths=["a", "d/y"])
    assert staged.changes() == {"n/2": "added"}
    staged.call("workspace.discard")
    assert staged.py("P('a').read_text(), os.listdir('d'), os.listdir('n')") == str(
        ("1\n2\n", ["y"], ["m"])
    )
    assert staged.close()["sync"] == NOTHING
    assert tree(box.workspace) == {
        "a": "1\n2\n",
        "d/y": "y",
        "n/m/1": "",
        "was-file/in": "",
        "was-dir": "file",
    }


@BOTH
def test_odd_names_and_open_files_sync(box):
    names = [
        b"\xff\xfe",
        b"line\nbreak",
        b"-rf",
        "é\x1b[2J".encode(),
        b"n" * 255,
        b"d/" * 70 + b"f",
    ]
    staged = Staged(box)
    staged.py(
        f"os.makedirs('d/' * 70)\nfor name in {names}: open(name, 'wb').write(name)\n"
        "log = open('log', 'w', buffering=1); log.write('1\\n')\n"
        "import mmap; P('map').write_text('00'); file = open('map', 'r+')\n"
        "mapped = mmap.mmap(file.fileno(), 2); mapped[0:1] = b'1'"
    )
    assert staged.sync("\\xff\\xfe") == {"written": ["\\xff\\xfe"]}
    assert len(staged.sync()["written"]) == len(names) + 1
    assert all((box.workspace / os.fsdecode(name)).read_bytes() == name for name in names)
    staged.py("log.write('2\\n'); mapped[1:2] = b'2'")
    assert "recovery" not in staged.close()
    assert [(box.workspace / it).read_text() for it in ("log", "map")] == ["1\n2\n", "12"]


@BOTH
def test_a_sync_stays_inside_while_a_cell_swaps_links(box):
    fill(box.outside, {"secret": "mine", "f": "mine"})
    (box.workspace / "out").symlink_to(box.outside)
    staged = Staged(box)
    staged.py(f"""
import contextlib, ctypes, threading
os.remove('out'); os.mkdir('out'); os.mkdir('d'); P('file').write_text('cell')
for name in ('out/f', 'd/f', 'd/secret'): P(name).write_text('cell')
os.symlink({str(box.outside)!r}, 'dir-link'); os.symlink({str(box.outside / "secret")!r}, 'link')
swap, done = ctypes.CDLL(None).renameat2, threading.Event()
def swapping():
    while not done.wait(0.0002):
        assert swap(-100, b'd', -100, b'dir-link', 2) == swap(-100, b'file', -100, b'link', 2) == 0
thread = threading.Thread(target=swapping); thread.start()""")
    for _ in range(25):
        staged.sync()
        assert tree(box.outside) == {"secret": "mine", "f": "mine"}
        for path in box.workspace.rglob("*"):
            assert not path.is_symlink() and (path.is_dir() or path.read_text() == "cell"), path
    assert staged.py("alive = thread.is_alive(); done.set(); thread.join(); alive") == "True"
    assert (box.workspace / "out/f").exists()


@BOTH
def test_forks_share_the_stage_and_only_its_opener_or_its_last_session_syncs(box):
    staged = Staged(box)
    first, last = (f"{staged.session.name}-{it}" for it in "ab")
    for name in (first, last):
        staged.call("session.fork", **{"as": name})
    staged.py("P('forks').touch()", session=first)
    staged.py("P('scratchs').touch()", scratch=True)
    assert staged.call("session.close", session=first) == {"notices": []}
    assert list(staged.changes()) == ["forks", "scratchs"] and tree(box.workspace) == {}
    assert staged.close(sync=False) == {"notices": []}
    staged.py("P('late').touch()", session=last)
    closed = staged.call("session.close", session=last)
    assert "sync" not in closed and tree(box.workspace) == {}
    assert staged.sync(recovery=closed["recovery"]) == {"written": ["forks", "late", "scratchs"]}
    assert not os.path.exists(closed["recovery"])


@on("strict")
def test_a_fork_with_its_own_files_starts_from_the_stage_and_never_syncs(box):
    staged = Staged(box, {"gone": ""})
    assert staged.py("P('a').write_text('1'); os.remove('gone'); os.getcwd()") == repr(
        str(box.workspace)
    )
    staged.call("session.fork", files="own", **{"as": (fork := f"{staged.session.name}-own")})
    assert staged.py("P('b').touch(); sorted(os.listdir())", session=fork) == "['a', 'b']"
    refused("invalid", "no staged workspace", staged.sync, session=fork)
    assert staged.call("session.close", session=fork) == {"notices": []}
    assert staged.changes() == {"a": "added", "gone": "deleted"}


@on("strict")
def test_an_overlay_shows_what_the_host_does_meanwhile(box):
    staged = Staged(box, {"a": "1"})
    look = "P('a').read_text(), P('b').exists()"
    assert staged.py(look) == "('1', False)"
    fill(box.workspace, {"new": "2", "b": ""})
    (box.workspace / "new").rename(box.workspace / "a")
    assert staged.py(look) == "('2', True)"


@on("strict-unprivileged", "basic-unprivileged")
def test_what_cannot_be_read_is_kept_and_never_taken_for_deleted(box):
    staged = Staged(box, {"d/a": "1"})
    staged.py("P('d/b').touch(); os.chmod('d', 0); P('f').touch(0)")
    closed = staged.close()
    assert paths(closed["sync"]["rejected"]) == ["d", "f"] and "recovery" in closed
    assert tree(box.workspace) == {"d/a": "1"}
    assert stat.S_IMODE((box.workspace / "d").stat().st_mode) != 0


@on("basic")
def test_what_cannot_be_staged_is_refused(box):
    direct = box.open()
    call = box.host.manager.call
    refused("invalid", "no staged workspace", call, "workspace.sync", session=direct.name)
    refused("invalid", "no recovery folder", call, "workspace.discard", recovery=str(box.outside))
    assert "holds the workspace" in box.refusal("py", workspaceMode="staged", write=[box.root])
    around = {"workspace": box.host.root, "sandbox": "off"}
    assert "state folder" in box.refusal("py", workspaceMode="staged", **around)
    with open(box.workspace / "large", "w") as file:
        file.truncate(5 << 30)
    large = box.open(workspaceMode="staged")
    refused("limit", "over 4 GiB", large.py, "1")


@pytest.mark.slow
@on("basic")
def test_a_file_of_a_gigabyte_and_many_small_ones(box):
    staged, block = Staged(box), hashlib.shake_128().digest(1 << 20)
    staged.py(
        "import hashlib; block = hashlib.shake_128().digest(1 << 20)\n"
        "with open('large', 'wb') as file: file.writelines([block] * 1024)\n"
        "for it in range(300): P(str(it)).write_text(str(it))"
    )
    assert len(staged.close()["sync"]["written"]) == 301
    with open(box.workspace / "large", "rb") as file:
        assert all(file.read(1 << 20) == block for _ in range(1024)) and not file.read()
    (box.workspace / "large").unlink()
    assert tree(box.workspace) == {str(it): str(it) for it in range(300)}
