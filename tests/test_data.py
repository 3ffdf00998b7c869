"""Inputs, results as data, `finish`, split streams, exit codes, `setEnv` and `setup`."""

import json
import pickle
import sys

import pytest
from support.client import PATIENCE, Refusal

HUGE = 10**400 + 1


def run(manager, language, code, **params):
    params = {"timeout": PATIENCE - 10, **params}
    return manager.call("run", language=language, code=code, **params)


def data(manager, language, code, **params):
    cell = run(manager, language, code, result="json", **params)
    assert cell["state"] == "completed" and "jsonError" not in cell, cell
    return cell["json"]


@pytest.mark.parametrize("language", ["py", "js"])
def test_inputs_come_back_as_they_went_and_last(manager, language):
    value = {"text": "é\n'\"\0", "list": [1, -2.5, None, True, {}], "null": None}
    assert data(manager, language, "[a, b]", inputs={"a": value, "b": None}) == [value, None]
    assert data(manager, language, "a", inputs={"b": 1}) == value
    assert data(manager, language, "b") == 1
    assert data(manager, language, "") is None
    assert "json" not in run(manager, language, "a")


def test_a_javascript_input_takes_the_place_of_any_declaration(manager):
    manager.js("const a = 0; var b = 0; function c() {}")
    assert data(manager, "js", "[a, b, c]", inputs={"a": 1, "b": 2, "c": 3}) == [1, 2, 3]
    assert data(manager, "js", "const a = 4; [a, b]") == [4, 2]


def test_a_shell_gets_text_as_it_is_and_other_values_as_json(manager, workspace):
    text = "a'b\"$(touch ran)`touch ran`\n!x\\"
    run(manager, "bash", "declare -i a; b=(1 2)")
    assert run(manager, "bash", "echo a\ntouch ran", inputs={"UID": "5"})["exitCode"] == 2
    cell = run(manager, "bash", 'printf "%s|%s" "$a" "${b[*]}"', inputs={"a": text, "b": [1, "x"]})
    assert (cell["output"], list(workspace.iterdir())) == (f'{text}|[1,"x"]', [])


@pytest.mark.parametrize(
    ("language", "params", "kind", "message"),
    [
        ("bash", {"inputs": {"a[$(id)]": 1}}, "invalid", "letters, digits"),
        ("py", {"inputs": {"1a": 1}}, "invalid", "no digit first"),
        ("py", {"inputs": [1]}, "invalid", "inputs"),
        ("py", {"inputs": {"a": "x" * (13 << 20)}}, "limit", "12 MiB"),
        ("py", {"result": "yaml"}, "invalid", "result"),
        ("js", {"pickles": {"a": "b"}}, "invalid", "Only a Python cell"),
        ("bash", {"result": "json"}, "invalid", "Only a Python or JavaScript"),
        ("bash", {"inputs": {"a": "\0"}}, "invalid", "NUL"),
    ],
    ids=lambda it: str(it)[:20],
)
def test_a_bad_request_is_refused(manager, language, params, kind, message):
    with pytest.raises(Refusal, match=message) as refusal:
        run(manager, language, "", **params)
    assert refusal.value.kind == kind


def test_a_pickle_is_loaded_in_the_kernel_and_removed(manager, workspace):
    (workspace / "good").write_bytes(pickle.dumps({1, 2}))
    (workspace / "cut").write_bytes(pickle.dumps({1, 2})[:-3])
    assert manager.py("a", pickles={"a": "good"})["value"] == "{1, 2}"
    cell = manager.py("print('ran')", pickles={"b": "cut"})
    assert ("the input 'b'" in cell["error"]["message"], cell["output"]) == (True, "")
    assert list(workspace.iterdir()) == []


PREPARE = """
import dataclasses, datetime as dt, decimal, enum, pathlib, numpy as np, pandas as pd, polars as pl
@dataclasses.dataclass
class Point: x: int; day: dt.date
Colour = enum.Enum('Colour', {'red': 'r'})
"""
PYTHON_DATA = {
    "np.int64(6), np.float32(0.5), np.bool_(True)": [6, 0.5, True],
    "np.array([[1.0, np.nan]])": [[1.0, None]],
    "np.datetime64('2020-01-02T03:04:05', 'ns')": "2020-01-02T03:04:05",
    "dt.datetime(2020, 1, 2, 3), dt.timedelta(minutes=1)": ["2020-01-02T03:00:00", 60],
    "Point(1, dt.date(2020, 1, 2))": {"x": 1, "day": "2020-01-02"},
    "pd.DataFrame({'a': [1, None], 't': pd.to_datetime(['2020-01-02', None])})": [
        {"a": 1, "t": "2020-01-02T00:00:00"},
        {"a": None, "t": None},
    ],
    "pl.DataFrame({'a': [1, None]}), pl.Series([1]), pd.Series([1], dtype='Int64')": [
        [{"a": 1}, {"a": None}],
        [1],
        [1],
    ],
    "b'\\0\\xff', {1}, range(2), {1: 2}": ["AP8=", [1], [0, 1], {"1": 2}],
    "{np.int64(1): {dt.date(2020, 1, 2): np.datetime64('2020-01-03')}, (1, 'a'): 0}": {
        "1": {"2020-01-02": "2020-01-03"},
        '[1,"a"]': 0,
    },
    "decimal.Decimal('0.10'), pathlib.Path('a'), Colour.red": ["0.10", "a", "r"],
}


def test_one_rule_makes_data_of_results_and_of_tools_arguments(manager):
    manager.tools["echo"] = lambda arguments: arguments
    manager.open(tools=[{"name": "echo"}])
    manager.py(PREPARE)
    for code, expected in PYTHON_DATA.items():
        assert data(manager, "py", code) == expected
        assert data(manager, "py", f"tool.echo(x=({code}))['x']") == expected
    code = (
        "[new Map([['a', new Set([1])]]), new Date(0), new Uint8Array([0, 255]), Int32Array.of(1)]"
    )
    expected = [{"a": [1]}, "1970-01-01T00:00:00.000Z", "AP8=", [1]]
    assert data(manager, "js", code) == expected
    assert data(manager, "js", f"(await tool.echo({{x: {code}}})).x") == expected


@pytest.mark.parametrize(
    ("language", "code", "why"),
    [
        ("py", "[object()]", "object"),
        ("py", "float('nan')", "float"),
        ("py", "a = []; a.append(a); a", "Circular"),
        ("py", "a = []\nfor _ in range(200): a = [a]\na", "recursion"),
        ("py", "'x' * (17 << 20)", "16 MiB"),
        ("py", "import numpy; numpy.broadcast_to(0, 10**12)", "16 MiB"),
        ("py", "import pandas; pandas.DataFrame([[1, 2]], columns=['a', 'a'])", "one name"),
        ("js", "new Map([[{}, 1]])", "keys"),
        ("js", "[Promise.resolve(1)]", "Promise"),
        ("js", "() => 1", "function"),
        ("js", "const a = []; a.push(a); a", "circular"),
        ("js", "'x'.repeat(17 << 20)", "16 MiB"),
    ],
)
def test_a_result_that_is_no_data_says_why_and_fails_nothing(manager, language, code, why):
    cell = run(manager, language, code, result="json")
    assert (cell["state"], "json" in cell, "value" in cell) == ("completed", False, True)
    assert why in cell["jsonError"]


def test_integers_are_exact_in_inputs_results_and_tool_calls(manager):
    manager.tools["next"] = lambda arguments: arguments["n"] + 1
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    manager.open(tools=[{"name": "next", "inputSchema": schema}])
    for number in (2**64, 10**30 + 1, -HUGE):
        assert data(manager, "py", "tool.next(n) + 1", inputs={"n": number}) == number + 2
    digits = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        assert manager.py("finish(10**5000)")["json"] == 10**5000
    finally:
        sys.set_int_max_str_digits(digits)


def test_a_detached_cells_data_outlives_the_daemon(cli):
    daemon = cli.serve()
    client = cli.connect()
    client.open(streams="split")
    code = "import sys; print('e', file=sys.stderr); finish(n)"
    cell = run(client, "py", code, timeout=0, inputs={"n": HUGE})
    client.call("wait", cellId=cell["runId"])
    daemon.kill()
    daemon.wait()
    cli.serve()
    (notice,) = cli.connect().call("notices")["notices"]
    assert [notice["cell"][key] for key in ("json", "finished", "stderr")] == [HUGE, True, "e\n"]
    assert "json" not in cli.connect().call("list")["cells"][0]
    assert cli.json("notices")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("py", "x = 1; finish({'a': x}); x = 2"),
        ("py", "x = 1\ntry: finish({'a': x})\nexcept Exception: x = 2"),
        ("py", "x = 1\nasync def f(): finish({'a': x})\nawait f(); x = 2"),
        ("py", "x = 1; parallel([lambda: finish({'a': x})]); x = 2"),
        ("py", "x = 1\ntry: finish({'a': x})\nexcept BaseException: finish(2)"),
        ("js", "let x = 1; try { finish({a: x}) } catch { x = 2 } x = 3"),
        ("js", "let x = 1; setInterval(() => x++, 50_000); await null; finish({a: x}); x = 2"),
        ("js", "let x = 1; await new Promise(() => setTimeout(() => finish({a: x}))); x = 2"),
    ],
)
def test_finish_ends_the_cell_as_completed_with_its_value(manager, language, code):
    cell = run(manager, language, code)
    assert (cell["state"], cell["finished"], cell["json"]) == ("completed", True, {"a": 1}), cell
    assert (cell["output"], cell["kernelState"], cell.get("interruptNote")) == ("", "kept", None)
    after = run(manager, language, "x")
    assert (after["value"], after["output"], "finished" in after) == ("1", "", False)


@pytest.mark.parametrize(
    ("language", "earlier", "later"),
    [
        (
            "py",
            "import threading as t; go = t.Event()\n"
            "old = t.Thread(target=lambda: go.wait() and finish(1)); old.start()",
            "go.set(); old.join(); missing",
        ),
        (
            "js",
            "let go; new Promise(wake => go = wake).then(() => finish(1)); 0",
            "go(); await new Promise(wake => setTimeout(wake)); missing",
        ),
    ],
    ids=["py", "js"],
)
def test_an_earlier_cells_finish_does_not_end_this_one(manager, language, earlier, later):
    run(manager, language, earlier)
    cell = run(manager, language, later)
    assert ("missing" in cell["error"]["message"], "finished" in cell) == (True, False)


BOTH = {
    "py": "import os, sys; print(1); print(2, file=sys.stderr); os.system('echo 3 >&2; echo 4');",
    "js": "console.log(1); console.error(2); console.warn(3); print(4)",
    "bash": "echo 1; echo 2 >&2; /bin/echo 3 >&2; echo 4",
}


@pytest.mark.parametrize("language", BOTH)
def test_streams_are_merged_in_order_unless_they_are_split(manager, language):
    cell = run(manager, language, BOTH[language])
    assert (cell["output"], "stderr" in cell) == ("1\n2\n3\n4\n", False)
    manager.open("split", streams="split")
    cell = run(manager, language, BOTH[language], session="split")
    assert (cell["output"], cell["stderr"]) == ("1\n4\n", "2\n3\n")
    assert run(manager, language, "", session="split")["stderr"] == ""


def test_split_streams_outlive_a_flood_and_a_crash(manager):
    manager.open(streams="split")
    cell = manager.py("import ctypes, os; os.write(2, b'x' * 5_000_000 + b'end'); os.close(2)")
    assert cell["stderr"].endswith("xend") and len(cell["stderr"]) < 70_000
    assert manager.py("ctypes.string_at(0)")["kernelState"] == "rolledBack"
    cell = manager.py(BOTH["py"])
    assert (cell["output"], cell["stderr"]) == ("1\n4\n", "2\n3\n")


@pytest.mark.parametrize(
    ("code", "status", "state"),
    [
        ("import sys; sys.exit(3)", 3, "kept"),
        ("raise SystemExit", 0, "kept"),
        ("raise SystemExit('why')", 1, "kept"),
        ("import os; os._exit(4)", 4, "rolledBack"),
        ("1 / 0", None, "kept"),
    ],
)
def test_a_python_cell_that_exits_has_its_status(manager, code, status, state):
    cell = manager.py(code)
    assert (cell.get("exitCode"), cell["kernelState"]) == (status, state)


def test_set_env_reaches_every_language(serve):
    manager = serve("--set-env", "A=x=1, y", "--set-env", "HOME=/elsewhere")
    codes = {"py": "print(env('A'), env('HOME'))", "js": "print(await env('A'), await env('HOME'))"}
    for language, code in {**codes, "bash": "echo $A $HOME"}.items():
        assert run(manager, language, code)["output"] == "x=1, y /elsewhere\n"


def test_setup_runs_first_in_every_fresh_kernel_and_is_no_cell(manager):
    manager.open(setup={"python": "print('quiet'); n = 1", "js": "let n = 2", "sh": "n=3"})
    assert manager.py("n = 5; import os; os._exit(1)")["kernelState"] == "rolledBack"
    for reset in (False, True):
        assert manager.py("print(n); n += 1", reset=reset)["output"] == "1\n"
    assert (manager.js("n")["value"], run(manager, "bash", "echo $n")["output"]) == ("2", "3\n")
    assert len(manager.call("list")["cells"]) == 5


def test_a_setup_that_fails_or_hangs_is_no_trap(manager):
    manager.open(setup={"py": "1 / 0", "js": "for (;;);"})
    with pytest.raises(Refusal, match=r"(?s)`setup` failed.*ZeroDivisionError"):
        manager.py("1")
    cell = manager.js("1", timeout=0.2)
    assert manager.call("stop", cellId=cell["runId"])["state"] == "cancelled"
    with pytest.raises(Refusal, match="unknown language"):
        manager.open("other", setup={"ruby": "1"})


def test_eval_takes_inputs_and_prints_data(cli):
    words = ["eval", "--input", "a=[1]", "--input", "b=text", "--result", "json"]
    assert json.loads(cli.run(*words, "{'a': a, 'b': b}").stdout) == {"a": [1], "b": "text"}
    assert "object" in cli.run(*words, "object()", exits=1).stderr
