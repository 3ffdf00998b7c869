"""A seeded soak of the daemon: mixed cells, stops, hard limits, crashes and dropped clients.

CELLKEEP_SOAK_CELLS sets its length. Every cell first raises a counter in its kernel, so the next
cell can tell whether the kernel's state was what the manager said.
"""

import os
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import PATIENCE, Client, eventually
from support.processes import descendants, descriptor_count, status_kib

CELLS = int(os.environ.get("CELLKEEP_SOAK_CELLS", "2000"))
SEED = 9
SESSIONS = 4

BUMP = {
    "py": "probe = globals().get('probe', 0) + 1\n",
    "js": "globalThis.probe = (globalThis.probe ?? 0) + 1;\n",
}
READ = {"py": "globals().get('probe', 0)", "js": "globalThis.probe ?? 0"}
# Each kind of cell has a weight, and code that ends by itself or else never does.
ENDING = {
    "py": [
        (60, "print(probe)"),
        (10, "1 / 0"),
        (5, "import time; time.sleep(0.002)"),
        (1, "print('x' * 100_000)"),
        (2, "import os; os.abort()"),
        (1, "import os; os._exit(3)"),
    ],
    "js": [
        (60, "console.log(probe)"),
        (10, "null.field"),
        (5, "await new Promise(r => setTimeout(r, 2))"),
        (1, "console.log('x'.repeat(100_000))"),
        (1, "new Array(1e9).fill(1)"),
    ],
}
ENDLESS = {
    "py": [(5, "while True: pass"), (3, "import time; time.sleep(60)"), (1, "sum(range(10**12))")],
    "js": [
        (5, "while (true) {}"),
        (3, "await new Promise(r => setTimeout(r, 60_000))"),
        (1, "Array.prototype.reverse.call({ length: 2 ** 53 - 1 })"),
    ],
}


class Agent:
    """Drives one session, and knows what its counters must be."""

    def __init__(self, socket, number):
        self.socket, self.client = socket, Client.connect(socket)
        self.session, self.random = f"soak{number}", random.Random(SEED * 100 + number)
        self.probes, self.settled = dict.fromkeys(BUMP, 0), {}
        # One session has no rollback, so that state is really lost too.
        settings = {"interruptGrace": 0.03, "rollback": number > 0, "hardLimit": 60}
        self.client.open(self.session, memoryMb=64, **settings)

    def call(self, method, **params):
        return self.client.call(method, session=self.session, **params)

    def work(self, count):
        for _ in range(count):
            language = self.random.choice(["py", "js"])
            is_endless = self.random.random() < 0.1
            weights, codes = zip(*(ENDLESS if is_endless else ENDING)[language], strict=True)
            run = {
                "language": language,
                "code": BUMP[language] + self.random.choices(codes, weights)[0],
            }
            if is_reset := self.random.random() < 0.005:
                self.probes[language] = 0
            cell = self.disturb(run | {"reset": is_reset}, is_endless)
            self.settled[cell["runId"]] = cell["state"], cell.get("cause"), cell["kernelState"]
            self.probe(cell)

    def disturb(self, run, is_endless):
        moment = self.random.uniform(0.001, 0.01)
        ways = ["stop", "hardLimit", "timeout", "drop"] + (
            [] if is_endless else ["wait"] * 4 + ["none"] * 40
        )
        match self.random.choice(ways):
            case "none":
                cell = self.call("run", **run)
            case "hardLimit":
                cell = self.call(
                    "run", **run, hardLimit=moment, timeout=self.random.choice([0, 30])
                )
            case "timeout":
                cell = self.call("run", **run, timeout=moment, onTimeout="error")
            case "wait":
                cell = self.call("run", **run, timeout=0)
            case "stop":
                cell = self.call("run", **run, timeout=self.random.choice([0, moment]))
                stops = [self.client.start("stop", cellId=cell["runId"]) for _ in range(2)]
                assert stops[0].result(PATIENCE) == stops[1].result(PATIENCE)
            case "drop":
                leaver = Client.connect(self.socket)
                leaver.start("run", session=self.session, cellId="dropped", **run)
                cell = leaver.call("peek", session=self.session, cellId="dropped")
                leaver.disconnect()
                eventually(lambda: self.call("peek", cellId="dropped")["state"] != "running")
                self.call("stop", cellId="dropped")
        return self.call("wait", cellId=cell["runId"])

    def probe(self, cell):
        language = cell["language"]
        before = self.probes[language]
        seen = self.call("run", language=language, code=READ[language])
        self.settled[seen["runId"]] = "completed", None, "kept"
        # A stop may land before the cell's first line.
        was_stopped = cell.get("cause") in ("stop", "hardLimit", "timeout")
        kept = {before + 1, before} if was_stopped else {before + 1}
        right = {"kept": kept, "rolledBack": {before}, "lost": {0}}[cell["kernelState"]]
        assert int(seen["value"]) in right and "kernelReplaced" not in seen, (before, cell, seen)
        is_replaced = seen["kernelGeneration"] > cell["kernelGeneration"]
        assert is_replaced == (cell["kernelState"] == "lost"), (cell, seen)
        self.probes[language] = int(seen["value"])


class Watcher(Client):
    """Counts events as they come, since a long soak has too many to keep."""

    def _take(self, message):
        event = message.get("params", {})
        if event.get("type") == "cell_detached":
            self.detached.append(event["runId"])
        elif event.get("type") == "cell_end" and event["cellId"] != "fresh":
            cell = event["cell"]
            self.ended.append(
                (cell["runId"], (cell["state"], cell.get("cause"), cell["kernelState"]))
            )
        elif not event:
            super()._take(message)


@pytest.fixture
def daemon(binary, environment, workspace, state_dir):
    with subprocess.Popen([binary, "serve"], env=environment, cwd=workspace) as process:
        try:
            eventually((state_dir / "cellkeep.sock").exists, "the daemon's socket")
            yield process
        finally:
            process.terminate()


def footprint(pid):
    family = [pid, *descendants(pid)]
    return (
        len(family),
        sum(map(descriptor_count, family)),
        sum(status_kib(it, "RssAnon") for it in family),
    )


@pytest.mark.timeout(600 + CELLS // 20)
@pytest.mark.slow
def test_every_cell_is_accounted_for_and_nothing_grows(daemon, state_dir):
    socket = state_dir / "cellkeep.sock"
    watcher, poller = Watcher.connect(socket), Client.connect(socket)
    watcher.detached, watcher.ended, notices = [], [], []
    watcher.call("subscribe", all=True)
    agents = [Agent(socket, number) for number in range(SESSIONS)]

    def collect(wait):
        found = poller.call("notices", all=True, wait=wait)["notices"]
        notices.extend((notice["seq"], notice["cell"]["runId"]) for notice in found)
        poller.call("ack", seqs=[notice["seq"] for notice in found])

    def soak(cells):
        with ThreadPoolExecutor(SESSIONS) as pool:
            works = [pool.submit(agent.work, cells // SESSIONS) for agent in agents]
            while not all(work.done() for work in works):
                collect(wait=0.1)
        for work in works:
            work.result()
        collect(wait=0)
        for agent in agents:
            # WebAssembly memory never shrinks, so a hog that was stopped halfway would count.
            agent.probes["js"] = 0
            agent.call("run", language="js", code="0", reset=True, cellId="fresh")
        return settled_footprint()

    def settled_footprint():
        """A kernel replaces its checkpoint after its reply, so look until two looks agree."""
        while True:
            try:
                first = footprint(daemon.pid)
                time.sleep(0.5)
                if first == footprint(daemon.pid):
                    return first
            except OSError:
                pass

    early = soak(CELLS // 2)
    late = soak(CELLS // 2)

    watcher.call("status")
    settled = {run_id: end for agent in agents for run_id, end in agent.settled.items()}
    assert len(watcher.ended) == len(settled) == 2 * CELLS
    assert dict(watcher.ended) == settled
    assert [seq for seq, _ in notices] == list(range(1, len(notices) + 1))
    assert sorted(run_id for _, run_id in notices) == sorted(watcher.detached)
    outcomes = Counter(settled.values())
    print(
        f"\n{len(notices)} notices; processes, descriptors, KiB: {early} then {late}",
        *outcomes.items(),
        sep="\n",
    )
    assert {state for _, _, state in outcomes} == {"kept", "rolledBack", "lost"}
    assert late[0] <= early[0] and late[1] <= early[1]
    assert late[2] < early[2] * 1.1 + 16 * 1024
