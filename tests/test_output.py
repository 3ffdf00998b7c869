"""Long output: clipping, spilling and paging."""

import resource
import signal
from pathlib import Path

import pytest
from hosts.fixtures import build_preload
from support.client import eventually
from support.processes import status_kib

LINES = {
    "py": "for n in range(30_000): print(f'{n:é>9}')",
    "js": "for (let n = 0; n < 30_000; n++) console.log(String(n).padStart(9, 'é'))",
}
EXPECTED = "".join(f"{n:é>9}\n" for n in range(30_000))


def read_all(manager, cell, limit):
    text, offset = "", 0
    while offset < cell["truncated"]["totalBytes"]:
        page = manager.call("output", cellId=cell["runId"], offset=offset, limit=limit)
        text, offset = text + page["text"], page["nextOffset"]
    return text


@pytest.mark.parametrize("language", LINES)
def test_long_output_keeps_its_head_and_tail_and_pages_whole(manager, language):
    cell = getattr(manager, language)(LINES[language])
    truncated = cell["truncated"]
    assert (truncated["totalBytes"], truncated["totalLines"]) == (len(EXPECTED.encode()), 30_000)
    assert "droppedBytes" not in truncated
    assert cell["output"].startswith(EXPECTED[:10_000]) and cell["output"].endswith(
        EXPECTED[-30_000:]
    )
    assert len(cell["output"].encode()) < 20_480 + 51_200 + 100
    assert Path(truncated["path"]).read_text() == EXPECTED
    assert read_all(manager, cell, 50_001) == EXPECTED


def test_no_id_becomes_a_path(manager, state_dir, tmp_path):
    escape = "../" * 12 + str(tmp_path / "escaped")
    cell = manager.py(LINES["py"], cellId=escape, session=escape)
    assert cell["cellId"] == escape
    assert Path(cell["truncated"]["path"]).is_relative_to(state_dir)
    assert [*tmp_path.glob("escaped*"), *state_dir.parent.rglob("escaped*")] == []


FLOODS = {
    "py": "while True: print(('x' * 99 + '\\n') * 1000)",
    "js": "const s = ('x'.repeat(99) + '\\n').repeat(1000); while (true) console.log(s)",
}


@pytest.mark.parametrize("language", FLOODS)
@pytest.mark.slow
def test_a_hundred_megabytes_grow_the_manager_little_and_it_answers_meanwhile(manager, language):
    getattr(manager, language)("1")
    # Compiling the JavaScript engine may have set an earlier peak.
    Path(f"/proc/{manager.process.pid}/clear_refs").write_text("5")
    before = status_kib(manager.process.pid)
    cell = getattr(manager, language)(FLOODS[language], timeout=0, hardLimit=300)

    def printed():
        return manager.call("peek", cellId=cell["runId"]).get("truncated", {}).get("totalBytes", 0)

    eventually(lambda: printed() > 100_000_000, "100 MB of output")
    assert manager.call("stop", cellId=cell["runId"])["cause"] == "stop"
    assert status_kib(manager.process.pid, "VmHWM") - before < 16 * 1024


@pytest.mark.parametrize("language", FLOODS)
def test_a_stalled_disk_holds_back_only_the_flood_and_its_stop_lands(serve, tmp_path, language):
    gate, library = tmp_path / "stall", build_preload("stalled_disk", tmp_path, "_GNU_SOURCE")
    manager = serve(env={"LD_PRELOAD": str(library), "STALL": str(gate)})
    manager.open(interruptGrace=60)
    gate.touch()
    cell = getattr(manager, language)(FLOODS[language], timeout=0)

    def truncated():
        return manager.call("peek", cellId=cell["runId"]).get("truncated", {})

    eventually(lambda: truncated().get("totalBytes", 0) > 1 << 20, "a megabyte of output")
    for _ in range(100):
        assert manager.js("1 + 1", session="other")["value"] == "2"
    assert truncated()["totalBytes"] < 8 << 20
    stopped = manager.call("stop", cellId=cell["runId"])
    assert stopped["kernelState"] == "kept"
    text, spill = read_all(manager, stopped, 1 << 22), Path(truncated()["path"])
    assert (len(text), spill.stat().st_size) == (truncated()["totalBytes"], 0)
    gate.unlink()
    eventually(lambda: spill.read_text() == text, "the whole spill file")


def test_output_past_the_spill_is_counted_and_marked(manager):
    manager.open(spillMb=1)
    cell = manager.py("for _ in range(20_000): print('x' * 99)\nprint('end')")
    assert cell["truncated"]["droppedBytes"] == 2_000_004 - (1 << 20)
    text = read_all(manager, cell, 1 << 20)
    assert "the spill is full" in text and text.endswith("x\nend\n")


def test_a_disk_that_takes_no_more_costs_the_spill_and_the_cell_goes_on(serve):
    manager = serve(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    manager.py("x = 42")
    # Unlike a small file system, this needs no privilege; the write fails in the same place.
    resource.prlimit(manager.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    cell = manager.py(LINES["py"] + "\nx")
    assert (cell["state"], cell["value"]) == ("completed", "42")
    assert "could not be written to disk" in cell["output"] and cell["output"].endswith(
        EXPECTED[-1000:]
    )
    assert "path" not in cell["truncated"]
    assert cell["truncated"]["droppedBytes"] == len(EXPECTED.encode())
