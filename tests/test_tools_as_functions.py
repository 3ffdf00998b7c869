"""Host tools take positional arguments, may be bare, and describe themselves."""

import pytest
from support.client import Refusal


def tool(name, /, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": "Finds things.", "inputSchema": schema, "bare": True}


TOOLS = [
    tool("find", ["text"], text={"type": "string"}, most={"type": "integer", "default": 5}),
    tool("store", row={"type": "object", "description": "One record."}),
]


@pytest.fixture
def host(manager):
    manager.tools.update(find=dict, store=dict)
    manager.open(tools=TOOLS)
    return manager


def called(host, language, code):
    code = f"await {code}" if language == "js" else code
    cell = host.call("run", language=language, code=code, result="json")
    return cell["json"] if "json" in cell else cell["error"]["message"]


@pytest.mark.parametrize("language", ["py", "js"])
def test_arguments_are_named_in_the_order_of_the_schema(host, language):
    for code, expected in {
        "find('a', 2)": {"text": "a", "most": 2},
        "tool.find('a')": {"text": "a"},
        "find({'text': 'a'})": {"text": "a"},
        "tool.find({'text': 'a'})": {"text": "a"},
        "store({'row': 1})": {"row": {"row": 1}},
        "tool.store({'row': {}})": {"row": {}},
        "tool.store({'id': 1})": {"row": {"id": 1}},
    }.items():
        assert called(host, language, code) == expected, code


@pytest.mark.parametrize("language", ["py", "js"])
def test_an_error_names_the_argument(host, language):
    assert "/most: " in called(host, language, "find('a', 'b')")
    assert '"text" is a required' in called(host, language, "find()")
    assert "at most 2 (text, most)" in called(host, language, "find(1, 2, 3)")


def test_python_has_keywords_signatures_and_help(host):
    assert called(host, "py", "find('a', most=1)") == {"text": "a", "most": 1}
    assert "'text' twice" in called(host, "py", "find('a', text='b')")
    assert "'row' twice" in called(host, "py", "store({}, row={})")
    shown = host.py("help(find); help(tool.store)")["output"]
    assert "find(text: str, most: int = 5)\n    Finds things." in shown
    assert "store(row: dict = None)" in shown and "row: One record." in shown


def test_a_signature_survives_names_that_python_cannot_take(manager):
    manager.open(tools=[tool("find", others={}, **{"max-rows": {}})])
    assert "find(others=None, **others_)" in manager.py("help(find)")["output"]


@pytest.mark.parametrize("language", ["py", "js"])
def test_a_bare_name_yields_to_the_cells_own_and_goes_with_its_tool(host, language):
    host.call("run", language=language, code="store = 1")
    assert called(host, language, "store") == 1
    host.open(tools=[])
    assert "not defined" in called(host, language, "find('a')")
    assert called(host, language, "store") == 1


@pytest.mark.parametrize("language", ["py", "js"])
def test_a_bare_tool_hides_a_helper_for_as_long_as_it_is_there(manager, language):
    manager.tools["env"] = dict
    manager.open(tools=[tool("env", name={"type": "string"})], setEnv={"A": "1"})
    assert called(manager, language, "env('A')") == {"name": "A"}
    manager.open(tools=[], setEnv={"A": "1"})
    assert called(manager, language, "env('A')") == "1"


def test_a_bare_tool_needs_a_name_that_code_can_write(manager):
    with pytest.raises(Refusal, match="A bare tool is named"):
        manager.open(tools=[tool("files.read")])
