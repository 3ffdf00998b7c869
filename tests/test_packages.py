"""Installers put packages in the session's layer, where every kernel finds them at once."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from hosts.fixtures import value
from support.indexes import bash, levels, make_venv, output, site_packages, tarball, wheel

pytestmark = levels

WAYS = {
    "magic": ("py", "%pip install alpha"),
    "bang": ("py", "!pip install alpha"),
    "executable": ("py", "import sys\n!{sys.executable} -m pip install alpha"),
    "uv": ("py", "!uv pip install alpha"),
    "bash": ("bash", "python -m pip install alpha"),
    "bash-uv": ("bash", "uv pip install alpha"),
}


def files_in(*folders):
    return sorted(path for folder in folders for path in folder.rglob("*"))


@pytest.mark.parametrize("way", WAYS)
def test_an_install_is_imported_at_once_and_leaves_the_users_files(
    installing, index, user, workspace, way
):
    manager, before = installing(), files_in(user.venv, workspace)
    manager.call("subscribe")
    assert "`%pip install alpha`" in json.dumps(manager.py("import alpha")["error"])
    language, code = WAYS[way]
    said = output(manager.call("run", language=language, code=code, timeout=80))
    assert manager.py("import alpha, beta; beta.VERSION").get("value") == "'1.0'", said
    assert output(bash(manager, "run-alpha; python -c 'import beta'")) == "alpha ran\n"
    assert files_in(user.venv, workspace) == before
    manager.until_event(type="network", host="127.0.0.1", port=index.server.port, allowed=True)


def test_npm_installs_for_javascript_and_node(installing, index, workspace):
    manager = installing()
    assert "npm install" in manager.js("await import('left')")["error"]["message"]
    output(bash(manager, "npm install left"))
    assert value(manager.js("import left from 'left'; left")) == "43"
    assert output(bash(manager, "node -p \"require('left/package.json').name\"")) == "left\n"
    assert files_in(workspace) == []


def test_the_layer_lies_over_the_users_packages(installing, index, user):
    zipfile.ZipFile(io.BytesIO(wheel("beta", "0.5")[0])).extractall(site_packages(user.venv))
    (site_packages(user.venv) / "sitecustomize.py").write_text("import sys; sys.users_own = 1")
    manager, before = installing(), files_in(user.venv)
    assert "already satisfied: beta" in output(manager.py("%pip install alpha"))
    look = "-B -c 'import alpha, beta, sys; print(beta.VERSION, sys.users_own)'"
    both = f"python {look}; {user.venv}/bin/python {look}"
    assert output(bash(manager, both)) == "0.5 1\n" * 2
    output(manager.py("%pip install --upgrade beta"))
    assert output(bash(manager, both)) == "1.0 1\n" * 2
    code = "import beta, sys; beta.VERSION, sys.prefix"
    assert value(manager.py(code, reset=True)) == repr(("1.0", str(user.venv)))
    assert files_in(user.venv) == before
    own = "python -m venv --without-pip $TMPDIR/v && $TMPDIR/v/bin/python -c 'import alpha'"
    assert "No module named 'alpha'" in bash(manager, own)["output"]


def test_a_source_package_is_built_and_its_path_file_is_followed(installing, index):
    built, _ = wheel("gamma", "1.0", files={"gamma.pth": "deep\n", "deep/hidden.py": "N = 7"})
    backend = f"""
def build_wheel(folder, *_, **__):
    import beta
    name = "gamma-1.0-py3-none-any.whl"
    with open(folder + "/" + name, "wb") as file:
        file.write({built!r})
    return name"""
    project = '[build-system]\nrequires = ["beta"]\nbuild-backend = "make"\nbackend-path = ["."]'
    source = tarball("gamma-1.0", {"pyproject.toml": project, "make.py": backend})
    index.add_file("gamma", "gamma-1.0.tar.gz", source)
    assert value(installing().py("%pip install gamma\nimport hidden; hidden.N")) == "7"


def test_a_venv_or_a_project_in_the_workspace_takes_its_own_packages(installing, index, workspace):
    make_venv(workspace / ".venv")
    (workspace / "package.json").write_text("{}")
    manager = installing(VIRTUAL_ENV=None)
    assert value(manager.py("%pip install beta\nimport beta; beta.VERSION")) == "'1.0'"
    output(bash(manager, "uv pip install alpha && pip show alpha && npm install left"))
    assert {"alpha.py", "beta.py"} < {
        it.name for it in site_packages(workspace / ".venv").iterdir()
    }
    assert "127.0.0.1" not in (workspace / "package-lock.json").read_text()
    output(bash(installing(), "npm ci"))
    assert (workspace / "node_modules/@acme/right/index.js").is_file()


def test_one_session_cannot_change_what_another_imports(installing, index):
    manager = installing()
    for session in "one", "two":
        manager.open(session)
    file = value(manager.py("!uv pip install beta\nimport beta; beta.__file__", session="one"))
    assert manager.py("import beta", session="two")["error"]["name"] == "ModuleNotFoundError"
    change = f"open({file}, 'a').write('VERSION = 2')"
    assert manager.py(change, session="two")["state"] == "failed"
    value(manager.py(change, session="one"))
    code = "!uv pip install beta\nimport beta; beta.VERSION"
    assert value(manager.py(code, session="two")) == "'1.0'"


def test_node_and_npm_work_from_the_users_home(installing, index, user):
    prefix, npm = user.home / ".nvm/v1", Path(shutil.which("npm")).resolve()
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("node"), prefix / "bin")
    shutil.copytree(npm.parent.parent, prefix / "lib/node_modules/npm")
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    (prefix / "private").write_text("mine")
    manager = installing(PATH=f"{prefix}/bin:{user.variables['PATH']}")
    assert f"{prefix}/bin/node" in output(bash(manager, "npm i left && node -p process.execPath"))
    assert value(manager.js("(await import('left')).default")) == "43"
    assert "mine" not in bash(manager, f"cat {prefix}/private")["output"]
    shutil.rmtree(prefix)


def test_a_link_that_a_cell_could_plant_makes_nothing_readable(installing, user, workspace):
    private = user.home / "uv"
    private.write_text("mine")
    private.chmod(0o700)
    for folder, is_read in (workspace / "bin", False), (user.home / "bin", True):
        folder.mkdir()
        (folder / "uv").symlink_to(private)
        manager = installing(PATH=f"{folder}:{user.variables['PATH']}")
        assert (bash(manager, f"cat {private}")["output"] == "mine") == is_read


def test_installs_work_beside_the_network_and_listed_hosts(installing, index, web):
    for flags in ["--network", "--env", "HTTPS_PROXY"], ["--allow-hosts", web().host]:
        manager = installing(*flags, packages="ask" if "--network" in flags else "allow")
        output(bash(manager, "pip install beta && uv pip install alpha && npm install left"))
        assert value(manager.py("import alpha; alpha.VERSION")) == "'1.0'"
