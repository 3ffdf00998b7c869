"""What a virtual machine costs under software emulation, beside `strict`."""

import os
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

from measure import Row, Samples, pss_mib, race, timed
from wire import BINARY, cellkeep

UNPACKED = BINARY.parent.parent / "tools/vm"
STARTS = 5
# Each with the number of times that a round runs it.
WORK = {
    "`1+1` back to back": ("1+1", 20),
    "Sum a million numbers": ("sum(range(10**6))", 1),
    "Write and read a file 100 times": ("for _ in range(100): write('file', 'x'); read('file')", 1),
}


def rows() -> Iterator[Row]:
    images = [f"--vm-kernel={image}" for image in UNPACKED.glob("boot/vmlinuz-*")]
    levels = {"vm": ["--sandbox=vm", "--vm-emulation", *images], "strict": ["--sandbox=strict"]}
    with patch.dict(os.environ, PATH=f"{os.environ['PATH']}:{UNPACKED}/usr/bin"):
        starts: dict[str, Samples] = {level: [] for level in levels}
        memory: dict[str, Samples] = {level: [] for level in levels}
        for level, flags in [*levels.items()] * STARTS:
            with cellkeep(*flags) as manager:
                manager.call("status")
                before = pss_mib(manager.pid)
                starts[level].append(timed(partial(manager.run, "py", "1+1")))
                memory[level].append(pss_mib(manager.pid) - before)
        yield Row("A new Python session's first result, emulated", starts.pop("vm"), starts)
        yield Row("Its memory when idle, emulated", memory.pop("vm"), memory, unit="MiB")
        with cellkeep(*levels["vm"]) as inside, cellkeep(*levels["strict"]) as outside:
            for work, (code, times) in WORK.items():
                cells = {"vm": inside, "strict": outside}
                runs = {level: partial(it.run, "py", code) for level, it in cells.items()}
                samples = race(dict(runs), 10, times)
                yield Row(f"{work}, emulated", samples.pop("vm"), samples)
