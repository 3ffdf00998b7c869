"""What displays cost a manager that only passes them on."""

import pytest
from support.client import eventually
from support.processes import status_kib

ROWS = {
    "py": "display([{'id': i, 'x': 1} for i in range(50000)])",
    "js": "display(Array.from({length: 50000}, (_, id) => ({id, x: 1})))",
}


@pytest.mark.parametrize(("kind", "language"), [("daemon", "py"), ("private", "js")])
@pytest.mark.slow
def test_unread_json_displays_are_never_parsed_and_arrive_whole(cli, serve, kind, language):
    if kind == "daemon":
        pid, client = cli.serve().pid, cli.connect()
    else:
        client = serve()
        pid = client.process.pid
    run = getattr(client, language)
    client.call("subscribe")
    run(ROWS[language].replace("display", "rows = "))
    before = status_kib(pid, "VmHWM")
    for _ in range(4):
        client.call("wait", cellId=run(ROWS[language], timeout=0)["runId"])
    cells = [notice["cell"] for notice in client.call("notices")["notices"]]
    cells.append(client.until_event(type="notice")["notice"]["cell"])
    rows = [{"id": number, "x": 1} for number in range(50000)]
    shown = [[(it["mimeType"], it["data"]) for it in cell["displays"]] for cell in cells]
    assert shown == [[("application/json", rows)]] * 5
    # As trees, these 3.6 MB take over 100 MiB.
    assert status_kib(pid, "VmHWM") - before < 45 * 1024


@pytest.mark.slow
def test_a_restarted_daemon_does_not_parse_stored_displays(cli):
    before = status_kib(cli.serve().pid, "VmHWM")
    client = cli.connect()
    for _ in range(4):
        client.call("wait", cellId=client.py(ROWS["py"], timeout=0)["runId"])
    notices = client.call("notices")
    cli.kill_daemon()
    pid = cli.serve().pid
    assert cli.connect().call("notices") == notices
    assert status_kib(pid, "VmHWM") - before < 45 * 1024


@pytest.mark.slow
def test_all_sessions_share_one_limit_and_only_acknowledged_displays_make_room(serve):
    client = serve()
    show = """
class Page:
    def _repr_markdown_(self): return 'x' * 8_000_000
display(Page()); display(Page())
"""

    def shown(session):
        cell = client.py(show, session=session, timeout=0)
        eventually(lambda: not client.call("status", session=session)["activeCount"], "its end")
        return cell["runId"]

    def sizes(run_id):
        return [len(it["data"]) for it in client.call("peek", cellId=run_id)["displays"]]

    # These hold all but 2 MB of the 1 GiB, and no session reaches its own limit.
    unread = [shown(f"s{number % 5}") for number in range(67)]
    refused = client.py(show, session="other")
    assert not refused.get("displays")
    assert "all sessions' live cells and unacknowledged notices" in refused["output"]

    client.call("wait", cellId=unread[1], ack=True)
    assert sizes(shown("other")) == sizes(unread[0]) == sizes(unread[-1]) == [8_000_000] * 2
    assert "dropped to save memory" in client.call("peek", cellId=unread[1])["displays"][0]["data"]
