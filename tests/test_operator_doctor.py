"""`cellkeep doctor`."""

import subprocess
import sys
from pathlib import Path

import pytest

RESTRICT = [sys.executable, Path(__file__).parent / "hosts/restrict.py"]


def findings(report, result):
    return {
        check["name"]: check["detail"] for check in report["checks"] if check["result"] == result
    }


def test_doctor_says_what_is_in_force_and_runs_both_kernels(cli, manager, workspace):
    report = cli.json("doctor")
    level = manager.call("info")["sandbox"]
    assert (report["ok"], report["sandbox"]) == (True, level)
    fine = findings(report, "ok")
    assert (fine["workspace"], fine["state folder"]) == (str(workspace), str(cli.state_dir))
    assert sys.prefix in fine["Python"]
    assert "a trial cell ran" in fine["JavaScript"]
    assert "not running" in fine["daemon"]
    cli.asleep()
    text = cli.run("doctor").stdout
    assert f"{level} is in force" in text
    assert " running; active cells: 1" in text


def test_no_sandbox_is_a_warning(cli):
    assert "unconfined" in findings(cli.json("doctor", "--sandbox", "off"), "warning")["sandbox"]


def test_a_missing_layer_fails_only_the_level_that_needs_it(cli):
    host = [*RESTRICT, "--no-namespaces"]
    report = cli.json("doctor", prefix=host)
    assert report["sandbox"] == "basic"
    assert "max_user_namespaces" in findings(report, "warning")["user namespaces"]
    report = cli.json("doctor", "--sandbox", "strict", prefix=host, exits=1)
    assert report["sandbox"] is None
    assert "needs user namespaces" in findings(report, "failed")["sandbox"]


@pytest.mark.parametrize(
    ("flag", "check"),
    [("--python", "Python"), ("--workspace", "settings"), ("--state-dir", "state folder")],
)
def test_a_bad_interpreter_or_folder_fails_by_name(cli, tmp_path, flag, check):
    (tmp_path / "plain").touch()
    report = cli.json("doctor", flag, tmp_path / "plain", exits=1)
    assert str(tmp_path / "plain") in findings(report, "failed")[check]


def test_a_damaged_store_fails(cli):
    cli.state_dir.mkdir()
    cli.store.write_text("not a database, " * 100)
    assert str(cli.store) in findings(cli.json("doctor", exits=1), "failed")["daemon"]


def test_a_server_table_that_would_stop_the_daemon_fails(cli, tmp_path):
    (file := tmp_path / "config.toml").write_text("[mcp.x]\ncomand = 'server'")
    report = cli.json("doctor", "--config", file, exits=1)
    assert "comand is unknown" in findings(report, "failed")["MCP servers"]


def test_settings_that_changed_since_the_daemon_started_are_named(cli, tmp_path):
    (file := tmp_path / "config.toml").write_text("timeout = 5\nnetwork = false\nspill_mb = 9")
    cli.serve("--config", file, "--memory-mb", 900)
    assert "daemon's settings" not in findings(cli.json("doctor"), "warning")
    file.write_text("timeout = 6\nspill_mb = 9\n[mcp.x]\ncommand = 'server'")
    said = findings(cli.json("doctor"), "warning")["daemon's settings"]
    assert "started: mcp.x, network, timeout;" in said


def test_a_confined_cell_tries_imports_and_a_write(cli, workspace):
    fine = findings(cli.json("doctor"), "ok")
    assert fine["imports"] == "a cell imported ssl, sqlite3, numpy"
    assert "wrote a file" in fine["workspace write"]
    assert list(workspace.iterdir()) == []


def test_a_package_that_the_sandbox_hides_fails(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "numpy").mkdir()
    (packages / "numpy/__init__.py").write_text(f"open({str(tmp_path / 'outside')!r}).close()")
    (tmp_path / "outside").touch()
    report = cli.json("doctor", "--python", tmp_path / "venv", exits=1)
    assert "import numpy" in findings(report, "failed")["imports"]
    cli.run("doctor", "--python", tmp_path / "venv", "--read", tmp_path / "outside")
