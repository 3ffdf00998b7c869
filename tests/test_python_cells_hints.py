"""A denied action raises its ordinary error, with a hint at the setting that would allow it."""

import socket
import subprocess
from pathlib import Path

import pytest
from hosts.fixtures import LEVELS, SYSTEM_PYTHON
from support.client import Refusal
from support.python_kernel import value


@pytest.fixture(params=LEVELS)
def confined(request, manager, tmp_path):
    for name in ("readable", "outside"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("text")
    manager.open(sandbox=request.param, read=[tmp_path / "readable"], memoryMb=300)
    return manager


def hint(manager, code):
    error = manager.py(code)["error"]
    advice = error["message"].partition("Hint: ")[2]
    assert error["traceback"].endswith(f"{advice}\n"), error
    return advice


def test_a_denied_path_names_the_setting(confined, tmp_path):
    assert "`read`" in hint(confined, f"open('{tmp_path}/outside/file')")
    assert "`read`" in hint(confined, "read('../outside/file')")
    assert "`write`" in hint(confined, f"write('{tmp_path}/readable/file', '')")


def test_the_network_names_its_setting_through_a_librarys_own_error(confined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        code = f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({address!r})"
        assert "`network`" in hint(confined, code)


def test_memory_and_variables_name_their_settings(confined):
    assert "300 MB; the `memoryMb`" in hint(confined, "bytearray(10**9)")
    assert "`env`" in hint(confined, "import os; os.environ['NOT_PASSED']")


def test_an_ordinary_error_has_no_hint(confined, tmp_path):
    for code in (
        "open('missing')",
        f"open('{tmp_path}/readable/missing')",
        "import subprocess; subprocess.run(['no-such-program'])",
        "{}['key']",
        "raise PermissionError(13, 'mine')",
        "import os; r, w = os.pipe(); os.set_blocking(r, False); os.read(r, 1)",
    ):
        assert hint(confined, code) == "", code


def test_under_basic_a_write_to_tmp_is_sent_to_the_folders_that_take_it(manager, workspace):
    manager.open(sandbox="basic")
    advice = hint(manager, "open('/tmp/not-for-a-basic-cell', 'w')")
    assert f"workspace, {workspace}," in advice
    scratch = eval(value(manager, "env('TMPDIR')"))
    assert f"$TMPDIR, {scratch}," in advice


def test_a_socket_that_nobody_serves_is_not_blamed_on_the_network(confined):
    code = """if True:
        import socket
        with socket.socket(socket.AF_UNIX) as server: server.bind('gone')
        socket.socket(socket.AF_UNIX).connect('gone')
    """
    assert "network is off" not in hint(confined, code)


def test_too_little_memory_to_start_is_not_blamed_on_the_interpreter(serve):
    manager = serve("--memory-mb", 1, "--env", "PYTHONHASHSEED", env={"PYTHONHASHSEED": 1})
    with pytest.raises(Refusal, match="raise memoryMb") as refusal:
        manager.py("1")
    assert "`python`" not in str(refusal.value)


def git(*arguments, **options):
    return subprocess.check_output(["git", *arguments], text=True, **options).strip()


@pytest.mark.parametrize("level", LEVELS)
def test_a_commit_carries_the_users_own_name_and_address(serve, workspace, tmp_path, level):
    home = tmp_path / "home"
    home.mkdir()
    (home / "work").write_text("[user]\nemail = work@example.com\n")
    (home / ".gitconfig").write_text(
        '[user]\nname = "Zoë \\"Z\\" Test"\nemail = home@example.com\n[github]\ntoken = hunter2\n'
        f'[includeIf "gitdir:{workspace}/"]\npath = work\n'
    )
    git("init", "-q", cwd=workspace)
    manager = serve("--sandbox", level, env={"HOME": home})
    cell = manager.py("!git commit -q --allow-empty -m first; git config --global --list")
    assert "hunter2" not in cell["output"]
    author = git("log", "--format=%an <%ae>", cwd=workspace)
    assert author == 'Zoë "Z" Test <work@example.com>'


@pytest.mark.namespaces
def test_the_cells_own_dead_server_is_not_blamed_on_the_network(manager):
    advice = hint(manager, "import socket; socket.create_connection(('localhost', 8000))")
    assert advice.startswith("nothing listens") and "network is off" not in advice


@pytest.mark.namespaces
@pytest.mark.parametrize("command", ["config a.b c", "remote add a b", "branch -m other"])
def test_a_change_to_gits_config_is_explained(manager, workspace, command):
    git("init", "-q", cwd=workspace)
    assert "keeps .git/config read-only" in manager.py(f"!git {command}")["output"]
    cell = manager.py("!git config --global a.b c && git config a.b")
    assert cell["output"] == "c\n"


@pytest.mark.namespaces
def test_under_strict_tmp_is_the_sessions_own(serve, tmp_path):
    manager = serve("--python", SYSTEM_PYTHON)
    name = f"/tmp/{tmp_path.parent.name}-{tmp_path.name}"
    value(manager, f"write('{name}', 'mine')")
    assert manager.js(f"await read('{name}')")["value"] == "'mine'"
    assert value(manager, f"read('{name}')", reset=True) == "'mine'"
    assert not Path(name).exists()
    other = manager.py(f"read('{name}')", session="other")
    assert "/tmp is this session's own" in other["error"]["message"]
