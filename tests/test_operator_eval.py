"""`cellkeep eval` and its sessions."""

import os
import signal
import subprocess
import sys

import pytest
from support.client import eventually
from support.daemon import ASLEEP, finish

WHERE = "import os, sys; print(os.getcwd(), sys.prefix)"


def make_venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def test_variables_last_between_calls_and_results_go_to_standard_output(cli):
    assert cli.run("eval", "x = 20").stdout == ""
    done = cli.run("eval", "print('a', end=''); display({'k': 1}); x + 22")
    assert (done.stdout, done.stderr) == ('a\n{\n  "k": 1\n}\n42\n', "")
    assert cli.eval("[1, 2].length", "-l", "JavaScript")["value"] == "2"
    assert cli.eval("-1")["value"] == "-1"
    assert cli.eval("'x' in dir()", "--reset")["value"] == "False"


def test_a_failed_cell_exits_1_with_its_traceback_on_standard_error(cli):
    done = cli.run("eval", "print('before'); 1 / 0", exits=1)
    assert done.stdout == "before\n"
    assert "ZeroDivisionError" in done.stderr
    assert "state: kept" not in done.stderr
    assert cli.eval("1 / 0", exits=1)["error"]["name"] == "ZeroDivisionError"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_code_comes_from_standard_input_as_it_was_saved(cli, tmp_path, encoding):
    script = tmp_path / "script.py"
    script.write_text("word = 'é'\r\nword * 2\r\n", encoding)
    with script.open() as file:
        assert cli.eval("-", stdin=file)["value"] == "'éé'"


def test_bad_usage_exits_2_and_starts_no_daemon(cli, tmp_path):
    assert '"py" or "js"' in cli.run("eval", "-l", "ruby", "1", exits=2).stderr
    assert "nowhere" in cli.run("eval", "--read", "nowhere", "1", exits=2).stderr
    assert "not found" in cli.run("eval", "--python", "python0.1", "1", exits=2).stderr
    (tmp_path / "latin").write_bytes(b"'\xe9'")
    for path, cause in [("/dev/zero", "4 MiB"), (tmp_path / "latin", "not UTF-8")]:
        with open(path) as file:
            assert cause in cli.run("eval", "-", stdin=file, exits=2).stderr
    (odd := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    assert r'caf\xE9" is not UTF-8' in cli.run("eval", "1", cwd=odd, exits=2).stderr
    assert cli.daemon_pid() is None


def test_each_folder_has_its_own_session_with_the_callers_interpreter(cli, tmp_path):
    cli.serve()
    activated = make_venv(tmp_path / "activated")
    first, second, third = (tmp_path / name / "project" for name in ("1", "2", "3" * 250))
    local = make_venv(second / ".venv")
    for folder, env, prefix in [
        (first, {"VIRTUAL_ENV": activated}, activated),
        (second, {"VIRTUAL_ENV": None}, local),
        (third, {"VIRTUAL_ENV": None, "PATH": activated / "bin"}, activated),
    ]:
        folder.mkdir(parents=True, exist_ok=True)
        cell = cli.eval(f"{WHERE}; seen = 'seen' in dir(); seen", cwd=folder, env=env)
        assert (cell["output"], cell["value"]) == (f"{folder} {prefix}\n", "False")
        assert cli.eval("'seen' in dir()", cwd=folder, env=env)["value"] == "True"
    assert "keeps its interpreter" in cli.run("eval", "1", cwd=first).stderr


def test_the_root_and_home_folders_get_a_private_workspace(cli, tmp_path):
    for folder in ("/", tmp_path):
        cell = cli.eval(WHERE, cwd=folder, env={"HOME": tmp_path})
        assert cell["output"].startswith(str(cli.state_dir))


def test_a_named_session_is_shared_and_keeps_its_owners_tools(cli, tmp_path):
    cli.serve()
    owner = cli.connect()
    owner.tools["twice"] = lambda arguments: 2 * arguments["n"]
    owner.open("agent", [{"name": "twice", "description": "", "inputSchema": {"type": "object"}}])
    owner.py("n = 21", session="agent")
    assert cli.eval("tool.twice({'n': n})", "-s", "agent", cwd=tmp_path)["value"] == "42"


def test_a_setting_is_never_ignored_because_the_session_is_open(cli, workspace):
    (workspace / "data").mkdir()
    flags = ["--sandbox", "off", "--read", "data", "-l", "js"]
    cli.eval("1", *flags), cli.eval("1", *flags), cli.eval("1", "-l", "js")
    for name, value in [("sandbox", "auto"), ("sandbox-min", "basic"), ("workspace", ":private")]:
        said = cli.run("eval", f"--{name}", value, "1", exits=2).stderr
        assert f"open with {name.removesuffix('-min')} set to" in said
    cli.run("close")
    assert cli.eval("1", "--sandbox", "auto", "-l", "js")["value"] == "1"
    assert 'no session "other"' in cli.run("close", "-s", "other", exits=1).stderr


def test_a_slow_cell_detaches_and_its_timeout_is_its_own(cli):
    cell = cli.json("eval", "--timeout", 0.05, ASLEEP["py"], exits=3)
    assert (cell["state"], cell["summary"][:11]) == ("detached", "import time")
    assert f"busy with cell {cell['runId']}" in cli.run("eval", "1", exits=1).stderr
    cli.run("stop", cell["runId"])
    assert cli.json("eval", "import time; time.sleep(0.2)")["state"] == "completed"
    timed_out = cli.json("eval", "--timeout", 0.05, "--on-timeout", "error", ASLEEP["py"], exits=1)
    assert timed_out["cause"] == "timeout"
    assert cli.eval(ASLEEP["py"], "--hard-limit", 0.2, exits=1)["cause"] == "hardLimit"


def test_ctrl_c_leaves_the_cell_to_detach(cli):
    caller = cli.start("eval", "--timeout", 80, ASLEEP["py"])
    (cell,) = eventually(lambda: cli.json("ps")["cells"], "the cell")
    cli.until_output(cell["runId"], "asleep")
    caller.send_signal(signal.SIGINT)
    assert "not stopped" in finish(caller, exits=130).stderr
    eventually(lambda: cli.json("peek", cell["runId"])["state"] == "detached", "the detach")


def test_a_cell_is_not_run_again_when_the_daemon_dies_under_it(cli, workspace):
    caller = cli.start("eval", "--timeout", 80, "open('ran', 'a').write('x')\n" + ASLEEP["py"])
    eventually((workspace / "ran").exists, "the cell")
    cli.kill_daemon()
    assert "ended before it answered" in finish(caller, exits=1).stderr
    assert cli.daemon_pid() is None


def test_it_prints_what_a_terminal_would_be_left_with(cli):
    code = "print('\\r1%', '\\r\\033[32m99%\\033[0m', sep=''); print('x' * 2000)"
    result = cli.run("eval", f"{code}; import pandas; display(pandas.DataFrame([7]))")
    assert (result.stdout, result.stderr) == (f"99%\n{'x' * 2000}\n   0\n0  7\n", "")
