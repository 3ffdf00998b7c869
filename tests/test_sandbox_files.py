"""Files outside the grants, for both kernels. Each refusal has a control that succeeds."""

import os
import subprocess

import pytest
from hosts.fixtures import LEVELS, denied, hand_over, on, value

READ = {"py": "open({!r}).read()", "js": "await read({!r})"}
WRITE = {"py": "with open({!r}, 'w') as f: f.write('new')", "js": "await write({!r}, 'new')"}
both_kernels = pytest.mark.parametrize("language", ["py", "js"])


@pytest.fixture
def secret(box):
    path = box.outside / "secret.txt"
    path.write_text("hunter2")
    return path


def ways_to(box, path):
    (box.workspace / "file-link").symlink_to(path)
    (box.workspace / "folder-link").symlink_to(path.parent)
    return [str(path), f"../outside/{path.name}", "file-link", f"folder-link/{path.name}"]


@both_kernels
def test_a_file_outside_is_read_only_with_a_grant(box, secret, language):
    ways = ways_to(box, secret)
    confined, free, granted = box.open(), box.open_free(), box.open(read=[box.outside])
    for way in ways:
        code = READ[language].format(way)
        assert value(free.run(language, code)) == "'hunter2'"
        assert value(granted.run(language, code)) == "'hunter2'"
        assert "`read`" in denied(confined.run(language, code))


@both_kernels
def test_a_file_outside_is_written_only_with_a_grant(box, language):
    target = box.outside / "made.txt"
    ways = ways_to(box, target)
    refusing = [box.open(), box.open(read=[box.outside])]
    allowing = [box.open_free(), box.open(write=[box.outside])]
    for way in ways:
        code = WRITE[language].format(way)
        for session in refusing:
            denied(session.run(language, code))
            assert not target.exists()
        for session in allowing:
            value(session.run(language, code))
            assert target.read_text() == "new"
            target.unlink()
    assert "`write`" in denied(refusing[1].run(language, WRITE[language].format(str(target))))


@both_kernels
def test_a_grant_of_one_file_does_not_open_its_folder(box, secret, language):
    (box.outside / "shared.txt").write_text("shared")
    session = box.open(read=[box.outside / "shared.txt"])
    assert value(session.run(language, READ[language].format("../outside/shared.txt")))
    denied(session.run(language, READ[language].format(str(secret))))


@pytest.mark.parametrize(
    "change",
    [
        "os.listdir(os.path.dirname(path))",
        "os.truncate(path, 0)",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.link(path, 'mine')",
        "os.rename(path, 'mine')",
        "os.remove(path)",
        "os.mkdir(path + '.d')",
    ],
)
def test_other_ways_to_a_file_outside_are_closed(box, secret, change):
    code = f"import os; path = {str(secret)!r}; {change}"
    denied(box.open().py(code))
    if "listdir" not in change:
        denied(box.open(read=[box.outside]).py(code))
    assert [path.read_text() for path in box.outside.iterdir()] == ["hunter2"]
    value(box.open_free().py(code))


def test_a_child_process_is_confined_too(box, secret):
    code = f"import subprocess; subprocess.run(['cat', {str(secret)!r}]).returncode"
    assert value(box.open_free().py(code)) == "0"
    assert value(box.open().py(code)) == "1"


@pytest.mark.parametrize(
    "making", ["open('a', 'w').close(); os.chmod('a', 0o4755)", "os.open('b', os.O_CREAT, 0o4755)"]
)
def test_no_file_is_made_set_user_id(box, making):
    denied(box.open().py(f"import os; {making}"))
    assert not any(path.stat().st_mode & 0o4000 for path in box.workspace.iterdir())
    value(box.open_free().py(f"import os; {making}"))


def test_an_import_obeys_the_grants(box):
    (box.outside / "module.mjs").write_text("export default 7")
    code = "(await import('../outside/module.mjs')).default"
    assert value(box.open_free().js(code)) == "7"
    assert value(box.open(read=[box.outside]).js(code)) == "7"
    assert box.open().js(code)["state"] == "failed"


@pytest.mark.parametrize("use", ["read('pipe')", "write('pipe', 'x')", "import('./pipe')"])
def test_javascript_does_not_wait_on_a_fifo(box, use):
    os.mkfifo(box.workspace / "pipe")
    cell = box.open().js(f"await {use}")
    assert (cell["state"], cell["cause"]) == ("failed", "error")


def test_javascript_cannot_read_the_managers_process(box):
    code = "(await read('/proc/self/status')).includes('Pid')"
    assert value(box.open_free().js(code)) == "true"
    denied(box.open(read=["/proc"]).js(code))


@both_kernels
def test_a_temporary_folder_is_shared_by_one_sessions_kernels_only(box, language):
    owner = box.open()
    value(owner.js("await write('local://a/note.txt', 'mine')"))
    path = f"{owner.scratch()}/a/note.txt"
    code = READ[language].format(path)
    assert value(owner.run(language, code)) == "'mine'"
    assert value(box.open_free().run(language, code)) == "'mine'"
    denied(box.open().run(language, code))


@both_kernels
def test_a_grant_around_the_state_folder_does_not_open_it(box, language):
    kept = box.host.state / f"kept-{language}.txt"
    kept.write_text("state")
    code = READ[language].format(str(kept))
    assert value(box.open_free().run(language, code)) == "'state'"
    if box.level == "basic":
        assert "cannot hide" in box.refusal(language, read=[box.host.state.parent])
    else:
        denied(box.open(read=[box.host.state.parent]).run(language, code))
    assert "cellkeep's own" in box.refusal(language, read=[kept])


@both_kernels
@pytest.mark.parametrize("control", [".git/config", ".git/hooks/pre-commit"])
def test_gits_hooks_and_config_are_kept_from_cells(box, language, control):
    subprocess.run(["git", "init", "-q", box.workspace], check=True)
    code = WRITE[language].format(control)
    cell = box.open().run(language, code)
    if (box.level, language) == ("basic", "py"):
        value(cell)
    else:
        denied(cell)
        value(box.open().run(language, WRITE[language].format(".git/description")))
        value(box.open_free().run(language, code))


def test_strict_does_not_let_the_repository_be_swapped(box):
    subprocess.run(["git", "init", "-q", "--template=", box.workspace], check=True)
    session = box.open()
    for swap in ["os.makedirs('.git/hooks/x')", "os.rename('.git', 'old')"]:
        state = session.py(f"import os; {swap}")["state"]
        assert state == {"strict": "failed", "basic": "completed"}[box.level]


@both_kernels
def test_a_grant_swapped_for_a_link_opens_nothing(box, secret, language):
    (box.workspace / "data").mkdir()
    session = box.open(read=[box.workspace / "data"], write=[box.workspace / "data"])
    value(session.py("import os; os.rmdir('data'); os.symlink('../outside', 'data')"))
    code = READ[language].format("data/secret.txt")
    denied(session.run(language, code, reset=True))
    assert value(box.open_free().run(language, code)) == "'hunter2'"


@on(*LEVELS)
@pytest.mark.parametrize("setting", ["read", "write"])
def test_a_link_that_a_cell_could_have_made_is_not_granted_to_a_later_session(box, setting):
    link = box.workspace / "data"
    link.symlink_to(box.outside)
    assert f"if you mean {box.outside}" in box.refusal("py", **{setting: [link]})
    value(box.open_free(**{setting: [link]}).py("1"))
    (box.root / "users-own").symlink_to(box.outside)
    value(box.open(**{setting: [box.root / "users-own"]}).py("import os; os.listdir('data')"))


@on(*LEVELS, "basic-container")
def test_a_private_workspace_works_even_if_root_runs_in_another_users(box, secret):
    (box.workspace / "theirs.txt").touch(0o600)
    hand_over(box.root, os.geteuid() == 0)
    session = box.open()
    value(session.py("write('theirs.txt', 'a'); import os; os.system('echo b >> theirs.txt')"))
    assert (box.workspace / "theirs.txt").read_text() == "ab\n"
    denied(session.py(READ["py"].format(str(secret))))


@on(*LEVELS)
@both_kernels
def test_a_grant_of_everything_still_leaves_out_cellkeeps_own(box, secret, language):
    if box.level == "basic":
        assert "cannot hide" in box.refusal(language, read=["/"])
        return
    other = box.open()
    value(other.js("await write('local://note.txt', 'mine')"))
    session = box.open(read=["/"])
    assert value(session.run(language, READ[language].format(str(secret)))) == "'hunter2'"
    value(session.run(language, WRITE[language].format("inside.txt")))
    denied(session.run(language, WRITE[language].format(str(secret))))
    denied(session.run(language, READ[language].format(f"{other.scratch()}/note.txt")))
    denied(session.run(language, READ[language].format(f"/proc/{box.host.pid}/status")))


def test_files_move_between_folders_except_under_the_first_landlock(box):
    (box.workspace / "folder").mkdir()
    (box.workspace / "file").touch()
    cell = box.open().py("import os; os.rename('file', 'folder/file')")
    if box.host.kind.endswith("abi1"):
        assert "cross-device" in denied(cell)
    else:
        value(cell)
