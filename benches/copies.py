"""What copies of a session cost, beside a bare fork of a process with the same state."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import peers
import wire
from measure import Row, in_turns, pss_mib, repeat

TIMES, IDLE_FORKS, FILES = 20, 200, 10_000


def rows() -> Iterator[Row]:
    names = map(str, itertools.count())
    with wire.cellkeep() as manager, peers.bare_forks(TIMES) as bare:
        for number in range(FILES):
            path = manager.folder / str(number % 100) / str(number)
            path.parent.mkdir(exist_ok=True)
            path.write_text("text")
        manager.run("py", peers.LOADED)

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
