"""Settings from a session, flags, the environment and the config file."""

import subprocess

import pytest
from support.client import Refusal


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "config/cellkeep/config.toml"
    path.parent.mkdir(parents=True)
    return path


def test_the_defaults_are_the_documented_ones(manager, workspace):
    settings = manager.open()["settings"]
    assert settings.pop("sandbox") in ("strict", "basic")
    assert settings == {
        **{"timeout": 30, "onTimeout": "detach", "hardLimit": 1800, "idleTimeout": 86400},
        **{"rollback": True, "rollbackMaxMb": 4096, "maxProcesses": 256, "parallelWidth": 4},
        **{"workspace": str(workspace), "read": [], "write": [], "env": [], "network": False},
        **{"headBytes": 20480, "tailBytes": 51200, "maxColumns": 768, "spillMb": 256},
        **{"tempMb": 16384, "allowHosts": [], "secrets": {}, "packages": "ask"},
        **{"streams": "merged", "persist": False, "undoDepth": 0, "workspaceMode": "direct"},
    }


def test_a_session_beats_a_flag_which_beats_the_environment_which_beats_the_file(serve, config):
    config.write_text("timeout = 4\nhead_bytes = 4\ntail_bytes = 4\nmax_columns = 4\n")
    env = {"CELLKEEP_TIMEOUT": "3", "CELLKEEP_HEAD_BYTES": "3", "CELLKEEP_TAIL_BYTES": "3"}
    settings = serve("--timeout", "2", "--head-bytes", "2", env=env).open(timeout=1)["settings"]
    assert [settings[name] for name in ("timeout", "headBytes", "tailBytes", "maxColumns")] == [
        1,
        2,
        3,
        4,
    ]


def test_switches_and_lists_take_their_usual_forms(serve, tmp_path, workspace):
    data = tmp_path / "data"
    data.mkdir()
    flags = ["--network", "--rollback", "false", "--env", "A,B", "--env", "C"]
    settings = serve(*flags, env={"CELLKEEP_READ": f"{data}:."}).open()["settings"]
    assert (settings["network"], settings["rollback"]) == (True, False)
    assert (settings["env"], settings["read"]) == (["A", "B", "C"], [str(data), str(workspace)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_works_as_people_save_it(serve, tmp_path, encoding):
    for folder in ("données", "home/data"):
        (tmp_path / folder).mkdir(parents=True)
    file = tmp_path / "mine.toml"
    file.write_text('# mine\nread = ["données", "~/data"]\n', encoding=encoding, newline="\r\n")
    settings = serve("--config", file, env={"HOME": tmp_path / "home"}).open()["settings"]
    assert settings["read"] == [str(tmp_path / "données"), str(tmp_path / "home/data")]


@pytest.mark.parametrize(
    ("flags", "env", "file", "cause"),
    [
        (["--timeout", "-1"], {}, "", "timeout is -1"),
        (["--memory-mb", "lots"], {}, "", "--memory-mb"),
        (["--workspace", "missing"], {}, "", '"missing"'),
        (["--config", "missing.toml"], {}, "", "missing.toml"),
        (["--sandbox", "off", "--sandbox-min", "basic"], {}, "", "sandboxMin"),
        ([], {"CELLKEEP_NETWORK": "maybe"}, "", "CELLKEEP_NETWORK"),
        ([], {}, "hardLimit = 3", "hard_limit"),
        ([], {}, "timeout = 'long'", "timeout in"),
        ([], {}, "timeout = 1\ntoken = hunter2", "line 2"),
    ],
)
def test_a_bad_setting_is_a_usage_error(
    binary, environment, workspace, config, flags, env, file, cause
):
    config.write_text(file)
    command = [binary, "serve", "--stdio", *flags]
    ran = subprocess.run(
        command, input="", env=environment | env, cwd=workspace, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr and "hunter2" not in ran.stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"timeOut": 1},
        {"timeout": "1"},
        {"parallelWidth": 0},
        {"read": ["/no/such/path"]},
        {"env": ["KEY=value"]},
        {"sandbox": "off"},
        {"stateDir": "."},
        {"hardLimitMax": 1},
        {"sandboxMin": "off"},
        {"spillTotalMb": 1},
    ],
)
def test_a_session_with_a_bad_or_forbidden_setting_is_not_opened(serve, settings):
    manager = serve("--sandbox-min", "basic")
    with pytest.raises(Refusal, match=next(iter(settings))) as caught:
        manager.open(**settings)
    assert caught.value.kind == "invalid"
    assert manager.call("session.list") == {"sessions": []}


def test_the_home_folder_and_the_root_give_a_private_workspace(serve, tmp_path, state_dir):
    for folder in ("/", tmp_path):
        manager = serve(cwd=folder, env={"HOME": tmp_path})
        private = manager.open()["settings"]["workspace"]
        assert private.startswith(str(state_dir))
        manager.py("write('note.txt', 'shared')")
        assert manager.js("await read('note.txt')")["value"] == "'shared'"


def test_no_setting_is_read_from_the_workspace(serve, workspace):
    (workspace / "cellkeep").mkdir()
    for name in ("config.toml", "cellkeep.toml", "cellkeep/config.toml"):
        (workspace / name).write_text("network = true")
    assert serve(env={"XDG_CONFIG_HOME": "."}).open()["settings"]["network"] is False
