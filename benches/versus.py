"""cellkeep beside its peers."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import peers
from measure import Row, Samples, in_turns, pss_mib, race, repeat, timed
from wire import ROOT, Cellkeep, cellkeep

Peer = Callable[[], AbstractContextManager[Any]]

WORK = {
    "CPU-bound Python": (
        "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)",
        "total = 0\nfor n in range(2_000_000): total += n * n % 7\nfound = fib(30)",
    ),
    "pandas": (
        "import numpy as np, pandas as pd\nrng = np.random.default_rng(1)\n"
        "df = pd.DataFrame({'k': rng.integers(0, 999, 2_000_000), 'v': rng.random(2_000_000)})",
        "found = df.sort_values('v').groupby('k').v.agg(['mean', 'std', 'median'])",
    ),
}


def contest(work: str, at_most: float, samples: dict[str, Samples]) -> Row:
    return Row(work, samples.pop("ours"), samples, at_most)


def rust_api() -> Samples:
    command = ["cargo", "bench", "--quiet", "--locked", "--bench", "api"]
    environment = os.environ | {"VIRTUAL_ENV": sys.prefix}
    samples: Samples = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    return samples


def loaded_cells() -> Iterator[Row]:
    with cellkeep() as ours, peers.ipykernel() as jupyter, peers.bare_forks(100) as forks:
        ours.run("py", peers.LOADED)
        jupyter.run(peers.LOADED)
        assert "noCheckpoint" not in ours.run("py", "1")
        takes: dict[str, Callable[[], Samples]] = {
            "ours": partial(repeat, partial(ours.add, "py"), 100),
            "ipykernel": partial(repeat, jupyter.add, 100),
            "bare fork": forks,
        }
        samples = in_turns(takes, 10)
    work = "Python `1+1` back to back, with pandas and a million rows"
    yield Row(work, samples["ours"], {"ipykernel": samples["ipykernel"]}, 0.75)
    yield Row("The same beside a fork", samples["ours"], {"bare fork": samples["bare fork"]}, 1.0)


def small_cells() -> Iterator[Row]:
    with cellkeep("--rollback=false") as ours, peers.monty() as monty, peers.bare("py") as bare:
        samples = race(
            {"ours": partial(ours.add, "py"), "monty": monty.add, "bare python": bare.add}, 10, 500
        )
        yield contest("Python `1+1`, rollback off", 1.3, samples)
        samples = in_turns({"ours": rust_api, "monty": partial(repeat, monty.add, 3000)}, 3)
        yield contest("The same from the Rust API", 1.0, samples)
    with cellkeep() as ours, peers.ipykernel() as jupyter:
        samples = race({"ours": partial(ours.add, "py"), "ipykernel": jupyter.add}, 5, 100, 0.005)
        yield contest("Python `1+1`, 5 ms between cells", 0.15, samples)
    with cellkeep() as ours, peers.quickjs() as quickjs, peers.bare("js") as node:
        samples = race(
            {"ours": partial(ours.add, "js"), "quickjs-rs": quickjs.add, "node:vm": node.add},
            10,
            500,
        )
        yield contest("JavaScript `1+1`", 0.5, samples)


def our_starts(ours: Cellkeep, language: str) -> Samples:
    names = map(str, itertools.count())
    samples = repeat(lambda: ours.add(language, next(names)), 50)
    for number in range(50):
        ours.call("session.close", session=str(number))
    return samples


def peer_starts(peer: Peer, count: int) -> Samples:
    with ExitStack() as started:
        return repeat(lambda: started.enter_context(peer()).add(), count)


def new_sessions() -> Iterator[Row]:
    import_json = partial(subprocess.run, [sys.executable, "-c", "import json"], check=True)
    with cellkeep() as ours:
        takes: dict[str, Callable[[], Samples]] = {
            "ours": partial(our_starts, ours, "py"),
            "`python -c 'import json'`": partial(repeat, import_json, 50),
            "monty": partial(peer_starts, peers.monty, 50),
            "ipykernel": partial(peer_starts, peers.ipykernel, 2),
        }
        yield contest("New Python session to first result, 50 in a row", 0.25, in_turns(takes, 3))
        takes = {
            "ours": partial(our_starts, ours, "js"),
            "quickjs-rs": partial(peer_starts, peers.quickjs, 50),
        }
        yield contest(
            "New JavaScript session to first result, 50 in a row", 1.0, in_turns(takes, 3)
        )


def stop_and_print() -> Iterator[Row]:
    spin = "while True: pass"
    flood = "line = 'x' * 99\nfor _ in range(1_000_000): print(line)"
    with cellkeep() as ours, peers.ipykernel() as jupyter:

        def our_stop() -> Samples:
            cell = ours.call("run", language="py", code=spin, timeout=0.1)
            stopped: dict[str, Any] = {}
            samples = [timed(lambda: stopped.update(ours.call("stop", cellId=cell["runId"])))]
            assert stopped["kernelState"] == "kept", stopped
            return samples

        def their_stop() -> Samples:
            jupyter.start(spin)
            time.sleep(0.1)
            return [timed(jupyter.stop)]

        def our_flood() -> None:
            assert ours.run("py", flood)["truncated"]["totalBytes"] == 100_000_000

        def their_flood() -> None:
            assert (
                sum(len(content.get("text", "")) for content in jupyter.run(flood)) == 100_000_000
            )

        samples = in_turns({"ours": our_stop, "ipykernel": their_stop}, 50)
        yield contest("Stop a Python busy loop", 0.1, samples)
        samples = race({"ours": our_flood, "ipykernel": their_flood}, 2, 1)
        yield contest("Print 100 MB in a million lines", 0.25, samples)


def our_idle_size(language: str, count: int) -> Samples:
    """All that the manager and its processes grow by, the zygote and the engine included."""
    with cellkeep() as ours:
        ours.call("status")
        before = pss_mib(ours.pid)
        for number in range(count):
            ours.add(language, str(number))
        time.sleep(1)
        return [(pss_mib(ours.pid) - before) / count]


def peer_idle_size(peer: Peer, count: int) -> Samples:
    with ExitStack() as started:
        kernels = [started.enter_context(peer()) for _ in range(count)]
        for kernel in kernels:
            kernel.add()
        return [sum(pss_mib(kernel.pid) for kernel in kernels) / count]


def idle_sizes() -> Iterator[Row]:
    others = {
        "bare python": peer_idle_size(partial(peers.bare, "py"), 50),
        "ipykernel": peer_idle_size(peers.ipykernel, 5),
    }
    yield Row(
        "Idle Python kernel with its checkpoint, PSS", our_idle_size("py", 50), others, 1.0, "MiB"
    )
    others = {"node:vm": peer_idle_size(partial(peers.bare, "js"), 50)}
    yield Row("Idle JavaScript kernel, PSS", our_idle_size("js", 50), others, 0.2, "MiB")


def as_cell(setup: str, work: str) -> Samples:
    with cellkeep() as ours:
        ours.run("py", setup)
        return repeat(partial(ours.run, "py", work), 1)


def as_script(setup: str, work: str) -> Samples:
    script = f"{setup}\nfrom time import perf_counter as now\nt = now()\n{work}\nprint(now() - t)"
    return [float(subprocess.check_output([sys.executable, "-c", script]))]


def real_work() -> Iterator[Row]:
    for name, code in WORK.items():
        takes: dict[str, Callable[[], Samples]]
        takes = {"ours": partial(as_cell, *code), "a script": partial(as_script, *code)}
        yield contest(f"{name} work in a cell", 1.05, in_turns(takes, 31))


def rows() -> Iterator[Row]:
    for part in (loaded_cells, small_cells, new_sessions, stop_and_print, idle_sizes, real_work):
        yield from part()
