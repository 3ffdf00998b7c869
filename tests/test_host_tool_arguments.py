"""What the arguments of open host tool calls cost the manager."""

import pytest
from support.client import eventually
from support.processes import status_kib

LISTS = {"type": "object", "properties": {"rows": {"type": "array"}}}


def calls(manager):
    return [seen for seen in manager.messages if seen.get("method") == "tool.call"]


@pytest.mark.parametrize(("language", "schema"), [("js", {}), ("py", LISTS)])
@pytest.mark.slow
def test_open_calls_hold_no_tree_of_their_arguments(manager, language, schema):
    run = getattr(manager, language)
    manager.open(tools=[{"name": "slow", "inputSchema": schema}])
    run("1")
    before = status_kib(manager.process.pid, "RssAnon")
    code = {
        "py": "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "list(Pool(30).map(lambda _: tool.slow(rows=[[0]] * 25000), range(30)))",
        "js": "const rows = Array(25000).fill([0]);"
        "await Promise.all(Array.from({length: 30}, () => tool.slow({rows})))",
    }
    run(code[language], timeout=0)
    eventually(lambda: len(calls(manager)) == 30, "all calls")
    assert calls(manager)[-1]["params"]["arguments"] == {"rows": [[0]] * 25000}
    # As trees, these 3 MB take over 250 MiB.
    assert status_kib(manager.process.pid, "RssAnon") - before < 40 * 1024


@pytest.mark.slow
def test_a_cell_has_a_total_for_its_open_calls_and_an_answer_frees_its_share(manager):
    manager.open(tools=[{"name": "slow"}])
    code = """
    const text = 'x'.repeat(7_500_000);
    const open = Array.from({length: 8}, () => tool.slow({text}));
    await tool.slow({text}).catch(error => console.log(error.message));
    await Promise.race(open);
    await tool.slow({text})
    """
    cell = manager.until_output(manager.js(code, timeout=0), "of a cell may have 64 MiB")
    for index in (0, 8):
        [call] = eventually(lambda index=index: calls(manager)[index : index + 1], "the call")
        manager.send(id=call["id"], result=index)
    assert manager.call("wait", cellId=cell["runId"])["value"] == "8"
