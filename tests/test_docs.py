"""The README and docs/ are true: their examples give what they show, and their links resolve.

The examples under one heading run in order, in a new workspace. A fence's label says what it holds:

    console           `$ COMMAND` lines with their output; `# exits with N` if that is not 0
    python            a program; the comment after each `print` is what that prints
    py, js, ts, bash  a cell
    text              directly after a program or a cell, its output
    toml              the config file
    agent FLAGS       `> eval ARGUMENTS` lines with the replies of a new `cellkeep mcp FLAGS`
    jsonrpc           `-->` and `<--` lines of `cellkeep serve --stdio`
    LABEL file=NAME   a file in the workspace

After the label, `strict` asks for user namespaces, and a word of `NEEDS` for something outside
cellkeep. In output, `...` stands for any text, and cells' ids, times and sizes may differ.
A block that cannot run here is followed by `NOT_RUN` and the reason, and is only checked.
"""

import ast
import json
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
import tomllib
from support.client import PATIENCE
from support.manual import NOT_RUN, PAGES, ROOT, anchors, links, prose, sections
from support.reader import Reader

SECTIONS = [section for page in PAGES for section in sections(page.name, page.read_text())]
EXAMPLES = [example for section in SECTIONS for example in section.examples]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
MOST_NOT_RUN = 15


def a_web_server(request, reader):
    reader.real["127.0.0.1:8000"] = request.getfixturevalue("web")().host
    return {}


def a_package_index(request, reader):
    request.getfixturevalue("index").add_wheel("tabulate")
    variables = request.getfixturevalue("user").variables
    return variables | {"PATH": f"{Path(shutil.which('cellkeep')).parent}:{variables['PATH']}"}


def papaparse(request, reader):
    shutil.copytree(
        ROOT / "node_modules/papaparse", reader.cli.workspace / "node_modules/papaparse"
    )
    return {}


def a_file_server(request, reader):
    notes = request.getfixturevalue("tmp_path") / "notes"
    notes.mkdir()
    (notes / "today.md").write_text("Feed the otters.\n")
    reader.real["/srv/notes"] = str(notes)
    reader.real["mcp-server-filesystem"] = str(ROOT / "node_modules/.bin/mcp-server-filesystem")
    return {}


# Each prepares something, and returns the variables to set or, with None, to remove.
NEEDS = {
    "web": a_web_server,
    "index": a_package_index,
    "papaparse": papaparse,
    "file-server": a_file_server,
    "r": lambda *_: {"JUPYTER_PATH": TARGET / "tools/jupyter/share/jupyter"},
}


@pytest.fixture
def reader(as_installed, cli, agent, environment, monkeypatch):
    # On a loaded machine, a cell that gives way to a stop must not be killed for being late.
    monkeypatch.setenv("CELLKEEP_INTERRUPT_GRACE", str(PATIENCE))
    return Reader(cli, agent, Path(environment["XDG_CONFIG_HOME"], "cellkeep/config.toml"))


def case(section):
    marks = [pytest.mark.namespaces] if "strict" in section.words else []
    return pytest.param(section, id=section.name, marks=marks)


@pytest.mark.parametrize(
    "section", [case(it) for it in SECTIONS if any(example.is_run for example in it.examples)]
)
def test_an_example_gives_what_the_page_shows(section, reader, request, monkeypatch):
    for need in sorted(section.words & NEEDS.keys()):
        for name, value in NEEDS[need](request, reader).items():
            monkeypatch.delenv(name, raising=False)
            if value is not None:
                monkeypatch.setenv(name, str(value))
    for example in section.examples:
        if example.is_run:
            print(f"Following {example.place}")
            reader.follow(example)


def leads_nowhere(folder, target):
    path, _, anchor = target.partition("#")
    file = folder / path
    return not file.exists() or bool(anchor and anchor not in anchors(file.read_text()))


def test_every_link_of_the_manual_resolves():
    broken = [
        f"{page.name}: {target}"
        for page in PAGES
        for target in links(page.read_text())
        if leads_nowhere(page.parent, page.name + target if target[0] == "#" else target)
    ]
    assert not broken


def test_every_page_that_the_source_names_exists():
    named = []
    for folder, folders, files in os.walk(ROOT):
        left_out = ("target", "node_modules", "__pycache__", "corpus", "docs")
        folders[:] = [name for name in folders if name[0] != "." and name not in left_out]
        for file in (Path(folder, name) for name in files):
            if file.suffix in (".rs", ".py", ".js", ".toml", ".sh", ".bash", ".service", ""):
                text = file.read_text(errors="replace")
                targets = re.findall(r'(?:\bdocs/|see: ")([\w-]+\.md(?:#[\w-]+)?)', text)
                named += [(file, target) for target in targets]
    assert len(named) > 10
    assert not [(file, target) for file, target in named if leads_nowhere(ROOT / "docs", target)]


def test_the_readme_lists_every_page():
    listed = {target.partition("#")[0] for target in links(PAGES[0].read_text())}
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= listed


@cache
def help_of(binary, command):
    return subprocess.run([binary, command, "--help"], capture_output=True, text=True).stdout


def assert_known(binary, text):
    """Each `cellkeep COMMAND` in the text exists, and has the flags that follow it."""
    for command, rest in re.findall(r"(?:^|-- |\| |&& )cellkeep ([a-z]+)([^#|\n]*)", text, re.M):
        assert help_of(binary, command), f"there is no {command}: {text}"
        for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", rest):
            assert re.search(rf" {flag}[ ,\[\n]", help_of(binary, command)), f"{flag}: {text}"


def commands_in(table):
    """What another program's config file tells it to start."""
    if "command" in table:
        yield " ".join([table["command"], *table["args"]])
    for inner in table.values():
        if isinstance(inner, dict):
            yield from commands_in(inner)


def test_an_example_that_is_not_run_is_well_formed(binary):
    examples = [example for example in EXAMPLES if not example.is_run]
    assert len(examples) <= MOST_NOT_RUN
    for example in examples:
        print(f"Checking {example.place}")
        if example.kind == "python":
            ast.parse(example.text)
        elif example.kind == "sh":
            subprocess.run(["bash", "-n"], input=example.text, text=True, check=True)
            assert_known(binary, example.text)
        else:
            parse = {"json": json.loads, "toml": tomllib.loads}[example.kind]
            (command,) = commands_in(parse(example.text))
            assert_known(binary, command)


def test_the_commands_that_sentences_name_exist(binary):
    for page in PAGES:
        for code in re.findall(r"`([^`\n]+)`", prose(page.read_text())):
            # A hint starts so, and is no command.
            if not code.startswith("cellkeep cannot"):
                assert_known(binary, code)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("```console\n$ cellkeep eval 1+1\n3\n```\n", "but this came:\n2"),
        ("```console\n$ cellkeep eval 1/0\n...\n```\n", "returncode=1"),
        ("```python\nprint(1)  # 2\n```\n", "but this came:\n1"),
        ("```js\n1\n```\n", "but this came:\n1"),
        ("```toml\nmemory = 1\n```\n", "memory"),
        ("```text\nstray\n```\n", "nothing runs a 'text' block"),
        ("```sh\ntrue\n```\n", "nothing runs a 'sh' block"),
    ],
)
def test_a_wrong_example_is_caught(reader, block, complaint):
    ((example,),) = [section.examples for section in sections("page", f"# Title\n{block}")]
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(example)


def test_only_the_mark_keeps_a_block_from_running():
    page = f"# Title\n```sh\na\n```\n\n{NOT_RUN}why.</sub>\n\n```sh\nb\n```\n\nNot run.\n"
    assert [example.is_run for example in sections("page", page)[0].examples] == [False, True]
