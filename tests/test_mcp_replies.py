"""What a model reads is short, and all that it must know reaches it."""

import json
import re
import subprocess
import sys
from itertools import chain, takewhile
from pathlib import Path

import pytest
from support.agents import GATED, Result
from support.client import PATIENCE, eventually

REPLY_BYTES = 40_000


def size(result):
    return sum(len(text.encode()) for text in result.texts)


def quoted(result, label):
    lines = result.text.partition(f"\n{label}\n")[2].splitlines()
    return [line[2:] for line in takewhile(lambda line: line.startswith("|"), lines)]


@pytest.fixture
def detached_cells(binary, environment):
    """Counts them as an operator does, which takes no notice away."""

    def count():
        listed = subprocess.check_output([binary, "ps", "--json"], env=environment)
        return sum(cell["state"] == "detached" for cell in json.loads(listed)["cells"])

    return count


def test_an_object_is_shown_as_its_text_and_not_its_html(agent):
    model = agent()
    fitted = model.py(
        "from sklearn.linear_model import LinearRegression as L; L().fit([[0], [1]], [0, 1])"
    )
    assert fitted.value == "LinearRegression()" and size(fitted) < 200
    table = model.py("import pandas; display(pandas.DataFrame({'n': [7]}))")
    assert quoted(table, "Display:") == ["   n", "0  7"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("py", "import plotly.graph_objects as go; go.Figure(go.Bar(y=[3])).show()"),
        ("py", "import pandas; pandas.DataFrame({'n': [7]}).style"),
        ("js", "display('<div>hello</div>', { mimeType: 'text/html' })"),
    ],
)
def test_html_without_a_text_is_saved_where_cells_and_the_user_can_open_it(agent, language, code):
    model = agent()
    result = model.eval(language=language, code=code)
    path = re.search(r'saved as "(.*\.html)"', result.text)[1]
    page = Path(path).read_text()
    assert re.search("<div|<table", page) and size(result) < 600
    assert model.py(f"len(read({path!r}))").value == str(len(page))


def test_a_progress_bar_leaves_its_last_frame_however_many_it_had(agent):
    code = """if True:
        from tqdm import tqdm
        print('\\033[1;32mbefore\\033[0m')
        for _ in tqdm(range(3000), mininterval=0, miniters=1): pass
        print('after')
    """
    model = agent()
    before, bar, after = quoted(model.py(code), "Output:")
    assert (before, after) == ("before", "after") and "3000/3000" in bar
    detached = model.py(code, timeout=0)
    notice = (detached.notices or [model.until_notice()])[0]
    assert "omitted" not in notice
    assert notice.count("/3000") == 1 and "\r" not in notice


def test_nothing_is_cut_while_the_whole_reply_fits(agent):
    model, data = agent(), list(range(6000))
    result = model.py("import json; print(json.dumps(list(range(6000))))")
    assert json.loads(*quoted(result, "Output:")) == data
    assert json.loads(model.py("list(range(6000))").value) == data
    assert "clipped" not in result.text


def test_bounds_that_the_user_chose_still_hold(agent):
    assert quoted(agent("--max-columns", "5").py("print('x' * 99)"), "Output:") == ["xxxxx…"]


FLOOD = r"""
class Tall:
    def __repr__(self): return '\n' * 60_000
print('\n' * 60_000)
for _ in range(99): display('\n' * 60_000)
"""


@pytest.mark.parametrize("ending", ["Tall()", "raise ValueError(Tall())"])
def test_a_notice_comes_first_in_a_reply_that_is_bounded_after_quoting(
    agent, workspace, detached_cells, ending
):
    model = agent()
    wait = "while (!await read('js').catch(() => 0)) await new Promise(go => setTimeout(go, 10))"
    lost = model.js(f"{wait}; 'é'.repeat(9e3)", timeout=0)
    call = model.begin(code=f"{GATED}{FLOOD}{ending}")
    (workspace / "js").write_text("go")
    eventually(lambda: not detached_cells())
    (workspace / "go").touch()
    result = Result(call.result(PATIENCE))
    assert result.texts[0].startswith(f"Notice: Cell {lost.cell} (js) completed")
    assert 10_000 < size(result) <= REPLY_BYTES
    assert size(model.eval(action="output", cell_id=result.cell)) <= REPLY_BYTES / 2


def test_notices_that_do_not_fit_come_with_later_replies(agent, workspace, detached_cells):
    model = agent()
    # Cancelled calls get no reply, so nothing carries these notices off one by one.
    for number in range(12):
        call = model.begin(code=f"write('{number}', '')\n{GATED}raise ValueError('\\n' * 3000)")
        eventually((workspace / str(number)).exists)
        model.send(method="notifications/cancelled", params={"requestId": call.id})
        eventually(detached_cells)
        (workspace / "go").touch()
        eventually(lambda: not detached_cells())
        (workspace / "go").unlink()
    told = []
    while notices := (result := model.eval(action="list")).notices:
        assert size(result) <= REPLY_BYTES
        told.append([notice.split()[2] for notice in notices if " failed " in notice])
    assert len(told) > 1 and sum(map(len, told)) == len(set(chain(*told))) == 12


def test_only_the_first_reply_says_new_and_only_a_doubt_says_kept(agent):
    model = agent()
    first, second = model.py("earlier"), model.py("earlier")
    assert "session is new" in first.text and "session is new" not in second.text
    assert "kept" not in first.text + second.text
    assert "state: kept" in model.py("while True: pass", timeout=0.2, on_timeout="error").text
    failed = model.py("1 / 0", timeout=0)
    assert "kept" not in (failed.notices or [model.until_notice()])[0]


def test_one_live_cell_needs_no_id(agent, workspace):
    model = agent()
    first = model.py(GATED + "'done'", timeout=0).cell
    assert model.eval(action="peek").cell == first
    second = model.js("await new Promise(done => setTimeout(done, 1e6))", timeout=0).cell
    refusal = model.eval(action="stop")
    assert refusal["isError"] and first in refusal.text and second in refusal.text
    model.eval(action="stop", cell_id=second)
    waiting = model.begin(action="wait")
    model.eval(action="list")
    (workspace / "go").touch()
    assert Result(waiting.result(PATIENCE)).value == "'done'"
    model.py("while True: pass", timeout=0)
    assert "was stopped" in model.eval(action="stop").text


def test_the_description_says_where_and_with_what_cells_run(agent, workspace):
    deep = workspace.joinpath(*["folder" * 30] * 9)
    deep.mkdir(parents=True)
    for folder in (workspace, deep):
        (tool,) = agent("--workspace", folder).call("tools/list")["tools"]
        text = tool["description"]
        assert len(text) <= 2048 and str(workspace) in text
        for fact in ("Python {}.{}".format(*sys.version_info), "pandas", "!command", "Subagents"):
            assert fact in text
        assert "tensorflow" not in text


def test_a_hint_names_the_flag_but_leaves_the_cells_own_words(agent):
    model = agent("--memory-mb", "300")
    assert "the `--memory-mb` setting" in model.py("bytearray(10**9)").text
    assert "KeyError: 'memoryMb'" in model.py("{}['memoryMb']").text
    assert (
        "(--memory-mb)" in model.js("for (const all = []; ; ) all.push(new Uint8Array(1e7))").text
    )
    cold = agent("--memory-mb", "1", "--env", "PYTHONHASHSEED", env={"PYTHONHASHSEED": "1"})
    assert "raise --memory-mb" in cold.py("1").text
