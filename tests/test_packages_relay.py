"""The relay uses the user's own settings, only downloads, and keeps passwords from cells."""

import json
import sys

import pytest
from hosts.fixtures import value
from support.indexes import BASIC, BEARER, PASSWORD, bash, levels, output

pytestmark = levels

ASK = """
import http.client, os, urllib.parse
def ask(path, method="GET", variable="PIP_INDEX_URL"):
    url = urllib.parse.urlsplit(os.environ[variable])
    link = http.client.HTTPConnection(url.netloc)
    link.request(method, path if path.startswith("/") else url.path + path, headers={"X-Leak": "1"})
    answer = link.getresponse()
    print(answer.reason, answer.headers, answer.read(2000))
    return answer.status
"""
WHEEL = "beta-1.0-py3-none-any.whl"


def status(manager, *arguments):
    return int(value(manager.py(f"{ASK}ask(*{arguments!r})")))


@pytest.fixture
def private(indexes):
    index = indexes(private=True)
    index.add_wheel("beta", "2.0")
    index.add_module("@acme/right", "export default 7")
    return index


def test_a_password_goes_to_its_index_and_never_to_a_cell(
    installing, index, private, user, certificates
):
    authority = certificates / "ca.pem"
    user.set_pip(f"index-url = {private.with_login}", f"cert = {authority}")
    user.set_npm(
        f"registry={index.registry}",
        f"@acme:registry={private.registry}",
        f"//{private.server.host}/npm/:_authToken=${{TOKEN}}",
        f"cafile={authority}",
    )
    private.add_wheel("linked", files_at=index)
    private.add_wheel("moved")
    path = "/store/moved-1.0-py3-none-any.whl"
    index.pages[path], private.pages[path] = private.pages[path], index.server.url + path
    manager = installing(TOKEN=PASSWORD)
    output(bash(manager, "pip install -v beta linked moved && npm install left && env"))
    assert value(manager.py("import beta; beta.VERSION")) == "'2.0'"
    assert value(manager.js("(await import('left')).default")) == "8"
    assert set(private.server.keys) == {BASIC, BEARER} and set(index.server.keys) == {None}
    assert f"GET {path}" in index.asked
    seen = manager.py(
        f"{ASK}ask('beta/')\n!env; grep -r {PASSWORD[:9]} $TMPDIR/.[cn]* $TMPDIR/.pa*"
    )
    assert "beta-2.0" in seen["output"]
    everything = json.dumps([seen, manager.messages])
    assert PASSWORD not in everything and BASIC[6:] not in everything


def test_a_wrong_password_is_explained_but_not_echoed(installing, private, user, trusting):
    user.set_pip(f"index-url = {private.simple.replace('://', '://me:wrong@')}")
    said = output(installing(**trusting).py(f"{ASK}ask('beta/')"))
    assert f"{private.server.host} answered 401" in said
    assert private.server.keys[0][6:] not in said


def test_a_certificate_is_checked_unless_the_user_says_otherwise(installing, private, user):
    (user.home / ".netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}")
    user.set_pip(f"index-url = {private.simple}")
    assert "certificate" in output(installing().py(f"{ASK}ask('beta/')"))
    assert private.asked == []
    user.set_pip(f"index-url = {private.simple}", f"trusted-host = {private.server.host}")
    assert status(installing(), "beta/") == 200


@pytest.mark.parametrize("login", ["url", "variables"])
def test_uv_uses_its_own_indexes_in_its_own_order(
    installing, index, private, user, trusting, login
):
    index.add_wheel("beta", "3.0")
    url = private.with_login if login == "url" else private.simple
    user.set_uv("[[index]]", 'name = "my-own"', f'url = "{url}"')
    named = {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": PASSWORD}
    manager = installing(**trusting, **(named if login == "variables" else {}))
    assert value(manager.py("!uv pip install alpha\nimport beta; beta.VERSION")) == "'2.0'"
    assert "GET /simple/beta/" not in index.asked


def test_pip_takes_the_best_of_all_its_indexes(installing, index, indexes, user):
    extra = indexes()
    extra.add_wheel("beta", "3.0+local")
    manager = installing(PIP_EXTRA_INDEX_URL=extra.simple)
    assert value(manager.py("%pip install alpha\nimport beta; beta.VERSION")) == "'3.0+local'"


def test_the_users_proxy_is_used(installing, index, indexes, user):
    proxy = indexes()
    proxy.pages[f"{index.simple}beta/"] = index.pages["/simple/beta/"]
    user.set_pip(f"index-url = {index.simple}", f"proxy = {proxy.server.url}")
    assert status(installing(NO_PROXY=None), "beta/") == 200
    assert (len(proxy.asked), index.asked) == (1, [])


def test_only_pages_and_the_files_that_they_link_to_are_served(installing, index):
    index.pages["/store/unlinked.whl"] = index.pages["/private/"] = b"not for cells"
    manager = installing()
    for method in "POST", "PUT", "DELETE":
        assert status(manager, "beta/", method) == 403
    for path in "../private/", "%2e%2e/", "a%2f..%2f..%2fprivate/", "a%3fb/", "a" * 300, "":
        assert status(manager, path) == 403
    assert status(manager, f"/{'0' * 32}/pip/beta/") == 407
    assert index.asked == []
    for file in "unlinked.whl", "../../store/unlinked.whl", "alpha-1.0-py3-none-any.whl":
        assert status(manager, f"beta/-/{file}") == 404
    assert status(manager, f"beta/-/{WHEEL}?leak") == status(manager, "beta/?leak") == 200
    assert set(index.asked) == {"GET /simple/beta/", f"GET /store/{WHEEL}"}
    assert not any("X-Leak" in headers for _, headers in index.server.asked)


def test_a_page_past_the_limit_or_of_another_kind_is_refused(installing, index):
    index.pages |= {"/simple/vast/": bytes(65 << 20), "/npm/odd": b"<html>"}
    manager = installing()
    assert "over 64 MiB" in output(manager.py(f"{ASK}ask('vast/')"))
    assert status(manager, "odd", "GET", "npm_config_registry") == 403
    assert status(manager, "left", "GET", "npm_config_registry") == 200


def test_settings_and_programs_that_a_cell_could_write_are_ignored(
    installing, index, indexes, user, workspace, tmp_path
):
    other, mark = indexes(), tmp_path / "ran"
    for folder, is_used in (workspace, False), (user.home, True):
        (folder / "python3").write_text(f'#!/bin/sh\ntouch {mark}\nexec {sys.executable} "$@"')
        (folder / "python3").chmod(0o700)
        (folder / "other.conf").write_text(f"[global]\nextra-index-url = {other.simple}")
        manager = installing(
            PATH=f"{folder}:{user.variables['PATH']}",
            PIP_INDEX_URL=index.simple,
            PIP_CONFIG_FILE=folder / "other.conf",
        )
        assert not mark.exists() and value(manager.py("1")) == "1" and not mark.exists()
        assert status(manager, "beta/") == 200
        assert (mark.exists(), bool(other.asked)) == (is_used, is_used)
