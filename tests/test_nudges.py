"""Detached cells that have gone quiet."""

from itertools import pairwise

import pytest
from support.client import PATIENCE, eventually
from support.daemon import ASLEEP

NAP = "import time\ndef nap(): time.sleep(600)\nnap()"


def nudges(manager, cell):
    return [
        it for it in manager.events if (it["type"], it.get("runId")) == ("nudge", cell["runId"])
    ]


def test_nudges_come_ever_more_seldom_and_the_cell_still_yields_one_notice(manager):
    manager.open(quietAfter=0.05)
    manager.call("subscribe")
    attended = manager.py("import time; time.sleep(0.2)")
    cell = manager.py(NAP, timeout=0, cellId="nap")
    eventually(lambda: len(nudges(manager, cell)) >= 3, "three nudges")
    found = eventually(lambda: [it for it in nudges(manager, cell) if "nap" in it.get("stack", "")])
    assert found[0]["cellId"] == "nap" and manager.call("notices") == {"notices": []}
    assert manager.call("status")["activeCount"] == 1

    assert "nudge" not in manager.call("stop", cellId="nap")
    seconds = [it["quietSeconds"] for it in nudges(manager, cell)]
    assert seconds[0] >= 0.05 and all(b >= 2 * a for a, b in pairwise(seconds))
    manager.py("1")
    kinds = [it["type"] for it in manager.events if it.get("runId") == cell["runId"]]
    assert kinds[-1] == "cell_end" and nudges(manager, attended) == []
    assert len(manager.call("notices")["notices"]) == 1


@pytest.mark.parametrize(
    ("language", "code", "activity"),
    [
        ("py", "while True: pass", "computing"),
        ("py", "input()", "input"),
        ("py", "tool.slow()", "tool"),
        ("bash", "sleep 600", "waiting"),
        ("js", "for (;;);", "computing"),
        ("js", ASLEEP["js"], "waiting"),
    ],
)
def test_a_nudge_says_what_the_cell_is_doing(manager, language, code, activity):
    tool = {"name": "slow", "description": "", "inputSchema": {"type": "object"}}
    manager.open(tools=[tool], quietAfter=0.2, hardLimit=PATIENCE)
    manager.call("subscribe")
    manager.call("run", language=language, code="true" if language == "bash" else "1")
    manager.call("run", language=language, code=code, timeout=0, stdin=activity == "input")
    manager.until_event(type="nudge", activity=activity)


def test_a_model_is_told_once_and_its_wait_ends(agent):
    model = agent("--quiet-after", "0.3")
    model.py("1")
    cell = model.py(NAP, timeout=0).cell
    told = [model.eval(action="wait", cell_id=cell).texts[0] for _ in range(2)]
    assert all(it.startswith(f"Nudge: Cell {cell} has been quiet for ") for it in told)
    assert "It is at:\n| " in told[1] and "nap" in told[1]
    first, second = (float(it.split()[7]) for it in told)
    assert second > first
    assert "Nudge" not in model.eval(action="stop", cell_id=cell).texts[0]


def test_ps_marks_the_cell_and_output_starts_the_count_afresh(cli):
    code = "input(); print('heard'); input()"
    run_id = cli.detach(code, "--stdin", "--quiet-after", "0.05")

    def quiet_for():
        return cli.json("peek", run_id).get("nudge", {}).get("quietSeconds", 0)

    eventually(lambda: quiet_for() > 1, "a long silence")
    assert cli.run("ps").stdout.splitlines()[1].split()[:2] == [run_id, "quiet"]
    assert "has been quiet for" in cli.run("peek", run_id).stdout
    watcher = cli.connect()
    watcher.call("subscribe", all=True)
    cli.run("send", run_id, "")
    heard = watcher.until_event(type="output")["timestamp"]

    def later():
        since = [it for it in watcher.events if it["timestamp"] > heard]
        return next((it for it in since if it["type"] == "nudge"), None)

    nudge = eventually(later, "the next nudge")
    assert nudge["quietSeconds"] < (nudge["timestamp"] - heard) / 1000 + 0.5


def test_the_client_gets_nudges(client):
    session = client.session("a", quiet_after=0.05)
    events, cell = session.events(timeout=PATIENCE), session.run(NAP, timeout=0)
    nudge = next(it for it in events if it.type == "nudge" and it.stack)
    assert nudge.run_id == cell.run_id and nudge.activity
    assert session.peek(cell.run_id).nudge.quiet_seconds >= nudge.quiet_seconds >= 0.05
