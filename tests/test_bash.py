"""The bash kernel: a lasting shell that no cell hangs or confuses."""

import os
import signal
import sys
import time

import pytest
from support.client import PATIENCE, Refusal, eventually

levels = pytest.mark.parametrize("sandbox", ["strict", "basic", "off"])
STATE = "mkdir -p sub; cd sub; v='a b'; declare -A m=([k]=$'1\\n2'); f() { echo \"f $1\"; }"
SHOW = 'echo "${PWD##*/}|$v|${m[k]}|$(f x)"'
STOP_SIGNAL = 60
SHOWN = "sub|a b|1\n2|f x\n"


def sh(manager, code, **params):
    return manager.call("run", language="bash", code=code, **{"timeout": PATIENCE - 10, **params})


def out(manager, code):
    cell = sh(manager, code)
    assert (cell["state"], cell["exitCode"], cell["kernelState"]) == ("completed", 0, "kept"), cell
    return cell["output"]


def stopped(manager, code):
    cell = sh(manager, code, timeout=0)
    manager.until_output(cell, "going")
    return manager.call("stop", cellId=cell["runId"])


@pytest.fixture
def shell(manager):
    """A manager whose shell has state and a background job, and a check that both are intact."""
    identity = out(manager, f"{STATE}; sleep 300 & echo $$ $!")

    def is_intact():
        assert out(manager, f"{SHOW}; kill -0 $! && echo $$ $(jobs -p)") == SHOWN + identity

    manager.is_intact = is_intact
    return manager


@levels
def test_the_folder_variables_functions_and_jobs_last(manager, sandbox):
    manager.open(sandbox=sandbox)
    out(manager, f"{STATE}; alias hi='echo hello'; set -- one; exec 3>log; (exit 7) & job=$!")
    assert out(manager, f"{SHOW}; hi $1; echo x >&3; cat log") == SHOWN + "hello one\nx\n"
    assert out(manager, "wait $job; echo $?") == "7\n"


@pytest.mark.parametrize("name", ["bash", "sh", "SHELL"])
def test_a_status_fails_the_cell_and_reaches_the_next(manager, name):
    cell = manager.call("run", language=name, code="echo out; echo err >&2; (exit 3)")
    assert (cell["language"], cell["state"], cell["cause"]) == ("bash", "failed", "error")
    assert (cell["output"], cell["exitCode"], cell["kernelState"]) == ("out\nerr\n", 3, "kept")
    assert cell["error"]["message"] == "the cell exited with status 3"
    assert out(manager, "echo $?") == "3\n"


ODD_CELLS = [
    ("echo a; exit; echo b", 0, "a\n"),
    ("false; exit; echo b", 1, ""),
    ("g() { for i in 1 2; do exit 260; echo b; done; }; g\necho c", 4, ""),
    ("exit nonsense; echo b", 2, ""),
    ("(exit 5); echo $?; x=$(exit 6); echo $?", 0, "5\n6\n"),
    ("return 9\necho b", 9, ""),
    ("set -e; echo a; false; echo b\necho c", 1, "a\n"),
    ("set -eo pipefail; g() { false | cat; echo b; }; g\necho c", 1, ""),
    ("set -e; false || echo a; if false; then :; fi; ! true; echo b", 0, "a\nb\n"),
    ("shopt -s nocasematch; false; echo a", 0, "a\n"),
    ("cat <<END\n$v\nEND", 0, "a b\n"),
    ("exec >file 2>&1; echo a", 0, ""),
    ("exec <&- >&- 2>&- 10>ten 11>eleven 240>far", 0, ""),
    ("cat; read x; echo $?", 0, "1\n"),
    ("printf 'a\\0\\377b'", 0, "a\0\ufffdb"),
    ("echo 'a!b' \"c!d\" \\", 0, "a!b c!d\n"),
    ("{ : ${missing:?}; } 2>&-\necho b", 1, ""),
    ("# nothing", 0, ""),
    ("shopt -s extglob\ncase a in @(a|b)) echo a; esac", 0, "a\n"),
    ("PS1=x PROMPT_COMMAND='echo prompt' IFS=' '; set -Cu", 0, ""),
    ("declare() { :; }; printf() { :; }; source() { :; }; alias builtin=no", 0, ""),
    ("unset -f $(compgen -A function __) 2>&-; trap - ERR", 0, ""),
    ("unset $(compgen -v __)", 0, ""),
    ("", 0, ""),
    (f": {'x' * 300_000}; echo a", 0, "a\n"),
]


@pytest.mark.parametrize(("code", "status", "output"), ODD_CELLS, ids=lambda it: str(it)[:30])
def test_an_odd_cell_ends_and_leaves_the_shell_as_it_was(shell, code, status, output):
    for _ in range(2):
        cell = sh(shell, code)
        assert (cell["exitCode"], cell["output"], cell["kernelState"]) == (status, output, "kept")
        assert out(shell, "false; echo on") == "on\n"
    shell.is_intact()


@pytest.mark.parametrize("code", ["echo 'a", 'echo "a', "echo $(", "if true; then", "}", "echo `"])
def test_a_syntax_error_fails_its_own_cell_alone(shell, code):
    cell = sh(shell, code)
    assert (cell["state"], cell["kernelState"]) == ("failed", "kept")
    assert "unexpected" in cell["output"]
    shell.is_intact()


def test_an_unclosed_here_document_ends_with_its_cell(shell):
    cell = sh(shell, "cat <<END\ntext")
    assert (cell["state"], "wanted `END'" in cell["output"]) == ("failed", True)
    shell.is_intact()


RUNAWAYS = [
    "sleep 300",
    "while :; do :; done",
    "while :; do sleep 1; done",
    "sleep 300 | cat",
    "(while :; do :; done)",
    "g() { sleep 300 & wait $!; touch after; }; g",
    "touch after $(sleep 300)",
    "read x < <(sleep 300)",
    "trap '' INT TERM; sleep 300",
    "set -e; setsid sleep 300",
    "sh -c 'trap \"exit 0\" INT; while :; do :; done'",
    "yes >/dev/null & (sleep 300 &); sleep 300",
]


@pytest.mark.parametrize("code", RUNAWAYS)
def test_a_stop_ends_the_cells_processes_and_keeps_the_shell(manager, code):
    identity = out(manager, f"{STATE}; sleep 300 & old=$!; echo $$")
    cell = stopped(manager, f"new=1; echo going; {code}; touch after\ntouch after")
    assert (cell["state"], cell["kernelState"]) == ("cancelled", "kept")
    assert "exitCode" not in cell
    assert out(manager, f"{SHOW}; ls; kill -0 $old && echo $new $$") == f"{SHOWN}1 {identity}"
    (session,) = manager.call("session.list", usage=True)["sessions"]
    assert session["usage"]["processes"] == 3, "the kernel, the shell and the older job"


@levels
def test_a_stop_at_any_moment_keeps_the_shell(manager, sandbox):
    manager.open(sandbox=sandbox)
    identity = out(manager, "echo $$")
    for turn in range(60):
        cell = sh(manager, ["true", "/bin/true; :", "sleep 300"][turn % 3], timeout=0)
        assert manager.call("stop", cellId=cell["runId"])["kernelState"] == "kept"
    assert out(manager, "echo $$") == identity


def test_the_signals_of_a_late_stop_harm_neither_the_shell_nor_the_next_cell(manager):
    manager.open(sandbox="off")
    identity = out(manager, "echo $$")
    for turn in range(300):
        os.kill(int(identity), STOP_SIGNAL)
        time.sleep(turn / 1e6)  # The second signal meets the shell at every point of the first.
        os.kill(int(identity), signal.SIGINT)
        assert out(manager, "echo $$") == identity


@levels
def test_a_stop_while_the_shell_reads_its_cell_leaves_no_descriptor(manager, sandbox):
    manager.open(sandbox=sandbox)
    show = "for n in {3..30}; do [[ ! -e /proc/$$/fd/$n ]] || echo $n; done"
    before = out(manager, f"exec 3</dev/null; {show}")
    for step in range(1, 30):
        cell = sh(manager, f"# {'x' * 1_000_000}\nsleep 600", hardLimit=step / 1000)
        assert cell["cause"] == "hardLimit"
        # A shell that had to be killed comes back without the cell's own descriptor.
        assert out(manager, f"exec 3</dev/null; {show}") == before


def test_a_cells_own_trap_for_sigint_does_not_let_it_go_on(shell):
    code = "trap 'echo caught' INT; echo going; while :; do sleep 1; done; touch after"
    assert stopped(shell, code)["kernelState"] == "kept"
    assert out(shell, f"{SHOW}; ls") == SHOWN


@levels
@pytest.mark.parametrize(
    ("code", "message"),
    [("kill -SEGV $$", "died of SIGSEGV"), ("exec sh -c 'exit 4'", "exited with status 4")],
)
def test_a_shell_that_dies_comes_back_as_it_was_before_the_cell(manager, sandbox, code, message):
    manager.open(sandbox=sandbox)
    # Until it has become its program, a job has no command line of its own.
    job = "sleep 300 & until grep -qs sleep /proc/$!/cmdline; do :; done"
    out(manager, f"{STATE}; export E=1; unset HOME; umask 027; shopt -s extglob; {job}")
    for _ in range(2):
        cell = sh(manager, f"v=changed; cd ..; {code}")
        assert (cell["cause"], cell["kernelState"]) == ("crash", "rolledBack")
        assert message in cell["error"]["message"]
        assert "folder, variables, functions" in cell["interruptNote"]
        assert "`sleep 300`" in cell["interruptNote"]
        assert "bash" not in cell["interruptNote"]
        check = f"{SHOW}; printenv E HOME; umask; shopt -q extglob && jobs; {job}"
        assert out(manager, check) == SHOWN + "1\n0027\n"


def test_a_shell_that_cannot_report_is_rolled_back(shell):
    assert sh(shell, "v=changed; set -r")["kernelState"] == "rolledBack"
    assert out(shell, SHOW) == SHOWN


def test_a_new_shell_reads_any_function_and_says_if_its_folder_is_gone(manager, workspace):
    out(manager, "shopt -s extglob\ng() { case a in @(b) | a) pwd; esac; }\nshopt -u extglob")
    out(manager, "mkdir gone; cd gone; rmdir ../gone; builtin exit")
    said = f"[cellkeep: the old shell's folder is gone, so this one is in {workspace}]"
    assert out(manager, "g") == f"{said}\n{workspace}\n"


def test_a_shell_that_ignores_the_stop_is_killed_and_comes_back(shell):
    cell = stopped(shell, "v=changed; trap '' {1..64}; echo going; while :; do :; done")
    assert (cell["state"], cell["kernelState"]) == ("cancelled", "rolledBack")
    assert out(shell, SHOW) == SHOWN


def test_without_rollback_a_dead_shell_is_lost(manager):
    manager.open(rollback=False)
    out(manager, "v=1")
    assert sh(manager, "kill -KILL $$")["kernelState"] == "lost"
    assert out(manager, "echo ${v-unset}") == "unset\n"


def test_a_state_past_the_limit_is_said_to_have_no_checkpoint(manager):
    out(manager, "printf -v big %17000000s")
    cell = sh(manager, "kill -KILL $$")
    assert (cell["kernelState"], "16 MiB" in cell["noCheckpoint"]) == ("lost", True)


@pytest.mark.parametrize(("code", "status"), [("set -eu; echo $missing", 1), ("builtin exit 5", 5)])
def test_a_shell_that_really_exits_hands_on_its_state(shell, code, status):
    cell = sh(shell, f"new=1 job=$!; {code}\ntouch after")
    assert (cell["exitCode"], cell["kernelState"]) == (status, "kept")
    assert "the shell exited" in cell["output"]
    assert out(shell, f"{SHOW}; ls; kill -0 $job && echo $new") == SHOWN + "1\n"


def test_a_shell_killed_between_cells_is_replaced_and_says_so(shell, workspace):
    out(shell, "(until [ -e go ]; do sleep 0.01; done; kill -KILL $$) &")
    (workspace / "sub/go").touch()

    def processes():
        return shell.call("session.list", usage=True)["sessions"][0]["usage"]["processes"]

    eventually(lambda: processes() == 2, "the kernel and the old job to be all that is left")
    first, rest = out(shell, SHOW).split("\n", 1)
    assert ("ended between cells" in first, rest) == (True, SHOWN)


@levels
def test_it_detaches_takes_input_and_gives_its_notice(manager, sandbox):
    manager.open(sandbox=sandbox)
    cell = sh(manager, "read a; echo got $a; tr a-z A-Z; exit 2", timeout=0, stdin=True)
    manager.call("send", cellId=cell["runId"], text="one\n")
    manager.until_output(cell, "got one")
    eventually(lambda: "tr a-z" in manager.call("peek", cellId=cell["runId"], stack=True)["stack"])
    with pytest.raises(Refusal) as refusal:
        sh(manager, "true")
    assert refusal.value.kind == "busy"
    manager.call("send", cellId=cell["runId"], text="two\n", eof=True)
    manager.call("wait", cellId=cell["runId"])
    (notice,) = manager.call("notices")["notices"]
    assert (notice["cell"]["output"], notice["cell"]["exitCode"]) == ("got one\nTWO\n", 2)


def test_it_runs_beside_a_detached_python_cell_with_the_sessions_venv(manager):
    busy = manager.py("import time; time.sleep(300)", timeout=0)
    code = "python -c 'import pytest, sys; print(sys.prefix)'; echo $VIRTUAL_ENV"
    assert out(manager, code) == f"{sys.prefix}\n" * 2
    assert manager.call("peek", cellId=busy["runId"])["state"] == "detached"


def test_it_needs_no_python(serve, tmp_path):
    manager = serve(env={"VIRTUAL_ENV": None, "PATH": tmp_path})
    assert manager.call("info")["languages"][:3] == ["js", "bash", "ts"]
    assert out(manager, "echo $((6 * 7))") == "42\n"


@pytest.mark.parametrize("sandbox", ["strict", "basic"])
def test_it_has_the_sessions_sandbox(serve, sandbox, tmp_path, workspace):
    secret = tmp_path / "secret"
    secret.write_text("hidden")
    manager = serve(env={"TOKEN": "hidden"})
    manager.open(sandbox=sandbox)
    cell = sh(manager, f"echo a >inside; echo b >{secret}; cat {secret}; env")
    assert "hidden" not in cell["output"].replace('"hidden":', "")
    assert ((workspace / "inside").read_text(), secret.read_text()) == ("a\n", "hidden")


def test_it_has_the_sessions_limits(manager):
    manager.open(maxProcesses=8, memoryMb=64)
    out(manager, STATE)
    cell = sh(manager, "for i in {1..40}; do sleep 300 & done; wait")
    assert (cell["error"]["name"], cell["kernelState"]) == ("TooManyProcesses", "kept")
    cell = sh(manager, "printf -v big %200000000s")
    assert cell["state"] == "failed"
    assert out(manager, SHOW).endswith(SHOWN)


def test_late_output_a_sweep_and_a_reset(shell, workspace):
    out(shell, "(until [ -e go ]; do sleep 0.01; done; echo late; exec touch said) &")
    (workspace / "sub/go").touch()
    eventually((workspace / "sub/said").exists)
    assert sh(shell, "wait $!")["lateOutput"] == "late\n"
    assert shell.call("session.sweep") == {"killed": 1}
    assert out(shell, SHOW).endswith(SHOWN)
    assert sh(shell, "echo ${v-unset}", reset=True)["output"] == "unset\n"


def test_a_close_runs_the_exit_trap(manager, workspace):
    out(manager, "trap 'echo bye >closed' EXIT")
    assert not (workspace / "closed").exists()
    manager.call("session.close")
    assert (workspace / "closed").read_text() == "bye\n"


def test_mcp_runs_it_beside_a_detached_python_cell(agent):
    model = agent()
    model.eval(code="import time; time.sleep(300)", timeout=0)
    assert "| 42" in model.eval(language="sh", code="echo $((6 * 7))").text
    assert "status 3" in model.eval(language="bash", code="exit 3").text


def test_eval_keeps_a_shell_in_the_daemon(cli):
    cli.run("eval", "-l", "bash", "v=1")
    assert cli.run("eval", "-l", "bash", "echo $v; false", exits=1).stdout == "1\n"


def test_run_takes_shell_scripts_and_skips_shell_fences_unless_asked(runs, workspace):
    (workspace / "a.md").write_text("```py\nprint(1)\n```\n```sh\nv=2; echo $v\n```\n")
    (workspace / "b.sh").write_bytes(b"\xef\xbb\xbfcat <<END\r\n# %%\r\nEND\r\n")
    (workspace / "c").write_text("#!/usr/bin/env bash\necho ${v-none}\n")

    def outputs(*arguments):
        return [cell["output"] for cell in runs.command("--json", *arguments).finish().events.cells]

    assert outputs("a.md", "b.sh", "c") == ["1\n", "# %%\n", "none\n"]
    assert outputs("--shell", "a.md", "c") == ["1\n", "2\n", "2\n"]


def test_the_python_client_reports_the_exit_code(client):
    cell = client.session("a").run("exit 3", language="bash")
    assert (cell.exit_code, cell.first_line) == (3, "exit 3")
