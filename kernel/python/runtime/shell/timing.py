"""`%time` and `%timeit`."""

from __future__ import annotations

import re
import time
from typing import TypeVar

from .expansion import caller_scope

T = TypeVar("T")

_OPTION = re.compile(r"-(?=[a-z])(?P<flags>[oq]*)(?:(?P<name>[nrp]) *(?P<number>\d+)|(?!\S))\s*")


class Timer:
    def __init__(self) -> None:
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def stop(self, value: T) -> T:
        wall, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        print(f"CPU time: {_duration(cpu)}\nWall time: {_duration(wall)}")
        return value

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.stop(None)


class TimeitResult:
    """What `%timeit -o` gives. `all_runs` has the seconds of each run, and the rest of one loop."""

    def __init__(self, loops: int, all_runs: list[float], digits: int) -> None:
        import statistics

        self.loops, self.repeat, self.all_runs = loops, len(all_runs), all_runs
        self.timings = [total / loops for total in all_runs]
        self.best, self.worst = min(self.timings), max(self.timings)
        self.average, self.stdev = statistics.fmean(self.timings), statistics.pstdev(self.timings)
        self._digits = digits

    def __str__(self) -> str:
        mean, deviation = (_duration(each, self._digits) for each in (self.average, self.stdev))
        counts = f"{self.repeat} runs, {self.loops} loops each"
        return f"{mean} ± {deviation} per loop (mean ± std. dev. of {counts})"

    def __repr__(self) -> str:
        return f"<TimeitResult : {self}>"


def timeit(arguments: str, body: str | None = None) -> TimeitResult | None:
    """With a body, the code that follows the options is its setup."""
    import timeit

    flags, numbers = "", {}
    while option := _OPTION.match(arguments):
        flags += option["flags"]
        if option["name"]:
            numbers[option["name"]] = int(option["number"])
        arguments = arguments[option.end() :]
    setup, statement = ("", arguments) if body is None else (arguments, body)
    timer = timeit.Timer(statement or "pass", setup or "pass", globals=caller_scope())
    loops = numbers.get("n") or timer.autorange()[0]
    result = TimeitResult(loops, timer.repeat(numbers.get("r") or 7, loops), numbers.get("p") or 3)
    if "q" not in flags:
        print(result)
    return result if "o" in flags else None


def _duration(seconds: float, digits: int = 3) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.{digits}g}'):g} {unit}"
    return f"{seconds * 1e9:.0f} ns"
