"""What JSON displays cost a manager that only passes them on."""

import pytest
from support.processes import status_kib

ROWS = {
    "py": "display([{'id': i, 'x': 1} for i in range(50000)])",
    "js": "display(Array.from({length: 50000}, (_, id) => ({id, x: 1})))",
}


@pytest.mark.parametrize(("kind", "language"), [("daemon", "py"), ("private", "js")])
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
