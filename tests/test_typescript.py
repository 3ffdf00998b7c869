"""TypeScript cells, which run in the JavaScript kernel."""

import subprocess
from pathlib import Path

import pytest
from support.client import PATIENCE, Refusal
from support.runs import fence

ROOT = Path(__file__).resolve().parent.parent


def ts(manager, code, **params):
    return manager.call("run", language="ts", code=code, **{"timeout": PATIENCE - 10, **params})


def test_cells_share_the_javascript_kernel(manager):
    manager.call("subscribe")
    manager.open(setup={"js": "const one = 1", "typescript": "const two: number = one + 1"})
    cell = ts(manager, "enum E { A = two }\nconst n: number = given", inputs={"given": 40})
    assert (cell["language"], cell["state"], cell.get("value")) == ("ts", "completed", None)
    assert manager.js("n + E.A")["value"] == "42"
    assert ts(manager, "enum E { B }\n{ E, n: n as 1 }", result="json")["json"] == {
        "E": {"0": "B", "B": 0},
        "n": 40,
    }
    assert "n" in [it["name"] for it in manager.call("variables", language="ts")["variables"]]
    assert {it["language"] for it in manager.events if it["type"] == "cell_start"} == {"js", "ts"}

    spinning = ts(manager, "print('ready'); for (let i: number = 0; ; ) {}", timeout=0)
    manager.until_output(spinning, "ready")
    with pytest.raises(Refusal, match="busy"):
        manager.js("1")
    assert manager.call("stop", cellId=spinning["runId"])["kernelState"] == "kept"
    assert ts(manager, "n")["value"] == "40"


def test_a_cell_prints_what_tsc_and_node_do(manager, tmp_path):
    source = ROOT / "fixtures/typescript/syntax.ts"
    flags = ["--noCheck", "--target", "es2022", "--outDir", tmp_path]
    subprocess.run([ROOT / "node_modules/.bin/tsc", *flags, source], cwd=tmp_path, check=True)
    expected = subprocess.check_output(["node", tmp_path / "syntax.js"], text=True)
    cell = ts(manager, source.read_text())
    assert (cell.get("error"), cell["output"]) == (None, expected)


def test_errors_keep_their_lines_and_columns(manager):
    code = """interface A {
        a: 1
    }
    enum E {
        A,
    }
    function fail<T>(a: T): never { throw new RangeError('no') }
    fail<1>(1)"""
    traceback = ts(manager, code)["error"]["traceback"]
    plain = code.splitlines()[6].replace("<T>(a: T): never", "   (a   )       ")
    place = manager.js("\n" * 6 + plain + "\nfail()")["error"]["traceback"].split(">")[1][:6]
    assert place.startswith(":7:") and place in traceback
    assert "function fail<T>(a: T): never" in traceback and ">:8:" in traceback


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("let a: = 1", "Unexpected token"),
        ("namespace N { export const a = 1 }", "Use a module or an object"),
        ("export = 1", "export default"),
        ("if (1) { import type A from 'a' }", "must stand at the top level"),
        ("@sealed class A {}", "Decorators are not supported"),
        ("class A extends B { constructor(public a) { if (a) super() } }", "must call super()"),
        ("f<(a=" * 60, "nested too deeply"),
    ],
)
def test_what_cannot_be_stripped_is_a_syntax_error(manager, code, said):
    cell = ts(manager, f"print('ran')\n{code}")
    assert (cell["error"]["name"], cell["output"]) == ("SyntaxError", "")
    assert said in cell["error"]["message"] and ">:2:" in cell["error"]["traceback"]


def test_imports_of_types_load_nothing(manager, workspace):
    (workspace / "m.js").write_text("export const a = 1, later = 2")
    code = """import type Absent from './absent.js'
        import { type B, Shape } from './absent.js'
        import { Row, a, type C, later } from './m.js'
        export type { D } from './absent.js'
        const row: Row & Shape = a; row"""
    assert ts(manager, code)["value"] == "1"
    assert ts(manager, "later")["value"] == "2"


def test_run_takes_scripts_and_only_the_fences_asked_for(runs):
    script = "// %%\nconst a: number = 1\n// %%\nprint(a as 1)\n"
    assert runs.json(script, name="a.ts").events.output == "1\n"
    text = fence("print('js')", "js") + fence("print('ts' as string)", "typescript")
    assert runs.json(text).events.output == "js\n"
    assert runs.json(text, "--fences", "ts").events.output == "js\nts\n"
    assert "--fences" in runs.text(fence("1", "ts")).stderr

    slow = "await new Promise(done => setTimeout(done, 300)); globalThis.a = 1"
    text = fence(slow, "js timeout=0 on_timeout=detach") + fence("print(a!)", "ts")
    assert runs.json(text, "--fences", "ts").events.output == "1\n"
