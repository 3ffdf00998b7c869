"""Fuzzes the JavaScript part of a save. A load reports or refuses, and no kernel is harmed."""

import json
import random
import re
import zlib
from pathlib import Path
from typing import Any

from _seeded import main, serve
from support.client import Refusal
from support.saves import load, run

CELL = """
import { join } from 'node:path';
const shared = [1, -0, 2n, undefined], pair = { shared, get a() { return 1 }, [Symbol('s')]: 1 };
let kinds = [new Map([[pair, new Set([shared])]]), new Date(5), /a/g, Object(1), Math.max];
var bytes = new Uint8Array(9).subarray(2), error = new TypeError('a', { cause: pair });
const count = (() => { let n = 0; return () => ++n })();
class Shape { static unit = count(); area() { return shared } }
const square = new (class extends Shape {})();
"""
ATOM = re.compile(r'"(?:\\.|[^"\\])*"|-?\d+|true|false|null|\[\d*\]')
ODD = ["-1", "1e9", "4294967294", "0.5", "null", "[]", "{}", '""', '"__proto__"', '"length"']


def fuzz_once(chance: random.Random, manager: Any, file: Path, text: str) -> None:
    for _ in range(chance.randint(1, 4)):
        atoms = list(ATOM.finditer(text))
        old, new = (
            chance.choice(atoms),
            chance.choice([chance.choice(atoms)[0], chance.choice(ODD)]),
        )
        text = text[: old.start()] + new + text[old.end() :]
    start, part = b"cellkeep save 1\n", text.encode()
    parts = [{"language": "js", "offset": len(start), "length": len(part)}]
    index = json.dumps({"savedAtMs": 0, "wasConfined": True, "parts": parts, "skipped": []})
    body = start + part + index.encode()
    file.write_bytes(body + b"\nend %08x %08x\n" % (len(index), zlib.crc32(body)))
    try:
        load(manager, file, hardLimit=30)
    except Refusal as refusal:
        assert re.search("Error: |memoryMb", str(refusal)), refusal
    assert run(manager, "js", "1 + 1", "loaded") == "2"
    manager.call("session.close", session="loaded")


with serve() as (client, workspace):
    run(client, "js", CELL)
    client.call("session.save", path="js.save")
    lines = (workspace / "js.save").read_text().splitlines(keepends=True)
    main(fuzz_once, client, workspace / "js.save", "".join(lines[1:-2]))
