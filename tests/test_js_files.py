"""node:fs keeps to the session's grants. test_js_against_node.py has what it does within them."""

import json
import os

import pytest
from support.js import error, value

CHANGES = {
    "write": "fs.writeFileSync(path, 'new')",
    "append": "fs.appendFileSync(path, 'new')",
    "open": "fs.openSync(path, 'r+')",
    "truncate": "fs.truncateSync(path)",
    "chmod": "fs.chmodSync(path, 0o777)",
    "utimes": "fs.utimesSync(path, 1, 1)",
    "unlink": "fs.unlinkSync(path)",
    "access": "fs.accessSync(path, fs.constants.W_OK)",
    "copy": "fs.copyFileSync('own', path)",
    "move away": "fs.renameSync(path, 'moved')",
    "move over": "fs.renameSync('own', path)",
    "mkdir": "fs.mkdirSync(`${path}.d`)",
    "symlink": "fs.symlinkSync('own', `${path}.link`)",
}


def codes(manager, path, attempts, **params):
    """The code of each attempt's error."""
    tries = ", ".join(f"{json.dumps(name)}: code(() => {it})" for name, it in attempts.items())
    cell = manager.js(
        "const fs = require('fs'), code = work => { try { work() } catch (e) { return e.code } }\n"
        f"fs.writeFileSync('own', 'new'); ({{ {tries} }})",
        inputs={"path": str(path)},
        result="json",
        **params,
    )
    return cell["json"]


@pytest.mark.parametrize("way", ["read path", "link", "dots", "git hook"])
def test_nothing_changes_what_cells_may_only_read(manager, workspace, tmp_path, way):
    folder = workspace / ".git/hooks" if way == "git hook" else tmp_path / "readable"
    folder.mkdir(parents=True)
    (folder / "kept").write_text("old")
    (workspace / "link").symlink_to(folder)
    before = (folder / "kept").stat()
    manager.open(read=[] if way == "git hook" else [folder])
    path = {"link": "link/kept", "dots": "../readable/kept"}.get(way, folder / "kept")
    assert codes(manager, path, CHANGES) == dict.fromkeys(CHANGES, "EACCES")
    assert value(manager, "fs.readFileSync(path, 'utf8')") == "'old'"
    after = (folder / "kept").stat()
    assert os.listdir(folder) == ["kept"]
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_a_link_that_a_cell_makes_opens_nothing(manager, tmp_path):
    (tmp_path / "secret").write_text("old")
    value(manager, f"require('fs').symlinkSync('{tmp_path}/secret', 'link')")
    reads = {name: f"fs.{name}(path)" for name in ["readFileSync", "statSync", "realpathSync"]}
    attempts = reads | {name: CHANGES[name] for name in ["write", "truncate", "chmod", "copy"]}
    assert codes(manager, "link", attempts) == dict.fromkeys(attempts, "EACCES")
    assert "`read` setting" in error(manager, "fs.readFileSync('link')")["message"]
    assert (tmp_path / "secret").read_text() == "old"


def test_no_folder_that_a_rule_names_can_be_moved(manager, workspace):
    for name in [".git/hooks", "above/granted", "plain"]:
        (workspace / name).mkdir(parents=True)
    manager.open(write=[workspace / "above/granted"])
    moves = {name: f"fs.renameSync('{name}', 'moved')" for name in [".git", ".git/hooks", "above"]}
    moves["in"] = "fs.renameSync('plain', '.git/hooks')"
    assert codes(manager, "", moves) == dict.fromkeys(moves, "EACCES")


def test_no_file_gets_the_managers_identity(manager, workspace):
    code = "const fs = require('fs'); fs.writeFileSync('a', '', { mode: 0o6700 })"
    value(manager, f"{code}; fs.writeFileSync('b', ''); fs.chmodSync('b', 0o6700)")
    assert [(workspace / name).stat().st_mode & 0o7777 for name in "ab"] == [0o700, 0o700]


def test_the_temporary_folder_keeps_its_limit(manager):
    manager.open(tempMb=1)
    attempts = {
        "whole": "fs.writeFileSync(path, Buffer.alloc(2 << 20))",
        "pieces": "{ for (let i = 0; i < 40; i++) fs.appendFileSync(path, Buffer.alloc(1 << 16)) }",
        "hole": "fs.truncateSync(path, 2 << 20)",
        "far": "fs.writeSync(fs.openSync(path, 'w'), 'a', 2 << 20)",
        "moved in": "fs.renameSync('own', path)",
    }
    wanted = dict.fromkeys(attempts, "EDQUOT") | {"moved in": "EXDEV"}
    assert codes(manager, "local://big", attempts) == wanted


@pytest.mark.parametrize(
    "fill", ["fs.writeSync(fs.openSync(name, 'r+'), text)", "await write(name, text)"]
)
def test_filling_a_hole_counts_against_the_limit(manager, fill):
    manager.open(tempMb=1)
    code = f"""
        const fs = require('fs'), text = 'a'.repeat(1 << 19), names = [...'abcd'].map(it => `local://${{it}}`)
        for (const name of names) fs.writeFileSync(name, ''), fs.truncateSync(name, text.length)
        for (const name of names) {fill}
    """
    assert "`tempMb`" in error(manager, code)["message"]


def test_a_fork_with_files_of_its_own_changes_only_those(manager, workspace, tmp_path):
    (tmp_path / "readable").mkdir()
    (tmp_path / "readable/kept").write_text("old")
    for name in CHANGES:
        (workspace / name).write_text("old")
    # The fork puts a file in the place of this link, so the host's links must not be followed.
    (workspace / "link").symlink_to("write")
    before = {path.name: path.lstat() for path in workspace.iterdir()}
    manager.open(tempMb=1, read=[tmp_path / "readable"])
    manager.call("session.fork", **{"as": "fork"}, files="own")

    attempts = {name: f"(path => {it})('{name}')" for name, it in CHANGES.items()}
    attempts["relink"] = "{ fs.unlinkSync('link'); fs.writeFileSync('link', 'mine') }"
    attempts["link out"] = "{ fs.symlinkSync(path, 'out'); fs.chmodSync('out', 0o777) }"
    attempts["too much"] = "fs.writeFileSync('big', Buffer.alloc(2 << 20))"
    refused = codes(manager, tmp_path / "readable/kept", attempts, session="fork")
    assert refused == {"link out": "EACCES", "too much": "EDQUOT"}
    seen = "['write', 'append', 'moved', 'link'].map(name => fs.readFileSync(name, 'utf8'))"
    assert value(manager, seen, session="fork") == "[ 'new', 'oldnew', 'old', 'mine' ]"
    assert {path.name: path.lstat().st_ctime_ns for path in workspace.iterdir()} == {
        name: found.st_ctime_ns for name, found in before.items()
    }


def test_the_temporary_folder_is_the_sessions(manager):
    code = """
        const fs = require('fs'), folder = fs.mkdtempSync(require('os').tmpdir() + '/t-')
        fs.writeFileSync(`${folder}/a`, 'one')
        fs.mkdirSync('local://x/y', { recursive: true })
        fs.renameSync(`${folder}/a`, 'local://x/y/a')
        await read('local://x/y/a')
    """
    assert value(manager, code) == "'one'"


def test_a_fifo_blocks_no_call(manager, workspace):
    os.mkfifo(workspace / "pipe")
    attempts = {"read": "fs.readFileSync(path)", "write": CHANGES["write"]}
    assert codes(manager, "pipe", attempts) == dict.fromkeys(attempts, "EINVAL")


def test_exit_gives_the_cell_its_code(manager):
    cells = [manager.js(code) for code in ["process.exit(3)", "process.exit()", "1"]]
    assert [cell.get("exitCode") for cell in cells] == [3, 0, None]


def test_a_buffer_as_data_is_bytes_like_any_others(manager):
    cell = manager.js("[Buffer.from('hi'), new TextEncoder().encode('hi')]", result="json")
    assert cell["json"] == ["aGk=", "aGk="]
