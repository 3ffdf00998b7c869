"""What the seeded fuzzers share. Each stops at the first seed that breaks a property."""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "kernel/python"), str(ROOT / "tests")]


def mutate(chance: random.Random, text: str, scraps: list[str]) -> str:
    for _ in range(chance.randint(1, 5)):
        start = chance.randint(0, len(text))
        end = start + chance.choice((0, 0, 1, 3, 20))
        text = text[:start] + chance.choice([*scraps, ""]) + text[end:]
    return text


@contextmanager
def serve() -> Iterator[tuple[Any, Path]]:
    """A client of a private manager, and its workspace."""
    from support.client import Client

    binary = os.environ.get("CELLKEEP_TEST_BINARY", ROOT / "target/debug/cellkeep")
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "workspace")
        workspace.mkdir()
        command = [binary, "serve", "--stdio", "--workspace", workspace, "--memory-mb", "512"]
        environment = {"PATH": os.environ["PATH"], "HOME": f"{folder}/home"}
        environment["XDG_CACHE_HOME"] = str(ROOT / "fuzz/target/cache")
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
            try:
                yield Client(process.stdout, process.stdin), workspace
            finally:
                process.terminate()


def main(fuzz_once: Callable[..., None], *given: object) -> None:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--rounds", type=int, help="stop after this many seeds")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    deadline = time.monotonic() + options.seconds
    for done, seed in enumerate(itertools.count(options.seed), 1):
        try:
            fuzz_once(random.Random(seed), *given)
        except Exception as error:
            for frame, _ in traceback.walk_tb(error.__traceback__):
                if frame.f_globals["__name__"] == "__main__" and "text" in frame.f_locals:
                    print(f"seed {seed}: {frame.f_locals['text']!r}")
            raise
        if done == options.rounds or time.monotonic() > deadline:
            print(f"{done} rounds, no fault")
            return
