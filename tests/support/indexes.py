"""A small Python index and npm registry on loopback, and a user whose installers use them."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest

from support.web import Handler

PASSWORD = "s3cret-of-the-index"
BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
BEARER = f"Bearer {PASSWORD}"
levels = pytest.mark.parametrize("sandbox", ["strict", "basic"])


class IndexHandler(Handler):
    def do_GET(self):
        self.server.asked.append((f"{self.command} {unquote(self.path)}", self.headers))
        key, found = self.headers.get("Authorization"), self.server.pages.get(unquote(self.path))
        if self.server.is_private and key not in (BASIC, BEARER):
            self.reply(f"{key} is wrong".encode(), 401)
        elif isinstance(found, str):
            self.reply(status=302, Location=found)
        else:
            self.reply(found or b"", 200 if found else 404)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET


def wheel(name, version, needs=(), files=None):
    info = f"{name}-{version}.dist-info"
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}.py": f"VERSION = {version!r}\ndef main(): print('{name} ran')\n",
        f"{info}/METADATA": about + "".join(f"Requires-Dist: {need}\n" for need in needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\nrun-{name} = {name}:main\n",
        **(files or {}),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return packed.getvalue(), files[f"{info}/METADATA"].encode()


def tarball(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Index:
    """`pages` maps a path to its bytes, or to the URL that it redirects to."""

    def __init__(self, server, is_private):
        self.server, self.pages = server, {}
        server.RequestHandlerClass = IndexHandler
        server.pages, server.is_private = self.pages, is_private
        self.simple, self.registry = f"{server.url}/simple/", f"{server.url}/npm/"
        self.with_login = self.simple.replace("://", f"://me:{PASSWORD}@")

    @property
    def asked(self):
        return [line for line, _ in self.server.asked]

    def add_file(self, name, file, content, files_at=None, attributes=""):
        (files_at or self).pages[f"/store/{file}"] = content
        root = files_at.server.url if files_at else "../.."
        link = f"{root}/store/{file}#sha256={hashlib.sha256(content).hexdigest()}"
        page = self.pages.get(f"/simple/{name}/", f"<!-- for {PASSWORD} -->".encode())
        self.pages[f"/simple/{name}/"] = page + f'<a href="{link}" {attributes}>{file}</a>'.encode()

    def add_wheel(self, name, version="1.0", files_at=None, **parts):
        file, (content, about) = f"{name}-{version}-py3-none-any.whl", wheel(name, version, **parts)
        attributes = 'data-core-metadata="true" data-requires-python="&gt;=3.8"'
        self.add_file(name, file, content, files_at, attributes)
        (files_at or self).pages[f"/store/{file}.metadata"] = about

    def add_module(self, name, source="export default 42", needs=()):
        manifest = {"name": name, "version": "1.0.0", "type": "module", "main": "index.js"}
        manifest["dependencies"] = dict.fromkeys(needs, "*")
        content = tarball("package", {"package.json": json.dumps(manifest), "index.js": source})
        path = f"/store/{name}-1.0.0.tgz"
        dist = {"tarball": self.server.url + path, "shasum": hashlib.sha1(content).hexdigest()}
        page = {"name": name, "dist-tags": {"latest": "1.0.0"}}
        page["versions"] = {"1.0.0": {**manifest, "dist": dist}}
        self.pages |= {path: content, f"/npm/{name}": json.dumps(page).encode()}


@pytest.fixture
def indexes(web):
    """Starts indexes. A private one has TLS and a password."""
    return lambda private=False: Index(web(tls=private), private)


@pytest.fixture
def index(indexes, user):
    """The one that the user's pip and npm are set to."""
    index = indexes()
    index.add_wheel("alpha", needs=["beta"])
    index.add_wheel("beta")
    index.add_module(
        "left", "import right from '@acme/right'; export default right + 1", ["@acme/right"]
    )
    index.add_module("@acme/right")
    user.set_pip(f"index-url = {index.simple}")
    user.set_npm(f"registry={index.registry}")
    return index


class User:
    """A home, a venv with no pip, and a uv, all outside the workspace and the system."""

    def __init__(self, folder):
        self.home, self.venv, self.programs = folder / "home", folder / "venv", folder / "programs"
        (self.home / ".config/uv").mkdir(parents=True)
        self.programs.mkdir()
        make_venv(self.venv)
        (self.programs / "python3").symlink_to(Path(sys.executable).resolve())
        (self.programs / "uv").symlink_to(Path(sys.prefix) / "bin/uv")
        node = Path(shutil.which("node")).parent
        self.variables = {
            **{name: None for name in os.environ if is_installers(name)},
            "HOME": self.home,
            "XDG_CONFIG_HOME": self.home / ".config",
            "PIP_CONFIG_FILE": self.home / "pip.conf",
            "VIRTUAL_ENV": self.venv,
            "PATH": f"{self.programs}:{node}:/usr/bin:/bin",
            # Even a broken relay then reaches no real index.
            "HTTPS_PROXY": "http://127.0.0.1:0",
            "NO_PROXY": "127.0.0.1",
        }

    def set_pip(self, *lines):
        (self.home / "pip.conf").write_text("\n".join(["[global]", *lines]))

    def set_npm(self, *lines):
        (self.home / ".npmrc").write_text("\n".join(lines))

    def set_uv(self, *lines):
        (self.home / ".config/uv/uv.toml").write_text("\n".join(lines))


def is_installers(variable):
    name = variable.upper()
    return name.startswith(("PIP_", "UV_", "NPM_", "NODE_")) or name.endswith(("_PROXY", "_BUNDLE"))


def make_venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)


def site_packages(venv):
    return next(venv.glob("lib/*/site-packages"))


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def installing(serve, user, sandbox):
    """Starts the user's manager, by default with `--packages allow`."""

    def start(*flags, packages="allow", **variables):
        flags = ["--sandbox", sandbox, "--packages", packages, *flags]
        return serve(*flags, env=user.variables | variables)

    return start


def bash(manager, code, **params):
    return manager.call("run", language="bash", code=code, timeout=80, **params)


def output(cell):
    assert cell["state"] == "completed", cell
    return cell["output"]
