"""`variables`: the user's own names, without running any of the user's code."""

import pytest
from support.client import Refusal


def listed(manager, language):
    variables = manager.call("variables", language=language)["variables"]
    return {it["name"]: (it["type"], it["summary"]) for it in variables}


def test_python_lists_its_names_and_leaves_no_cell(manager):
    assert listed(manager, "py") == {}
    manager.open(tools=[{"name": "helper", "bare": True}])
    manager.py("""
import numpy as np, pandas as pd
n, text, small, large, _own = 1, 'é' * 10**6, {'a': [1, 2]}, list(range(10**6)), 0
frame, array = pd.DataFrame({'a': large, 'b': 0.0}), np.zeros((2, 3))
def f(a, b): pass""")
    assert listed(manager, "py") == {
        "array": ("ndarray", "2 x 3 of float64"),
        "f": ("function", "(a, b)"),
        "frame": ("DataFrame", "1000000 x 2: a, b"),
        "large": ("list", "1000000 items"),
        "n": ("int", "1"),
        "np": ("module", "'numpy'"),
        "pd": ("module", "'pandas'"),
        "small": ("dict", "{'a': [1, 2]}"),
        "text": ("str", "1000000 long: '" + "é" * 84 + "…"),
    }
    assert len(manager.call("list")["cells"]) == 1


def test_javascript_and_bash_list_theirs(manager):
    manager.js("const a = [1, 2]; let s = 'x'; var o = {k: 1}; function f() {}; globalThis.g = 1")
    assert listed(manager, "js") == {
        "a": ("Array", "2 items"),
        "f": ("Function", ""),
        "g": ("number", "1"),
        "o": ("Object", "1 keys: k"),
        "s": ("string", '"x"'),
    }
    manager.call("run", language="bash", code="cd /; a=(x y); s='b c'; f() { local l; }; ls | cat")
    assert listed(manager, "bash") == {
        "a": ("array", '([0]="x" [1]="y")'),
        "f": ("function", ""),
        "s": ("string", '"b c"'),
    }


def test_no_code_of_a_cells_is_run(manager):
    manager.py("""
def hang(*_):
    while True: pass
class Meta(type): __eq__ = __hash__ = __repr__ = hang
class Bad(list, metaclass=Meta): __repr__ = __str__ = __len__ = __getattribute__ = hang
bad = Bad(); inside = [bad]; huge = 10**10**5
Meta.__getattribute__ = hang""")
    assert listed(manager, "py").items() >= {
        ("bad", ("Bad", "")),
        ("inside", ("list", "1 items")),
        ("huge", ("int", "332193 bits")),
    }
    manager.js("""
const hang = () => { for (;;); }, proxy = new Proxy([], {get: hang, ownKeys: hang});
Object.defineProperty(globalThis, 'getter', {get: hang});
const object = {get x() { hang() }, toString: hang}; Object.prototype.toJSON = hang; 0""")
    assert set(listed(manager, "js")) == {"hang", "proxy", "getter", "object"}


def test_bash_takes_no_name_from_the_text_of_a_function(manager):
    code = "f() { cat <<END\ng () \n: '\ndeclare -f h\nEND\n}; export -f f"
    manager.call("run", language="bash", code=code)
    assert listed(manager, "bash") == {"f": ("function", "")}


def test_the_list_is_bounded_and_a_live_cell_is_busy(manager):
    manager.py("globals().update({f'v{n}': n for n in range(5000)})")
    assert len(listed(manager, "py")) == 1000
    manager.py("import time; time.sleep(300)", timeout=0)
    with pytest.raises(Refusal) as refusal:
        listed(manager, "py")
    assert refusal.value.kind == "busy"


def test_mcp_and_the_command_line_show_them(agent, cli):
    model = agent()
    model.py("n = 1")
    assert model.eval(action="variables").text.endswith("| n  int  1")
    cli.eval("word = 'x'")
    assert cli.run("vars").stdout == "word  str  'x'\n"
    assert cli.json("vars", "-l", "js") == {"variables": []}
