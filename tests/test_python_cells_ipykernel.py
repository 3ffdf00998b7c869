"""Cells give what they give in ipykernel, except where docs/python.md says that they differ."""

import re
from pathlib import Path

import pytest
import tomllib
from jupyter_client import KernelManager
from support.client import PATIENCE

ROOT = Path(__file__).parents[1]
CORPUS = tomllib.loads((ROOT / "fixtures/ipykernel.toml").read_text())
RICH_FORMS = ["image/png", "image/svg+xml", "text/markdown", "text/html", "text/latex"]


@pytest.fixture
def jupyter(tmp_path, state_dir, environment):
    """Runs a cell in ipykernel, which listens on Unix sockets only."""
    folder = tmp_path / "jupyter"
    folder.mkdir()
    kernel = KernelManager(
        transport="ipc", ip=str(state_dir.parent / "k"), connection_file=str(tmp_path / "k.json")
    )
    kernel.start_kernel(cwd=folder, env=environment | {"IPYTHONDIR": str(tmp_path / "ipython")})
    client = kernel.client()

    def run(code):
        messages = []
        reply = client.execute_interactive(
            code, output_hook=messages.append, stop_on_error=False, timeout=PATIENCE
        )
        return as_a_notebook_shows(messages) | {"error": reply["content"].get("ename")}

    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def as_a_notebook_shows(messages):
    output, value, displays = "", None, {}
    for number, message in enumerate(messages):
        kind, content = message["msg_type"], message["content"]
        data = content.get("data", {})
        key = content.get("transient", {}).get("display_id", number)
        rich = next((form for form in RICH_FORMS if form in data), None)
        if kind == "stream" and content["name"] == "stdout":
            output += content["text"].replace("\r\n", "\n")  # Its commands run on a terminal.
        elif kind == "clear_output":
            output, displays = "", {}
        elif kind == "execute_result":
            value = data["text/plain"]
        if (
            kind == "display_data"
            or (kind == "execute_result" and rich)
            or (kind == "update_display_data" and key in displays)
        ):
            displays[key] = comparable(rich or "text/plain", data[rich or "text/plain"])
    return {"output": output, "value": value, "displays": list(displays.values())}


def comparable(mime_type, data):
    """The two draw a figure at different sizes."""
    return mime_type, None if mime_type == "image/png" else data.strip()


def ours(manager, code):
    cell = manager.py(code)
    return {
        "output": cell["output"],
        "value": cell.get("value"),
        "displays": [comparable(it["mimeType"], it["data"]) for it in cell["displays"]],
        "error": cell.get("error", {}).get("name"),
    }


@pytest.mark.parametrize("name", CORPUS["same"])
def test_a_notebook_gives_what_it_gives_in_ipykernel(manager, jupyter, name):
    results = [(code, ours(manager, code), jupyter(code)) for code in CORPUS["same"][name]]
    faults = [f"{code!r}\n  ours {a}\n  its  {b}" for code, a, b in results if a != b]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("row", CORPUS["different"])
def test_a_documented_difference_is_real(manager, jupyter, row):
    *before, last = [(ours(manager, code), jupyter(code)) for code in CORPUS["different"][row]]
    assert [a["error"] for a, _ in before] == [b["error"] for _, b in before]
    assert last[0] != last[1]
    assert re.search(rf"^\| {re.escape(row)} \|", (ROOT / "docs/python.md").read_text(), re.M)
