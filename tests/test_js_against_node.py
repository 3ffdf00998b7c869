"""The same JavaScript in cells and under Node."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.js_programs import Program

SCRIPTS = Path(__file__).resolve().parent.parent / "fixtures/javascript"
PACKAGES = SCRIPTS.parent.parent / "node_modules"
# Set it for a longer run.
SCALE = int(os.environ.get("CELLKEEP_TEST_SCALE", "1"))

# Not UTC, so that local time and UTC cannot be confused.
ZONE = "America/New_York"

RUN_WHOLE = """
(async () => {
  const results = []
  for (const program of JSON.parse(fs.readFileSync(0))) {
    let output = ''
    const log = (...args) => { output += util.format(...args) + '\\n' }
    const value = await vm.runInNewContext(program, { console: { log } })
    results.push([output, value === undefined ? null : util.inspect(value)])
  }
  console.log(JSON.stringify(results))
})()
"""


def node(*arguments, stdin, cwd=None):
    environment = {"PATH": os.environ["PATH"], "TZ": ZONE, "LC_ALL": "en_US.UTF-8"}
    done = subprocess.run(
        ["node", *arguments],
        input=stdin.encode(),
        env=environment,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=90,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout.decode()


def assert_same_output(serve, script, cwd=None):
    """Node runs in `cwd`, and the cell in the workspace."""
    manager = serve(env={"TZ": ZONE})
    manager.open(headBytes=1 << 20, maxColumns=1 << 16, read=[PACKAGES.resolve()])
    cell = manager.js(script, timeout=90)
    assert cell["state"] == "completed", cell.get("error", cell)
    assert cell["output"].split("\n") == node("-", stdin=script, cwd=cwd).split("\n")


def test_a_program_split_into_cells_does_what_it_does_whole(manager):
    programs = [Program(seed) for seed in range(40 * SCALE)]
    wholes = json.dumps([program.whole() for program in programs])
    for program, expected in zip(
        programs, json.loads(node("-e", RUN_WHOLE, stdin=wholes)), strict=True
    ):
        output = ""
        for number, code in enumerate(program.cells()):
            cell = manager.js(code, reset=number == 0)
            assert cell["state"] == "completed", (code, cell["error"])
            output += cell["output"]
        assert [output, cell.get("value")] == expected, program.whole()


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_generated_values_look_as_in_node(serve, seed):
    assert_same_output(serve, (SCRIPTS / "values.js").read_text() + f"printValues({seed}, 500)")


@pytest.mark.parametrize(
    "name", ["console", "web", "language", "locale", "files", "commonjs", "node-modules"]
)
def test_globals_and_modules_behave_as_in_node(serve, tmp_path, name):
    (tmp_path / "node").mkdir()
    assert_same_output(serve, (SCRIPTS / f"{name}.js").read_text(), tmp_path / "node")


@pytest.mark.parametrize("seed", range(SCALE))
def test_generated_texts_are_the_same_dates_as_in_node(serve, seed):
    assert_same_output(serve, (SCRIPTS / "dates.js").read_text() + f"printDates({seed}, 3000)")


@pytest.mark.parametrize(
    "name", ["lodash", "papaparse", "js-yaml", "cheerio", "dayjs", "zod", "csv-parse", "xlsx"]
)
def test_a_package_does_its_job_as_in_node(serve, workspace, tmp_path, name):
    assert (PACKAGES / name).is_dir(), "run scripts/test, which installs the packages"
    for folder in workspace, tmp_path / "node":
        folder.mkdir(exist_ok=True)
        (folder / "node_modules").symlink_to(PACKAGES.resolve())
    script = (SCRIPTS / "packages.js").read_text() + f"JOBS[{name!r}]()"
    assert_same_output(serve, script, tmp_path / "node")
