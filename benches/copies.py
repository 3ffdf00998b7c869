"""What copies of a session cost, beside a bare fork of a process with the same state."""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import wire
from measure import Row, Samples, in_turns, pss_mib, repeat

STATE = "import pandas; rows = pandas.DataFrame({'n': range(10**6)})"
TIMES, IDLE_FORKS, FILES = 20, 200, 10_000
BARE = f"""{STATE}
import os, sys, time
for _ in sys.stdin:
    start = time.perf_counter()
    os.waitpid(os.fork() or os._exit(0), 0)
    print(time.perf_counter() - start, flush=True)
"""


def rows() -> Iterator[Row]:
    pipe, names = subprocess.PIPE, map(str, itertools.count())
    with (
        wire.cellkeep() as manager,
        subprocess.Popen([sys.executable, "-c", BARE], stdin=pipe, stdout=pipe, bufsize=0) as peer,
    ):
        for number in range(FILES):
            path = manager.folder / str(number % 100) / str(number)
            path.parent.mkdir(exist_ok=True)
            path.write_text("text")
        manager.run("py", STATE)

        def bare() -> Samples:
            assert peer.stdin and peer.stdout
            peer.stdin.write(b"\n" * TIMES)
            return [float(peer.stdout.readline()) for _ in range(TIMES)]

        def fork(files: str = "shared") -> str:
            manager.call("session.fork", files=files, **{"as": (name := next(names))})
            return name

        def episode(files: str) -> None:
            manager.add("py", name := fork(files))
            manager.call("session.close", session=name)

        works: dict[str, tuple[Callable[[], object], int]] = {
            "A scratch cell": (partial(manager.run, "py", "1+1", scratch=True), 2),
            "Fork, one cell, close": (partial(episode, "shared"), 4),
            f"The same with its own files, among {FILES:,}": (partial(episode, "own"), 6),
        }
        for title, (work, goal) in works.items():
            samples = in_turns({"ours": partial(repeat, work, TIMES), "bare fork": bare}, 10)
            yield Row(title, samples.pop("ours"), samples, at_most=goal)

        before = pss_mib(manager.pid)
        forks = [fork() for _ in range(IDLE_FORKS)]
        for title in (f"Each of {IDLE_FORKS} idle forks, PSS", "The same after a cell in each"):
            each = (pss_mib(manager.pid) - before) / IDLE_FORKS
            yield Row(title, [each], {"the goal": [6]}, at_most=1, unit="MiB")
            for name in forks:
                manager.add("py", name)
