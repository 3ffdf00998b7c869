"""What each sandbox level costs a Python cell."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from measure import Row, race
from wire import cellkeep

SET_UP = "import os, subprocess, sys; write('file', '')"
# Each with the number of times that a round runs it.
WORK = {
    "`1+1` back to back": ("1+1", 50),
    "Open a file 1,000 times": ("for _ in range(1000): os.close(os.open('file', os.O_RDONLY))", 3),
    "`chmod` 1,000 times": ("for _ in range(1000): os.chmod('file', 0o600)", 3),
    "Run `true` 100 times": ("for _ in range(100): subprocess.run('true', check=True)", 1),
    "Import pandas afresh": ("subprocess.check_call([sys.executable, '-c', 'import pandas'])", 1),
}


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        managers = {
            level: stack.enter_context(cellkeep("--sandbox", level))
            for level in ("basic", "strict", "off")
        }
        for manager in managers.values():
            manager.run("py", SET_UP)
        for work, (code, times) in WORK.items():
            cells = {level: partial(it.run, "py", code) for level, it in managers.items()}
            samples = race(dict(cells), 10, times)
            yield Row(f"{work}, under `basic`", samples.pop("basic"), samples)
