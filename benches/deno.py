"""Heavy JavaScript in Deno's Jupyter kernel, which has a JIT."""

import os
from collections.abc import Iterator
from functools import partial

import peers
from costs import JAVASCRIPT_WORK
from measure import Row, pss_mib, race, repeat, timed
from wire import BINARY, cellkeep


def rows() -> Iterator[Row]:
    os.environ["JUPYTER_PATH"] = str(BINARY.parents[1].resolve() / "tools/jupyter/share/jupyter")
    with cellkeep() as ours, peers.bare("js") as node:
        for name, code in JAVASCRIPT_WORK.items():
            assert ours.run("deno", code)["value"] == node.evaluate(code)
            works = {"ours": partial(ours.run, "deno", code), "`js`": partial(ours.run, "js", code)}
            samples = race({**works, "Node": partial(node.evaluate, code)}, 5, 1)
            row = Row(f"Deno {name}", samples.pop("ours"), samples)
            row.remark = f"`js` takes {1 / row.ratio:.1f} times as long"
            yield row
        yield Row("Deno `1+1`", repeat(partial(ours.add, "deno"), 200))
        before = pss_mib(ours.pid)
        starts = [timed(partial(ours.add, "deno", f"new-{number}")) for number in range(5)]
        yield Row("New Deno session to first result", starts)
        yield Row("An idle Deno kernel", [(pss_mib(ours.pid) - before) / len(starts)], unit="MiB")
