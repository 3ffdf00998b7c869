"""What a save carries of a JavaScript kernel. The kernel that was saved is the oracle."""

import json
import zlib

from support.saves import carry_over, load, reasons, run

DEFINITIONS = """
import { Tool, twice } from './lib.mjs';
import * as lib from './lib.mjs';
const shared = [1], pair = { a: shared, b: shared };
pair.self = pair;
let odd = [undefined, -0, NaN, 2n ** 70n, '\\ud800', , Symbol.for('s'), Symbol.iterator, Object(1)];
var plain = Object.freeze({
  __proto__: null, x: 1, get y() { return this.x + 1 }, async *z() { yield 3 },
});
const tag = Symbol('tag'), tagged = { [tag]: 1 }, _private = 1;
const buffer = new ArrayBuffer(4 << 20), bytes = new Uint8Array(buffer);
const words = new Uint32Array(buffer, 4, 2);
bytes[4] = 7; bytes[(4 << 20) - 1] = 9;
const kinds = [new Map([[shared, new Set([pair])]]), new Date(5), /a/gi, Math.max];
kinds.push(new URL('https://example.com/a'));
let rate = 2;
const later = async () => [(await import('./lib.mjs')).twice(4), import.meta.dirname];
function scaled(x) { return x * rate }
function Old() { this.made = true }
Old.prototype.hello = function () { return 'hello' };
const old = new Old();
const { add, count, adder } = (() => {
  let n = 0;
  return { add: () => ++n, count() { return n }, adder: (step) => () => (n += step) };
})();
add();
const strict = (function () { 'use strict'; return function () { return this } })();
class Shape {
  static made = 0;
  static unit = scaled(1);
  bound = () => this.side;
  constructor(side) { this.side = side; Shape.made++ }
  name() { return 'shape' }
}
const marked = (Base, mark) => class extends Base { name() { return super.name() + mark } };
class Square extends marked(Shape, { toString: () => '!' }) {
  get area() { return this.side ** 2 }
}
Square.prototype.late = () => 'late';
class Secret { #n = 4; get n() { return this.#n } }
class Oops extends TypeError {}
const squares = [new Square(3)], oops = new Oops('bad', { cause: shared }), hammer = new Tool();
"""

CHECKS = [
    "shared.push(2); [pair, odd, tagged[tag], _private, kinds, kinds[0].get(shared).has(pair)]",
    "[plain.y, Object.isFrozen(plain), Object.getPrototypeOf(plain), await plain.z().next()]",
    "bytes[5] = 1; [words, bytes.at(-1), words.buffer === buffer]",
    "rate = 10; [scaled(2), old.hello(), old instanceof Old, old.constructor === Old, strict()]",
    "[add(), adder(5)(), count()]",
    "[squares[0].name(), squares[0].area, squares[0].bound(), squares[0].late()]",
    "[new Square(2).name(), Shape.made, Shape.unit, new Secret().n, Square.name]",
    "[squares[0] instanceof Shape, await later()]",
    "[oops instanceof Oops, oops.message, oops.cause === shared, String(oops)]",
    "[twice(2), hammer instanceof Tool, lib.Tool === Tool, typeof globalThis.plain]",
    "try { shared = 0 } catch (error) { error.name }",
    "const odd = 'declared again'; function scaled() { return 0 }; [odd, scaled()]",
]


def test_values_closures_classes_and_imports_carry_over(manager, workspace):
    (workspace / "lib.mjs").write_text("export class Tool {}\nexport const twice = (x) => 2 * x")
    carry_over(manager, "js", [DEFINITIONS], CHECKS)


def test_buffers_and_required_modules_carry_over(manager, workspace):
    (workspace / "lib.cjs").write_text("exports.Tool = class {}; exports.twice = (x) => 2 * x")
    (workspace / "data.json").write_text("[1]")
    code = """
import path from 'node:path';
const fs = require('fs'), { readFile } = fs.promises, { Tool, twice } = require('./lib.cjs');
const bytes = Buffer.from('hello'), tail = bytes.subarray(3), { from } = Buffer, { env } = process;
const data = require('./data.json'), own = (module.exports = { a: 1 }), hammer = new Tool();
class Bell extends require('events') {}
const bell = new Bell().on('ring', (n) => data.push(n));
bell.emit('ring', 2);
"""
    checks = [
        "[fs === require('node:fs'), await readFile('data.json', 'utf8'), path.join('a', 'b')]",
        "tail[0] = 76; [bytes, `${bytes}`, Buffer.isBuffer(tail), from('a'), env === process.env]",
        "bell.emit('ring', 3); [data, own, twice(2), hammer instanceof require('./lib.cjs').Tool]",
    ]
    carry_over(manager, "js", [code], checks)
    run(manager, "ts", "const typed = (n: number): number => n + 1")
    assert {"language": "js", "name": "typed"} in manager.call("session.save", path="b")["saved"]


def test_a_closure_that_a_loaded_function_made_is_saved_too(manager):
    run(manager, "js", "const [make, read] = ((n) => [(step) => () => (n += step), () => n])(1)")
    manager.call("session.save", path="a.save")
    load(manager, "a.save")
    run(manager, "js", "const bump = make(5)", "loaded")
    assert reasons(manager.call("session.save", session="loaded", path="b.save")) == {}
    load(manager, "b.save", "again")
    assert run(manager, "js", "bump(); read()", "again") == "6"


def test_what_cannot_be_saved_or_loaded_is_named_and_costs_no_other(manager, workspace):
    (workspace / "lib.mjs").write_text("export class Tool {}")
    code = """
import { Tool } from './lib.mjs';
class Secret { #n = 4; get n() { return this.#n } }
const shared = [1], half = [shared, Promise.resolve()], tools = [shared, new Tool()];
const whole = [shared], reply = new Response('');
const secret = new Secret(), proxy = new Proxy({}, {}), bound = Math.max.bind(0);
const hash = require('crypto').createHash('md5'), money = new Intl.NumberFormat('en');
"""
    run(manager, "js", code)
    why = reasons(manager.call("session.save", path="a.save"))
    words = {
        "half": "Promise",
        "secret": "private",
        "proxy": "Proxy",
        "bound": "bound",
        "reply": "Response",
        "hash": "Hash",
        "money": "NumberFormat",
    }
    assert why.keys() == words.keys() and all(word in why[name] for name, word in words.items()), (
        why
    )
    (workspace / "lib.mjs").unlink()
    missing = reasons(load(manager, "a.save"))
    assert missing.keys() - why.keys() == {"Tool", "tools"} and "lib.mjs" in missing["tools"]
    check = "[whole[0] === shared, shared, typeof tools, typeof half]"
    assert run(manager, "js", check, "loaded") == "[ true, [ 1 ], 'undefined', 'undefined' ]"


def test_a_record_with_a_huge_number_does_not_hang_the_load(manager, workspace):
    part = b'[[4000000000,["Date",[5]]],["date","let",[4000000000]]]\n'
    parts = [{"language": "js", "offset": 16, "length": len(part)}]
    index = json.dumps({"savedAtMs": 0, "wasConfined": True, "parts": parts, "skipped": []})
    body = b"cellkeep save 1\n" + part + index.encode()
    (workspace / "odd").write_bytes(body + b"\nend %08x %08x\n" % (len(index), zlib.crc32(body)))
    assert reasons(load(manager, "odd")) == {}
    assert run(manager, "js", "+date", "loaded") == "5"
