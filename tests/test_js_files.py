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


def codes(manager, path, attempts):
    """The code of each attempt's error."""
    tries = ", ".join(f"{json.dumps(name)}: code(() => {it})" for name, it in attempts.items())
    cell = manager.js(
        "const fs = require('fs'), code = work => { try { work() } catch (e) { return e.code } }\n"
        f"fs.writeFileSync('own', 'new'); ({{ {tries} }})",
        inputs={"path": str(path)},
        result="json",
    )
    return cell["json"]


@pytest.mark.parametrize("way", ["read path", "link", "git hook"])
def test_nothing_changes_what_cells_may_only_read(manager, workspace, tmp_path, way):
    folder = workspace / ".git/hooks" if way == "git hook" else tmp_path / "readable"
    folder.mkdir(parents=True)
    (folder / "kept").write_text("old")
    (workspace / "link").symlink_to(folder)
    before = (folder / "kept").stat()
    manager.open(read=[] if way == "git hook" else [folder])
    path = "link/kept" if way == "link" else folder / "kept"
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
