"""What saving 1 GB of arrays and opening a session from them costs, beside `pickle`."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import wire
from measure import Row, Samples, in_turns, timed

ARRAYS = "import numpy as np; " + "; ".join(f"a{n} = np.full(12_500_000, {n}.5)" for n in range(10))
CHECK = "assert a9[-1] == 9.5 and len(a0) == 12_500_000"
DUMP = f"""{ARRAYS}
import pickle, sys, time
arrays = {{name: value for name, value in globals().items() if isinstance(value, np.ndarray)}}
start = time.perf_counter()
with open(sys.argv[1], "wb") as file:
    pickle.dump(arrays, file, int(sys.argv[2]))
print(time.perf_counter() - start)
"""
# Like a new session, a new process has yet to import numpy.
LOAD = f"""import pickle, sys, time
start = time.perf_counter()
with open(sys.argv[1], "rb") as file:
    globals().update(pickle.load(file))
{CHECK}
print(time.perf_counter() - start)
"""


def rows() -> Iterator[Row]:
    with wire.cellkeep() as manager:
        manager.run("py", ARRAYS)
        path = manager.folder / "arrays"

        def move() -> None:
            assert len(manager.call("session.save", path=str(path))["saved"]) == 11
            manager.call("session.open", session="loaded", **{"from": str(path)})
            manager.run("py", CHECK, "loaded")

        def ours() -> Samples:
            seconds = timed(move)
            manager.call("session.close", session="loaded")
            path.unlink()
            return [seconds]

        def plain(protocol: int) -> Samples:
            words = str(path), str(protocol)
            commands = ([sys.executable, "-c", it, *words] for it in (DUMP, LOAD))
            seconds = sum(float(subprocess.check_output(command)) for command in commands)
            path.unlink()
            return [seconds]

        peers = {f"`pickle`, protocol {number}": partial(plain, number) for number in (5, 4)}
        samples = in_turns({"ours": ours, **peers}, 5)
    yield Row("Save and load 1 GB of arrays", samples.pop("ours"), samples, at_most=1.5)
