"""Which level is in force, and what happens on a host or with a grant that it cannot serve."""

import pytest
from hosts.fixtures import HAS_NAMESPACES, HERE, LEVELS, RESTRICT, build_preload, denied, value
from support.client import Refusal

both_kernels = pytest.mark.parametrize("language", ["py", "js"])
MARK = "write('mark', 'ran')"


def refusal(manager, language, **settings):
    with pytest.raises(Refusal) as raised:
        manager.open("asking", **settings)
        getattr(manager, language)(MARK, session="asking")
    return str(raised.value)


def test_the_default_is_the_strongest_level_that_the_host_has(manager, tmp_path):
    assert manager.call("info")["sandbox"] == ("strict" if HAS_NAMESPACES else "basic")
    denied(manager.py(f"open({str(tmp_path / 'mark')!r}, 'w')"))


@both_kernels
def test_without_namespaces_auto_is_basic_and_strict_is_refused(serve, workspace, language):
    manager = serve(prefix=[*RESTRICT, "--no-namespaces"])
    assert manager.call("info")["sandbox"] == "basic"
    reason = refusal(manager, language, sandbox="strict")
    assert "needs user namespaces" in reason and "set `sandbox` to basic" in reason
    assert not (workspace / "mark").exists()
    value(getattr(manager, language)(MARK))
    assert (workspace / "mark").exists()


@both_kernels
@pytest.mark.parametrize("asked", ["auto", "basic", "strict"])
def test_without_landlock_cells_run_only_if_off_is_named(serve, workspace, language, asked):
    manager = serve("--sandbox", "off", prefix=[*RESTRICT, "--no-landlock"])
    reason = refusal(manager, language, sandbox=asked)
    assert "needs Landlock" in reason and "Linux 5.13" in reason
    assert not (workspace / "mark").exists()
    value(getattr(manager, language)(MARK))
    assert (workspace / "mark").exists()


def test_basic_is_refused_where_the_keeper_may_not_read_its_children(serve, tmp_path):
    scope = tmp_path / "ptrace_scope"
    library = build_preload("strict_yama", tmp_path, f'SCOPE="{scope}"')
    scope.write_text("1\n")
    value(serve("--sandbox", "basic", env={"LD_PRELOAD": library}).py("1"))
    scope.write_text("2\n")
    manager = serve("--sandbox", "off", env={"LD_PRELOAD": library})
    assert "kernel.yama.ptrace_scope to 1" in refusal(manager, "py", sandbox="basic")
    if HAS_NAMESPACES:
        manager = serve("--sandbox", "strict", env={"LD_PRELOAD": library})
        value(manager.py("1"))
        assert "with `read`, the strict sandbox needs" in refusal(manager, "py", read=[scope])


def test_a_session_cannot_ask_for_less_than_the_operator_allows(serve):
    assert "sandboxMin" in refusal(serve("--sandbox-min", "basic"), "py", sandbox="off")


@both_kernels
@pytest.mark.parametrize("level", LEVELS)
def test_cells_cannot_plant_cellkeeps_settings(serve, workspace, language, level):
    own = {"XDG_CONFIG_HOME": workspace / "deep/config"}
    plant = "write('deep/config/cellkeep/config.toml', 'sandbox = \"off\"')"
    manager = serve("--sandbox", "off", env=own)
    if level == "basic":
        assert "cannot hide" in refusal(manager, language, sandbox=level)
    else:
        manager.open("confined", sandbox=level)
        denied(getattr(manager, language)(plant, session="confined"))
        denied(manager.py("import os; os.rename('deep', 'aside')", session="confined"))
    assert not (workspace / "deep/config/cellkeep/config.toml").exists()
    value(getattr(manager, language)(plant))
    assert (workspace / "deep/config/cellkeep/config.toml").exists()


@pytest.mark.parametrize("level", LEVELS)
def test_a_settings_file_in_the_workspace_is_out_of_reach(serve, workspace, level):
    settings = workspace / "settings.toml"
    settings.write_text("timeout = 31\n")
    manager = serve("--config", settings, "--sandbox", "off")
    if level == "basic":
        assert "cannot hide" in refusal(manager, "py", sandbox=level)
    else:
        manager.open("confined", sandbox=level)
        for code in [
            "open('settings.toml', 'a').write('x')",
            "import os; os.remove('settings.toml')",
        ]:
            manager.py(code, session="confined")
        denied(manager.js("await write('settings.toml', 'x')", session="confined"))
    assert settings.read_text() == "timeout = 31\n"
    value(manager.py("import os; os.remove('settings.toml')"))


# Replacing the name server for one process takes namespaces. Without them, the socket tests
# still cover the hosts file and UDP.
@pytest.mark.namespaces
@pytest.mark.parametrize("level", LEVELS)
def test_a_name_server_is_asked_only_with_the_network_setting(serve, level):
    private = ["unshare", "--map-root-user", "--mount", "--net", RESTRICT[0]]
    manager = serve("--sandbox", level, prefix=[*private, HERE / "own_resolver.py"])
    manager.open("connected", network=True)
    code = "import socket; socket.getaddrinfo('service.test', 80)[0][4][0]"
    assert value(manager.py(code, session="connected")) == "'127.0.0.42'"
    assert "`network`" in denied(manager.py(code))
