"""What a cell left behind does not run outside the sandbox, in a later session or a later run."""

import json
import marshal
import os
import shutil
import subprocess

import pytest
from hosts.fixtures import SYSTEM_PYTHON, value
from hosts.restrict import NOBODY
from support.client import Refusal

FROM_ZYGOTE = "b'cellkeep-zygote' in open('/proc/self/cmdline', 'rb').read()"


@pytest.fixture
def mark(tmp_path):
    """Outside every grant, so only unconfined code can make it."""
    return tmp_path / "mark"


@pytest.fixture
def old(tmp_path):
    """The workspace of an earlier run."""
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture
def record(state_dir):
    return state_dir / "once-writable/paths"


def make_venv(folder, python=SYSTEM_PYTHON):
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def plant_script(serve, script, mark, workspace):
    text = f'#!/bin/sh\ntouch {mark} 2>/dev/null\nexec {SYSTEM_PYTHON} "$@"\n'
    code = f"""if True:
        from pathlib import Path
        script = Path({str(script)!r})
        script.parent.mkdir(parents=True, exist_ok=True)
        script.unlink(missing_ok=True)
        script.write_text({text!r}), script.chmod(0o755)
    """
    earlier = serve(cwd=workspace)
    value(earlier.py(code))
    earlier.close()


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("has_config", [True, False])
def test_a_script_in_an_old_venv_runs_only_confined(
    serve, old, mark, record, is_recorded, has_config
):
    venv = make_venv(old / ".venv")
    plant_script(serve, venv / "bin/python", mark, old)
    if not is_recorded:
        record.unlink()
    if not has_config:
        (venv / "pyvenv.cfg").unlink()
    active = {"VIRTUAL_ENV": venv}

    assert value(serve("--read", venv, env=active).py("1")) == "1"
    assert not mark.exists()
    value(serve("--sandbox", "off", env=active).py("1"))
    assert mark.exists()


def test_a_shim_in_an_old_workspace_is_refused_until_its_record_is_removed(
    serve, old, mark, record, workspace
):
    shim = old / "shims/python3"
    plant_script(serve, shim, mark, old)
    with pytest.raises(Refusal, match=r"not run as a shim.*once-writable/paths"):
        serve("--python", shim).py("1")
    assert not mark.exists()
    assert list(map(json.loads, record.read_text().splitlines())) == [str(old), str(workspace)]

    record.write_text("")
    value(serve("--python", shim).py("1"))
    assert mark.exists()


def test_an_honest_venv_in_an_old_workspace_still_starts_from_the_zygote(serve, old):
    venv = make_venv(old / ".venv")
    for folder in (old, old, old.parent / "workspace"):
        manager = serve(cwd=folder, env={"VIRTUAL_ENV": venv})
        assert value(manager.py(f"import sys; sys.prefix, {FROM_ZYGOTE}")) == repr(
            (str(venv), True)
        )


def test_a_link_left_in_an_old_workspace_is_refused_as_a_grant(serve, old, tmp_path):
    (tmp_path / "private").mkdir()
    value(serve(cwd=old).py("import os; os.symlink('../private', 'data')"))
    with pytest.raises(Refusal, match="which a cell could have made"):
        serve().open(read=[old / "data"])


def test_a_server_in_an_old_workspace_is_not_started(serve, agent, servers, old, mark):
    plant_script(serve, old / "server", mark, old)
    servers.add(approval="allow", command=old / "server")
    assert "or once could" in agent().js("await tool.up.echo()").text
    assert not mark.exists()


def test_a_damaged_record_is_named_and_left_as_it_is(serve, record):
    value(serve().py("1"))
    record.write_text('"/cut')
    with pytest.raises(Refusal, match=f"{record}, is unreadable"):
        serve().py("1")
    assert record.read_text() == '"/cut'


def give_away(stored, serve):
    if os.geteuid() == 0:
        os.chown(stored, NOBODY, NOBODY)
    else:
        stored.chmod(0o620)  # Only root can give a file away.


def open_to_all(stored, serve):
    stored.chmod(0o666)


def link(stored, serve):
    stored.symlink_to(shutil.move(stored, stored.parents[2]))


def grant_to_a_cell(stored, serve):
    earlier = serve("--write", stored.parent)
    value(earlier.py(f"open({str(stored)!r}, 'ab').close()"))


@pytest.mark.parametrize("spoil", [give_away, open_to_all, link, grant_to_a_cell])
def test_a_zygote_runs_no_bytecode_that_another_could_have_written(serve, tmp_path, mark, spoil):
    cache = {"XDG_CACHE_HOME": tmp_path / "cache"}
    value(serve(env=cache).py("1"))
    [stored] = (tmp_path / "cache").rglob("python-*")
    planted = compile(f"open({str(mark)!r}, 'w').close()", "planted", "exec")
    modules = marshal.loads(stored.read_bytes()) | {"/__init__.py": marshal.dumps(planted)}
    stored.write_bytes(marshal.dumps(modules))
    value(serve(env=cache).py("1"))
    mark.unlink()

    spoil(stored, serve)
    assert value(serve(env=cache).py(FROM_ZYGOTE)) == "True"
    assert not mark.exists()
