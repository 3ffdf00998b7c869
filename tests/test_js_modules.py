import json
import os
from pathlib import Path

import pytest
from support.js import STUCK, error, stopped, value

PACKAGES = Path(__file__).resolve().parent.parent / "node_modules"


@pytest.fixture
def files(workspace):
    def put(contents):
        for name, text in contents.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)

    return put


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        (
            "import { chunk, groupBy } from 'lodash-es'; groupBy(chunk([1, 2, 3], 2), 'length')",
            "{ '1': [ [ 3 ] ], '2': [ [ 1, 2 ] ] }",
        ),
        (
            (
                "import { addDays, format } from 'date-fns'; "
                "format(addDays(new Date(2024, 1, 28), 2), 'PP')"
            ),
            "'Mar 1, 2024'",
        ),
        (
            (
                "import { z } from 'zod'; z.object({ n: z.number() }).safeParse({ n: '' "
                "}).error.issues[0].code"
            ),
            "'invalid_type'",
        ),
    ],
    ids=["lodash-es", "date-fns", "zod"],
)
def test_npm_packages_work(manager, workspace, code, wanted):
    assert PACKAGES.is_dir(), "run scripts/test, which installs the packages"
    (workspace / "node_modules").symlink_to(PACKAGES)
    manager.open(read=[PACKAGES])
    assert value(manager, code) == wanted


def test_a_package_is_found_as_its_manifest_says(manager, files):
    files(
        {
            "node_modules/@a/b/package.json": json.dumps(
                {
                    "exports": {"./x": {"require": "./no.cjs", "import": "./x.js"}},
                    "imports": {"#own": "./own.js"},
                }
            ),
            "node_modules/@a/b/x.js": "export { own } from '#own'; export { inner } from 'dep'",
            "node_modules/@a/b/own.js": "export const own = 1",
            (
                "node_modules/@a/b/node_modules/dep/package.json"
            ): '{"main": "no.cjs", "module": "yes.js"}',
            "node_modules/@a/b/node_modules/dep/yes.js": "export const inner = 2",
        }
    )
    assert value(manager, "import { own, inner } from '@a/b/x'; own + inner") == "3"
    assert "not exported" in error(manager, "import '@a/b/own.js'")["message"]


def test_an_unchanged_module_runs_once(manager, files):
    files({"m.js": "print('ran'); export const list = []", "other.js": "export * from './m.js'"})
    assert manager.js("import { list } from './m.js'; list.push(1)")["output"] == "ran\n"
    cell = manager.js(
        "import * as other from './other.js'; import { list } from './m'; [list, other.list]"
    )
    assert (cell["value"], cell["output"]) == ("[ [ 1 ], [ 1 ] ]", "")


def test_a_change_reloads_the_module_and_all_that_import_it(manager, files, workspace):
    files(
        {
            "a.js": (
                "import { n } from './leaf.js'; import './still.js'; import './b.js'; "
                "export const a = n"
            ),
            "b.js": "import './a.js'; export { n as b } from './leaf.js'",
            "c.js": "export { n as c } from './leaf.js'",
            "leaf.js": "export const n = 1",
            "still.js": "print('still')",
        }
    )
    both = (
        "import { a } from './a.js'; import { b } from './b.js'; "
        "import { c } from './c.js'; [a, b, c]"
    )
    assert value(manager, both) == "[ 1, 1, 1 ]"
    before = (workspace / "leaf.js").stat()
    files({"leaf.js": "export const n = 2"})
    os.utime(workspace / "leaf.js", ns=(before.st_atime_ns, before.st_mtime_ns))
    cell = manager.js(both)
    assert (cell["value"], cell["output"]) == ("[ 2, 2, 2 ]", "")


def test_a_cell_can_import_what_it_has_just_written(manager):
    code = """
        const seen = [await import('local://m.js').catch(error => error.code)]
        for (const path of ['./m.js', './m.js', 'local://m.js']) {
            await write(path, `export default ${seen.length}`)
            seen.push((await import(path)).default)
        }
        seen
    """
    assert value(manager, code) == "[ 'ENOENT', 1, 2, 3 ]"


def test_a_module_that_failed_can_be_imported_once_it_is_mended(manager, files):
    files({"top.js": "export * from './m.js'"})
    code = "import { n } from './top.js'; n"
    assert "./m.js" in error(manager, code)["message"]
    files({"m.js": "export const n = 1\nlet let = ("})
    failure = error(manager, code)
    assert failure["name"] == "SyntaxError"
    assert "let let = (" in failure["traceback"]
    files({"m.js": "export const n = later"})
    assert error(manager, code)["name"] == "ReferenceError"
    value(manager, "globalThis.later = 5")
    assert value(manager, code) == "5"


def test_a_rollback_forgets_the_modules_that_the_cell_loaded(manager, files):
    files({"old.js": "export const list = []", "new.js": "print('ran')"})
    value(manager, "(await import('./old.js')).list.push(1)")
    stopped(manager, f"import './new.js'; {STUCK}")
    cell = manager.js("import './new.js'; (await import('./old.js')).list")
    assert (cell["value"], cell["output"]) == ("[ 1 ]", "ran\n")


def test_a_module_may_await_import_and_know_its_place(manager, files, workspace):
    files(
        {
            "my lib/m.js": (
                "await new Promise(setImmediate); "
                "export const meta = import.meta, load = () => import('./n.js')"
            ),
            "my lib/n.js": "\ufeff#!/usr/bin/env node\r\nexport default 3\r\n",
        }
    )
    value(manager, "import { meta, load } from './my lib/m.js'")
    assert value(manager, "(await load()).default") == "3"
    assert manager.js("print(meta.url)")["output"] == f"{(workspace / 'my lib/m.js').as_uri()}\n"
    assert value(manager, "(await import(new URL('n.js', meta.url))).default") == "3"


def test_json_is_a_module(manager, files):
    files({"d.json": '\ufeff{"__proto__": 1, "a": [2]}', "bad.json": "{a: 1}"})
    assert (
        value(manager, "import d from './d.json' with { type: 'json' }; Object.values(d)")
        == "[ 1, [ 2 ] ]"
    )
    assert "bad.json is not JSON" in error(manager, "import './bad.json'")["message"]


@pytest.mark.parametrize(
    ("specifier", "advice"),
    [
        ("node:child_process", "`node` in a bash cell"),
        ("https", "use fetch"),
        ("./addon.node", "`node` in a bash cell"),
        ("./view.tsx", "only JavaScript"),
        ("./bad.ts", "bad.ts:2:8 is not TypeScript"),
        ("absent", "Install it"),
        ("./absent.js", "no such file"),
        ("https://example.invalid/m.js", "over the network"),
        ("cellkeep:native.js", "cellkeep:native.js"),
    ],
)
def test_what_cannot_be_loaded_says_why(manager, files, specifier, advice):
    files({"addon.node": "", "view.tsx": "", "bad.ts": "\nlet a: = 1"})
    assert advice in error(manager, f"import x from '{specifier}'")["message"]
    assert advice in error(manager, f"require('{specifier}')")["message"]


def test_typescript_files_are_modules(manager, files):
    files(
        {
            "main.ts": (
                "import type { Absent } from './types'; import { Color } from './color.mjs'\n"
                "export const red: Color = Color.Red\n"
                "export function fail(value: any): never {\n  return value.field\n}"
            ),
            "color.mts": "export enum Color { Red = 3 }",
            "old.cts": "const n: number = require('./main').red; module.exports = n + 1",
        }
    )
    assert value(manager, "import { red, fail } from './main.ts'; red") == "3"
    assert (
        value(manager, "[require('./old.cts'), (await import('./old.cts')).default]") == "[ 4, 4 ]"
    )
    assert "main.ts:4:" in error(manager, "fail(null)")["traceback"]


def test_a_package_may_import_a_missing_module_until_it_calls_it(manager, files):
    files(
        {
            "node_modules/p/index.mjs": (
                "import { execSync } from 'child_process'; import http from 'http'; "
                "class Agent extends http.Agent {}; export const one = 1, run = () => execSync()"
            )
        }
    )
    assert value(manager, "import { one, run } from 'p'; one") == "1"
    message = error(manager, "run()")["message"]
    assert "child_process.execSync" in message
    assert "`node` in a bash cell" in message


def test_require_reloads_what_has_changed_and_all_that_needs_it(manager, files):
    files(
        {
            "top.js": "require('./still'); exports.n = require('./leaf.json')",
            "still.js": "print('still')",
            "leaf.json": "1",
        }
    )
    both = "[require('./top').n, (await import('./top.js')).n]"
    cell = manager.js(both)
    assert (cell["value"], cell["output"]) == ("[ 1, 1 ]", "still\n")
    files({"leaf.json": "2"})
    cell = manager.js(both)
    assert (cell["value"], cell["output"]) == ("[ 2, 2 ]", "")


def test_a_stop_leaves_no_half_of_a_required_module(manager, files):
    files(
        {"m.js": "exports.a = 1; if (!globalThis.go) { print('ready'); for (;;); } exports.b = 2"}
    )
    assert stopped(manager, "require('./m')")["kernelState"] == "kept"
    assert value(manager, "var go = true; require('./m')") == "{ a: 1, b: 2 }"


def test_a_stop_while_a_builtin_loads_leaves_it_whole(manager):
    # The library calls this as it loads, and so is inside its first run when the stop comes.
    code = """
        const { setPrototypeOf } = Object
        Object.setPrototypeOf = (...args) => {
            Object.setPrototypeOf = setPrototypeOf
            print('ready')
            for (;;);
        }
        Buffer
    """
    assert stopped(manager, code)["kernelState"] == "rolledBack"
    assert value(manager, "Buffer.from('a')") == "<Buffer 61>"


def test_an_error_in_a_required_file_shows_its_line(manager, files):
    files({"m.js": "exports.f = () => {\n  null.field\n}", "bad.cjs": "1\nlet let = ("})
    traceback = error(manager, "require('./m').f()")["traceback"]
    assert "m.js:2:" in traceback
    assert "null.field" in traceback
    assert "let let = (" in error(manager, "require('./bad.cjs')")["traceback"]


def test_require_takes_an_es_module_unless_it_awaits_or_is_in_a_cycle(manager, files):
    files(
        {
            "plain.js": "export const list = []",
            "throws.mjs": "throw new RangeError('no')",
            "waits.mjs": "await new Promise(setImmediate)",
            "linking.mjs": "import './back.cjs'",
            "back.cjs": "require('./linking.mjs')",
            "running.mjs": "globalThis.require('./running.mjs')",
        }
    )
    assert value(manager, "require('./plain').list === (await import('./plain')).list") == "true"
    cell = manager.js("try { require('./throws.mjs') } catch (error) { error.name }")
    assert (cell["value"], cell["output"]) == ("'RangeError'", "")
    assert "awaits" in error(manager, "require('./waits.mjs')")["message"]
    assert "cycle" in error(manager, "import './linking.mjs'")["message"]
    assert "cycle" in error(manager, "import './running.mjs'")["message"]


def test_a_module_that_only_mentions_commonjs_loads(manager, files):
    files({"m.js": "// was module.exports = require('x')\nexport default 1"})
    assert value(manager, "(await import('./m.js')).default") == "1"


@pytest.mark.parametrize("specifier", ["../outside.js", "./link.js"])
def test_imports_obey_the_sandbox(manager, workspace, tmp_path, specifier):
    (tmp_path / "outside.js").write_text("export default 1")
    (workspace / "link.js").symlink_to(tmp_path / "outside.js")
    code = f"(await import('{specifier}')).default"
    assert "`read` setting" in error(manager, code)["message"]
    manager.open("granted", read=[tmp_path / "outside.js"])
    assert value(manager, code, session="granted") == "1"


def test_importing_a_fifo_does_not_block(manager, workspace):
    os.mkfifo(workspace / "pipe.js")
    assert "pipe.js" in error(manager, "import './pipe.js'")["message"]
