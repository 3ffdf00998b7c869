"""What `cellkeep run` does with cells that succeed, fail and detach."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import LINGER, STUCK, fence, until_file

TOUR = Path(__file__).resolve().parent.parent / "fixtures/tour.md"
SEGFAULT = "import ctypes; ctypes.string_at(0)"


def test_the_tour_runs_from_any_folder_and_leaves_nothing(runs, workspace, tmp_path, state_dir):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    bare = {"VIRTUAL_ENV": "", "CELLKEEP_PYTHON": sys._base_executable, "TMPDIR": str(temporary)}
    run = runs.command(TOUR, env=bare).finish()
    assert (run.code, run.stderr) == (0, ""), run.stdout
    rest = run.stdout
    for text in [
        "728 rides in 9 rows",
        "detached",
        "Notice: A slow Python cell detaches",
        "1066 rides in four years",
        "cancelled at its hard limit of 2 s, as expected",
        "{'Harbour': 341, 'Market': 284, 'Observatory': 103}",
        "the clerk counts 233 rides on Monday",
        "SIGSEGV",
        "rolled back",
        "9 rows; the busiest was Harbour on Wed",
        "the clerk counts 250 rides on Monday",
        "the fork has 0 rows, and its clerk counts 244 rides on Tuesday",
        "The original still has 9 rows",
        "after the undo there are 9 rows again",
        "10 completed, 2 failed as expected",
    ]:
        assert text in rest, run.stdout
        rest = rest.partition(text)[2]
    assert "Observatory 29.3 minutes a ride" in run.stdout
    assert not [*workspace.iterdir(), *temporary.iterdir(), *state_dir.rglob("rides.csv")]


def test_a_good_run_has_the_protocols_events_between_its_opening_and_closing(runs):
    run = runs.json("# Sums\n\n" + fence("x = 6; print(x)") + fence("x * 7") + fence("[1]", "js"))
    events = run.events
    assert (run.code, run.stderr, events.error) == (0, "", None)
    assert events[0]["schemaVersion"] == "1"
    assert isinstance(events[-1]["durationMs"], int)
    assert all(event["session"] == "default" and event["timestamp"] > 1e12 for event in events)
    assert [(cell["cellId"], cell["summary"], cell.get("value")) for cell in events.cells] == [
        ("cells.md:3", "Sums", None),
        ("cells.md:7", "Sums", "42"),
        ("cells.md:11", "Sums", "[ 1 ]"),
    ]
    assert (events.output, events.of("output")[0]["cellId"]) == ("6\n", "cells.md:3")


@pytest.mark.parametrize(
    ("cell", "flags", "reason", "code"),
    [
        (fence("1 / 0"), [], "cell_error", "error"),
        (fence("throw new Error('no')", "js"), [], "cell_error", "error"),
        (fence(LINGER, "py timeout=0.2"), [], "timeout", "timeout"),
        (fence(LINGER), ["--timeout", "0.2"], "timeout", "timeout"),
        (fence(LINGER, "py hard_limit=0.2"), [], "timeout", "hardLimit"),
        (fence(SEGFAULT), [], "crash", "crash"),
        (
            fence("const all = []; while (all.length < 200) all.push(new Uint8Array(2e6))", "js"),
            ["--memory-mb", "32"],
            "oom",
            "memory",
        ),
        (fence("1", "py expect=error"), ["--python", "/no/python"], "crash", "crash"),
    ],
)
def test_a_failure_ends_the_run_with_its_reason(runs, cell, flags, reason, code):
    run = runs.json(cell + fence("'unreached'"), *flags)
    error = run.events.error
    assert (run.code, error["reason"], error["code"]) == (1, reason, code)
    assert len(run.events.of("cell_start")) == 1
    assert "cells.md:1" in error["message"]
    assert run.stderr == f"cellkeep: {error['message']}\n"


def test_a_run_that_ends_while_its_kernel_starts_leaves_no_folder(runs, state_dir):
    for step in range(1, 61):
        run = runs.json(fence(LINGER, f"py timeout={step / 5000}"))
        assert run.stderr == f"cellkeep: {run.events.error['message']}\n"
        assert list(state_dir.glob("tmp/*")) == []


def test_keep_going_runs_the_rest_and_the_first_cause_stands(runs):
    run = runs.json(fence("1 / 0") + fence(SEGFAULT) + fence("'reached'"), "--keep-going")
    assert (run.code, run.events.error["reason"]) == (1, "cell_error")
    assert run.events.cells[-1]["value"] == "'reached'"
    assert "cells.md:5" in run.stderr
    assert "cells.md:5" not in run.events.error["message"]


def test_expected_failures_are_reported_and_leave_the_run_good(runs):
    run = runs.text(
        fence("1 / 0", "py expect=error")
        + fence(LINGER, "py hard_limit=0.3 timeout=0 expect=error")
        + fence("'fine'", "py expect=error")
    )
    assert (run.code, run.stderr) == (0, "")
    for text in ["ZeroDivisionError", "hard limit of 0.3 s, as expected", "an error was expected"]:
        assert text in run.stdout


def test_the_other_language_goes_on_while_a_busy_kernel_is_waited_for(runs):
    run = runs.json(
        fence(until_file("go") + "x = 1", "py timeout=0.05 on_timeout=detach")
        + fence("await write('go', '')", "js")
        + fence("x + 1")
    )
    assert run.code == 0
    steps = [
        (event["type"], event.get("notice", event)["cellId"])
        for event in run.events
        if event["type"] in ("cell_start", "cell_detached", "notice")
    ]
    assert steps == [
        ("cell_start", "cells.md:1"),
        ("cell_detached", "cells.md:1"),
        ("cell_start", "cells.md:7"),
        ("notice", "cells.md:1"),
        ("cell_start", "cells.md:11"),
    ]
    assert run.events.cells[-1]["value"] == "2"


@pytest.mark.parametrize(
    ("code", "options", "exit_code"), [("1", "", 0), ("1 / 0", "", 1), (STUCK, "hard_limit=1", 1)]
)
def test_the_run_waits_for_the_last_notice_and_counts_it(runs, code, options, exit_code):
    run = runs.json(fence(code, f"py timeout=0 {options}"))
    assert (run.code, bool(run.events.error)) == (exit_code, bool(exit_code))
    assert len(run.events.of("notice")) == 1


def test_a_failure_cancels_detached_cells_and_shows_their_notices(runs):
    run = runs.json(fence(LINGER, "py timeout=0") + fence("null.x", "js") + fence("'unreached'"))
    assert (run.code, run.events.error["reason"]) == (1, "cell_error")
    assert [event["notice"]["cell"]["state"] for event in run.events.of("notice")] == ["cancelled"]
    assert len(run.events.of("cell_start")) == 2
    assert run.stderr.count("\n") == 1


def test_more_cells_may_detach_than_notices_may_wait(runs):
    run = runs.json(fence("1", "js timeout=0") * 1010)
    assert (run.code, len(run.events.of("notice"))) == (0, 1010)


def test_the_on_timeout_setting_replaces_the_default(runs):
    cell = fence("import time; time.sleep(0.2)", "py timeout=0.01")
    run = runs.json(cell, "--on-timeout", "detach")
    assert (run.code, len(run.events.of("cell_detached"))) == (0, 1)


def test_reset_empties_the_kernel(runs):
    run = runs.json(fence("x = 1") + fence("'x' in globals()", "py reset"))
    assert run.events.cells[-1]["value"] == "False"


def test_files_run_in_order_in_the_same_kernels(runs, workspace):
    (workspace / "second.py").write_text("print(x + 1)")
    assert runs.json(fence("x = 1"), "second.py").events.output == "2\n"


@pytest.mark.parametrize(
    ("name", "content", "exit_code"),
    [
        ("a.py", "import sys\nsys.exit()", 0),
        ("a.py", "import sys\nif __name__ == '__main__':\n    sys.exit(0)", 0),
        ("a.py", "import sys\nsys.exit(3)", 1),
        ("a.py", "# %%\nraise SystemExit(0)\n# %%\nprint('unreached')", 1),
    ],
)
def test_a_script_may_end_with_a_clean_exit(runs, name, content, exit_code):
    assert runs.text(content, name=name).code == exit_code


def test_tracebacks_give_the_files_line_numbers(runs):
    cells = "Text.\n\n" + fence("x = 0\n1 / x") + fence("let y;\ny.z", "js")
    python, javascript = runs.json(cells, "--keep-going").events.cells
    assert "line 5" in python["error"]["traceback"]
    assert ":10:" in javascript["error"]["traceback"]


def test_an_operator_can_stop_a_cell_and_no_option_excuses_that(runs, binary, environment):
    run = runs.start(fence(f"print('up'); {LINGER}", "py expect=error"), "--json").until('"up')
    run_id = run.events.of("cell_start")[0]["runId"]
    subprocess.run([binary, "stop", run_id], env=environment, check=True, capture_output=True)
    error = run.finish().events.error
    assert (run.code, error["reason"], error["code"]) == (1, "interrupted", "stop")


@pytest.mark.parametrize("flags", [["--timeout", "-1"], ["missing.md"], ["--images", "cells.md/x"]])
def test_bad_usage_exits_2_and_still_closes_the_events(runs, flags):
    run = runs.json(fence("1"), *flags)
    assert (run.code, run.events.error["code"], len(run.events)) == (2, "usage", 3)
    assert json.loads(run.stdout.splitlines()[-1])["error"] in run.stderr
