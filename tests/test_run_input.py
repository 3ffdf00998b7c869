"""`cellkeep run` reads files as people really save them."""

import json
import subprocess

import pytest
from support.runs import fence


def notebook(*cells, **metadata):
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4}, indent=1)


def code(source, **metadata):
    return {"cell_type": "code", "source": source, "metadata": metadata, "outputs": []}


FIRST, SECOND = 'word = """é\nb"""', "print(ascii(word), len(word))"
SAMPLES = {
    "a.md": f"# Title\n\n{fence(FIRST, 'py timeout=60')}Prose.\n\n{fence(SECOND)}",
    "a.py": f"# %% timeout=60\n{FIRST}\n# %% [markdown]\n# Prose.\n#%%\n{SECOND}\n",
    "a.js": "// %%\nconst word = `é\nb`\n//%%\nprint(escape(word), word.length)\n",
    "a.ipynb": notebook(code(FIRST.splitlines(keepends=True)), code(SECOND)),
}
SAVINGS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last line feed": lambda text: text.rstrip().encode(),
}


def expect_sample(run, name):
    assert (run.code, len(run.events.cells)) == (0, 2), run.stderr
    assert run.events.output == ("%E9%0Ab 3\n" if name == "a.js" else "'\\xe9\\nb' 3\n")


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_the_way_of_saving_changes_nothing(runs, name, saving):
    expect_sample(runs.json(SAVINGS[saving](SAMPLES[name]), name=name.upper()), name)


def piped(runs, text, *arguments):
    run = runs.command("--json", *arguments, stdin=subprocess.PIPE)
    with run.process.stdin as stdin:
        stdin.write(text.encode("utf-8-sig"))
    return run.finish()


@pytest.mark.parametrize("name", SAMPLES)
def test_standard_input_is_known_by_its_content(runs, name):
    expect_sample(piped(runs, SAMPLES[name], "-"), name)


@pytest.mark.parametrize(
    ("text", "arguments", "language"),
    [
        ("print(1)", [], "py"),
        ('"""\n```js\nnull.x\n```\n"""\nprint(1)', ["-"], "py"),
        ("console.log(1)", ["--as", "js"], "js"),
        ("#!/usr/bin/env node\nconsole.log(1)", [], "js"),
    ],
)
def test_a_plain_script_on_standard_input_is_one_cell(runs, text, arguments, language):
    events = piped(runs, text, *arguments).events
    assert (events.output, [cell["language"] for cell in events.cells]) == ("1\n", [language])


def test_the_fence_labels_and_attributes_of_other_tools_are_understood(runs):
    labels = [
        *("python", "Python3", " py ", "ipython3", "javascript", "JS", "mjs", "node"),
        *("{python}", "{python setup, echo=FALSE, fig.width=7}", "{.python .numberLines #one}"),
        *("{code-cell} ipython3", 'py title="a b.py" linenums="1" hl_lines="2 3"', "python:a.py"),
        *("js {1,3-4} showLineNumbers", "js{2}", "py app.py", "py,timeout=60"),
        "py timeout = 1m on-timeout=ERROR hardLimit='90s'",
    ]
    run = runs.json("".join(fence("print(1)", label) for label in labels))
    assert (run.stderr, run.events.output) == ("", "1\n" * len(labels))


def test_only_real_cells_of_markdown_run(runs):
    never = "print('never')"
    labels = ["", "bash", "json", "pycon", "py skip", "{python, eval=FALSE}"]
    run = runs.json(
        "---\ntitle: Front matter\n---\n\n~~~py\nprint(1)\n~~~\n\n"
        + "".join(fence(never, label) for label in labels)
        + fence(f"#| eval: false\n{never}", "{python}")
        + f"````md\n{fence(never)}````\n\n<!--\n{fence(never)}-->\n\n    {never}\n\n"
        + "1. In a list:\n\n   ```py\n   if True:\n       print(2)\n   ```\n\n"
        + "> ```py\n> print(3)\n> ```\n\n````py\nprint(len('''\n```'''))\n````\n"
    )
    assert run.events.output == "1\n2\n3\n4\n"
    assert "summary" not in run.events.cells[0]


def test_a_script_is_split_only_at_real_markers(runs):
    script = """\
#!/usr/bin/env python
# A header, which isn't a cell.
#%% Bob's fit with alpha=0.5 timeout=60
text = '''
# %% inside a string
'''
# %%time
if text:
    # %% indented
    print(len(text))
# %% [markdown]
'''Prose.'''
# %% [md]
# ## From prose
# %% tags=["raises-exception", "other"] colab={"a": "b c"}
1 / 0
# %% skip
print("never")
# %%% reset the count
print(len(text))
# %%
"""
    run = runs.json(script, name="a.py")
    assert (run.code, run.events.output) == (0, "22\n22\n")
    assert [(cell["cellId"], cell["summary"]) for cell in run.events.cells] == [
        ("a.py:3", "Bob's fit with alpha=0.5"),
        ("a.py:15", "From prose"),
        ("a.py:19", "reset the count"),
    ]


def test_a_notebooks_tags_metadata_and_magics_apply(runs):
    content = notebook(
        {"cell_type": "markdown", "source": ["# Part *one*\n", "```py\n1\n```"]},
        {"cell_type": "raw", "source": "never"},
        code([]),
        code("1 / 0", tags=["raises-exception"]),
        code("never", tags=["skip-execution"]),
        code("%%time\n2", cellkeep={"timeout": 0}),
        code(["%%javascript\r\n", "[3]"]),
    )
    run = runs.json(content, name="a.ipynb")
    cells = {cell["cellId"]: cell.get("value") for cell in run.events.cells}
    assert (run.code, cells) == (0, {"a.ipynb#4": None, "a.ipynb#6": "2", "a.ipynb#7": "[ 3 ]"})
    assert len(run.events.of("notice")) == 1
    assert run.events.cells[0]["summary"] == "Part one"


def test_a_notebook_may_store_numbers_that_json_lacks(runs):
    numbers = [float("nan"), float("inf"), float("-inf"), -1]
    stored = {"outputs": [{"data": {"application/json": numbers, "text/plain": "é\\"}}]}
    content = notebook(code('"NaN \\" -Infinity"', seen=numbers) | stored, widgets=numbers)
    assert runs.json(content, name="a.ipynb").events.cells[0]["value"] == "'NaN \" -Infinity'"


def test_a_notebook_may_be_in_javascript(runs):
    content = notebook(code("typeof null"), kernelspec={"language": "javascript"})
    assert runs.json(content, name="a.ipynb").events.cells[0]["value"] == "'object'"


MARK = "open('ran', 'w')"
BAD_OPTIONS = {
    "timout=5": 'unknown option "timout". Did you mean timeout?',
    "colour=red": 'unknown option "colour". There are: timeout,',
    "detach": 'unknown option "detach"',
    "timeout": "timeout needs a value",
    "timeout=-1": 'timeout cannot be "-1"',
    "timeout=0,5": 'timeout cannot be "0,5"',
    "timeout=nan": 'timeout cannot be "nan"',
    "hard_limit=0": 'hard_limit cannot be "0"',
    "on_timeout=wait": 'on_timeout cannot be "wait". Give detach or error.',
    "expect=success": 'expect cannot be "success"',
}
BAD_FILES = [
    *(
        ("a.md", fence(MARK) + fence("1", f"py {option}"), f"a.md:5: {message}")
        for option, message in BAD_OPTIONS.items()
    ),
    ("a.py", f"{MARK}\n# %% hardlimt=2\n1", 'a.py:2: unknown option "hardlimt"'),
    ("a.py", f"{MARK}\n'é'".encode("cp1252"), "a.py:2: this is not UTF-8"),
    ("a.py", f"{MARK}\n# %%\n" + "1" * (6 << 20), "a.py:2: the cell has 6291456 bytes"),
    ("a.ipynb", notebook(code(MARK), code("1", cellkeep={"timeout": "x"})), "a.ipynb#2: timeout"),
    ("a.ipynb", notebook(code(MARK))[:-9], "a.ipynb is not a valid notebook: EOF"),
    ("a.ipynb", notebook(code(MARK), kernelspec={"language": "Zz"}), "is a notebook in Zz"),
    ("a.ipynb", notebook({"cell_type": "Code", "source": "1"}), "a.ipynb#1: the cell_type"),
    ("a.ipynb", '{"nbformat": 3, "worksheets": []}', "has notebook format 3"),
    ("a.md", fence("ls", "sh"), "a.md has no cells"),
    ("a.py", "", "a.py has no cells"),
    ("a.csv", MARK, "add --as"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=[b[2] for b in BAD_FILES])
def test_a_bad_file_is_named_before_anything_runs(runs, workspace, name, content, message):
    run = runs.text(content, name=name)
    assert (run.code, run.stdout) == (2, "")
    assert message in run.stderr
    assert not (workspace / "ran").exists()
