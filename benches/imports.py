"""`import pandas` in each new kernel, from a venv that uv made and so has no bytecode."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

from measure import Row, Samples, in_turns, timed
from wire import cellkeep

UV = Path(sys.executable).with_name("uv")
IMPORT = "import pandas"
TIMED_IMPORT = f"import time; t = time.perf_counter(); {IMPORT}; print(time.perf_counter() - t)"
ROUNDS = 15


def make_venv(folder: Path) -> Path:
    python = folder / "bin/python"
    uv = [str(UV), "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    packages = [f"{name}=={version(name)}" for name in ("numpy", "pandas")]
    subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
    return python


def rows() -> Iterator[Row]:
    sessions = map(str, itertools.count())
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ):
        ours, plain = make_venv(Path(name, "ours")), make_venv(Path(name, "plain"))
        os.environ["XDG_CACHE_HOME"] = f"{name}/cache"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

        def in_new_kernel() -> Samples:
            session = next(sessions)
            manager.call("session.open", session=session, settings={"python": str(ours)})
            manager.add("py", session)
            seconds = timed(lambda: manager.run("py", IMPORT, session))
            manager.call("session.close", session=session)
            return [seconds]

        def in_plain_python() -> Samples:
            return [float(subprocess.check_output([plain, "-c", TIMED_IMPORT]))]

        with cellkeep() as manager:
            [first] = in_new_kernel()
        with cellkeep() as manager:
            takes = {"ours": in_new_kernel, "plain Python with its cache": in_plain_python}
            samples = in_turns(takes, ROUNDS)
    work = f"`{IMPORT}` in a new kernel, from a venv that uv made (the first took {first:.1f} s)"
    yield Row(work, samples.pop("ours"), samples, at_most=1.1)
