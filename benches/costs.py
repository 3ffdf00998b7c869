"""What rollback, host tools and an engine with no JIT cost."""

import time
from collections.abc import Iterator
from functools import partial

import peers
from measure import Row, race, repeat
from wire import cellkeep

HOLD = {"py": "held = b'x' * {}", "js": "globalThis.held = new Uint8Array({}).fill(1); 0"}
LANGUAGES = {"py": "Python", "js": "JavaScript"}
SIZES = {"10 MB": 10**7, "100 MB": 10**8, "1 GB": 10**9}
COMPANY = {
    "with 8 idle threads": (
        "from concurrent.futures import ThreadPoolExecutor; from threading import Barrier\n"
        "pool = ThreadPoolExecutor(8); list(pool.map(Barrier.wait, [Barrier(8)] * 8))"
    ),
    "with a log and a database open": (
        "import sqlite3; log, db = open('log', 'a'), sqlite3.connect('a.db')\n"
        "db.execute('pragma journal_mode=wal'); db.execute('create table t(n)')"
    ),
}
TOOL_CALLS = {
    "py": "for n in range(100): tool.echo({'n': n})",
    "js": "for (let n = 0; n < 100; n++) await tool.echo({ n })",
}
JAVASCRIPT_WORK = {
    "recursion": "(function f(n) { return n < 2 ? n : f(n - 1) + f(n - 2) })(30)",
    "sorting": "Array.from({ length: 3e5 }, (_, n) => n * 7919 % 10007).sort((a, b) => a - b)[999]",
    "JSON": "JSON.parse(JSON.stringify(Array.from({ length: 1e5 }, (_, n) => ({ n })))).length",
    "regex": "'ab1 cd22 '.repeat(1e5).replace(/[a-z]+(\\d+)/g, '$1').length",
}


def checkpoints() -> Iterator[Row]:
    with cellkeep() as ours:
        ours.add("py")
        yield Row("Python `1+1` back to back, rollback on", repeat(partial(ours.add, "py"), 2000))
    for label, code in COMPANY.items():
        with cellkeep() as ours:
            ours.run("py", code)
            assert "noCheckpoint" not in ours.run("py", "1")
            yield Row(f"The same {label}", repeat(partial(ours.add, "py"), 500))
    for language, title in LANGUAGES.items():
        for label, size in SIZES.items():
            with cellkeep("--memory-mb", "4000", "--rollback-max-mb", "2000") as ours:
                ours.run(language, HOLD[language].format(size))
                assert "noCheckpoint" not in ours.run(language, "1")
                add = partial(ours.add, language)
                yield Row(f"{title} `1+1` holding {label}, back to back", repeat(add, 20))
                time.sleep(1)
                yield Row(f"{title} `1+1` holding {label}, 0.5 s apart", repeat(add, 8, 0.5))


def host_tools() -> Iterator[Row]:
    with cellkeep() as ours:
        ours.call("session.open", tools=[{"name": "echo"}])
        for language, code in TOOL_CALLS.items():
            hundreds = repeat(partial(ours.run, language, code), 31)[1:]
            work = f"A host tool round trip from {LANGUAGES[language]}"
            yield Row(work, [seconds / 100 for seconds in hundreds], remark="means of 100 calls")


def against_node() -> Iterator[Row]:
    with cellkeep() as ours, peers.bare("js") as node:
        for name, code in JAVASCRIPT_WORK.items():
            assert ours.run("js", code)["value"] == node.evaluate(code)
            samples = race(
                {"ours": partial(ours.run, "js", code), "Node": partial(node.evaluate, code)}, 5, 1
            )
            row = Row(f"JavaScript {name}", samples.pop("ours"), samples)
            row.remark = f"{row.ratio:.1f} times Node's time"
            yield row


def rows() -> Iterator[Row]:
    for part in (checkpoints, host_tools, against_node):
        yield from part()
