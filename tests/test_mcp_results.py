"""What a cell gets from servers that are built with the official SDKs, and from tasks."""

import ast
import base64
import json
import sys

import pytest
from support.agents import FORMS, ROOT, Result
from support.client import PATIENCE, eventually

SERVERS = {
    "python": {"command": sys.executable, "args": ["-I", ROOT / "fixtures/mcp/returns.py"]},
    "typescript": {"command": "node", "args": [ROOT / "fixtures/mcp/returns.mjs"]},
}
EXPECTED = {
    "python": {
        "none": None,
        "optional": None,
        "false": False,
        "zero": 0,
        "fraction": 1.5,
        "text": "hi",
        "empty_text": "",
        "json_text": '{"a":1}',
        "empty_list": [],
        "one_item": ["a"],
        "two_items": [1, 2],
        "pair": [1, "a"],
        "rows": [{"a": 1}, {"a": 2}],
        "mapping": {"a": [1, None]},
        "own_result": {"result": 1},
        "model": {"result": 1},
        "bare_dict": {"a": {"b": "c: d"}},
        "bare_empty_dict": {},
        "bare_list": [{"a": 1}, "b"],
        "untyped_none": None,
        "untyped_text": "42",
        "untyped_dict": {"result": 1},
        "untyped_json_text": '{"a": 1}',
        "sound": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}],
    },
    "typescript": {
        "none": None,
        "text": "hi",
        "json_text": '{"a":1}',
        "two_texts": "a\nb",
        "half_emoji": "😀\ufffd",
        "mapping": {"a": [1, None]},
        "rows": {"rows": [{"a": 1}]},
        "own_result": {"result": 1},
        "sound": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}],
        "link": [{"type": "resource_link", "uri": "file:///a", "name": "a"}],
    },
}
CALL_ALL = {
    "py": "import json\nwrite('got', json.dumps({name: tool.sdk[name]() for name in NAMES}))",
    "js": """
const got = {}
for (const name of NAMES) got[name] = await tool.sdk[name]()
await write('got', JSON.stringify(got))
""",
}


@pytest.fixture
def using(agent, servers):
    def start(sdk):
        servers.add("sdk", approval="allow", **SERVERS[sdk])
        return agent()

    return start


def images(result):
    return [base64.b64decode(block["data"]) for block in result["content"] if "data" in block]


@pytest.mark.parametrize("sdk", SERVERS)
def test_each_kind_of_result_arrives_as_its_value(using, workspace, sdk):
    model = using(sdk)
    for language, code in CALL_ALL.items():
        result = model.eval(language=language, code=code.replace("NAMES", str([*EXPECTED[sdk]])))
        assert not result["isError"], result
        # As text, since False == 0.
        got = json.loads((workspace / "got").read_text())
        assert json.dumps(got, sort_keys=True) == json.dumps(EXPECTED[sdk], sort_keys=True)
        (workspace / "got").unlink()


@pytest.mark.parametrize("sdk", SERVERS)
def test_an_image_is_shown_and_has_bytes(using, sdk):
    model = using(sdk)
    for run, wait in (model.py, ""), (model.js, "await "):
        for code in "{}tool.sdk.image()", "display({}tool.sdk.image())", "{}tool.sdk.captioned()":
            result = run(code.format(wait))
            (png,) = images(result)
            assert png.startswith(b"\x89PNG") and "iVBOR" not in result.text
        assert "a dot" in result.value
        assert images(run(f"display(({wait}tool.sdk.captioned())[1])")) == [png]
    assert ast.literal_eval(model.py("tool.sdk.image()[0].bytes").value) == png
    assert model.js("(await tool.sdk.image())[0].bytes.toHex()").value == repr(png.hex())
    copied = (
        "import pickle\nblocks = tool.sdk.image()\npickle.loads(pickle.dumps(blocks)) == blocks"
    )
    assert model.py(copied).value == "True"


def test_a_broken_image_does_not_cost_the_rest_of_the_value(agent, servers):
    servers.add("up", "--raw", approval="allow")
    blocks = [{"type": "text", "text": "words"}, {"type": "image", "data": "?", "mimeType": "png"}]
    line = '{"jsonrpc": "2.0", "id": ID, "result": ' + json.dumps({"content": blocks}) + "}"
    model = agent()
    for run in model.py, model.js:
        assert "words" in run(f"tool.up.echo({json.dumps({'text': line})})").value


def test_json_text_is_a_dict_only_as_the_python_sdk_writes_one(agent, servers):
    servers.add("up", "--raw", approval="allow", env={"PIN_SECRET": "123456"})
    servers.add("old", "--raw", "--titled", approval="allow")
    model = agent()

    def got(server, text, **more):
        result = {"content": [{"type": "text", "text": text}], **more}
        line = '{"jsonrpc": "2.0", "id": ID, "result": ' + json.dumps(result) + "}"
        return ast.literal_eval(model.py(f"tool.{server}.echo(text={line!r})").value)

    compact, indented = '{"a":1}', '{\n  "a": 1\n}'
    assert got("up", compact, isError=False) == got("old", indented, isError=False) == {"a": 1}
    assert got("up", compact) == compact
    assert got("up", indented, isError=False) == indented
    assert got("old", indented + "\n", isError=False) == indented + "\n"
    assert got("up", '{"pin":123456}', isError=False) == '{"pin":[redacted]}'


def test_javascript_shows_a_schema_at_every_depth(using):
    model = using("typescript")
    for code in "tool_schema('sdk')", "tool_schema()", "tool_schema('sdk.search').inputSchema":
        for text in model.js(code).text, model.js(f"console.log({code})").text:
            assert "'size', 'age'" in text and "[Object]" not in text and "[Array]" not in text
    assert "[Object]" in model.js("console.dir(tool_schema('sdk.search'), { depth: 0 })").text


def test_a_tool_that_must_be_asked_for_a_task_can_be_called_and_stopped(using):
    model = using("typescript")
    assert model.py("tool.sdk.job(ending='completed')").value == "'the job completed'"
    assert "sdk.job failed: the job failed" in model.js("tool.sdk.job({ ending: 'failed' })").text
    cell = model.py("tool.sdk.job(ending='never')", timeout=0).cell
    eventually(lambda: "working" in model.js("tool.sdk.jobs()").value)
    model.eval(action="stop", cell_id=cell)
    eventually(lambda: model.js("tool.sdk.jobs()").value == "'completed,failed,cancelled'")


def test_a_task_that_the_server_offers_is_followed_to_its_end(agent, servers):
    servers.add("up", "--modern", "--tasks", approval="allow")
    model = agent(capabilities=FORMS)
    assert model.py("tool.up.add(a=1, b=2)").value == "{'sum': 3}"
    assert "up.fail failed: no luck" in model.py("tool.up.fail()").text

    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    call = model.begin(code=f"tool.up.form(message='Who?', requestedSchema={schema})['content']")
    question = model.until_request("elicitation/create")
    model.send(id=question["id"], result={"action": "accept", "content": {"name": "Ada"}})
    assert Result(call.result(PATIENCE)).value == "{'name': 'Ada'}"
    assert len(servers.received("tasks/update")) == 1 and not servers.received("tasks/cancel")

    polls = len(servers.received("tasks/get"))
    cell = model.py("tool.up.hang()", timeout=0).cell
    eventually(lambda: len(servers.received("tasks/get")) > polls)
    model.eval(action="stop", cell_id=cell)
    (cancel,) = eventually(lambda: servers.received("tasks/cancel"))
    assert cancel["params"]["taskId"] == servers.received("tasks/get")[-1]["params"]["taskId"]
