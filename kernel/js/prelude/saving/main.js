// Writes the cells' variables as the JavaScript part of a save, and reads them back.
//
// The part is lines of JSON, each an array of entries: `[number, record]` for an object, and
// `[name, scope, reference]` for a variable. docs/saving.md has the format.

import { Error, String, define, deleteProperty, global, hasOwn, parseJson, toJson } from "../builtins.js";
import { ownVariables, sendData } from "../data.js";
import { native } from "../native.js";
import { bindSaved, importOf } from "../scope.js";
import { Reader } from "./reader.js";
import { Writer } from "./writer.js";

const LINE_CHARACTERS = 4 << 20;
const ENTRIES_BETWEEN_SIGNS_OF_LIFE = 256;

/** @typedef {{ done: string[], skipped: [name: string, why: string][] }} Report */

/**
 * Notes how the work on one name went. The manager blames that name if the kernel hangs or dies.
 * @param {Report} report
 * @param {string} name
 * @param {() => void} work
 */
function attempt(report, name, work) {
  native.phase(`at ${name}`);
  try {
    work();
    report.done.push(name);
  } catch (error) {
    report.skipped.push([name, String(error instanceof Error ? error.message : error)]);
  }
  native.phase("at ");
}

/** @param {string} request */
function save(request) {
  const { path, leaveOut } = parseJson(request);
  /** @type {Report} */
  const report = { done: [], skipped: [] };
  /** @type {unknown} */
  let unwritten;
  let line = "";
  let entries = 0;
  const flush = () => {
    native.phase("moving");
    try {
      if (line) native.writeFile(path, `[${line}]\n`, true);
    } catch (error) {
      // A full disk is no variable's fault.
      unwritten ??= error;
    }
    line = "";
  };
  /** @param {unknown[]} entry */
  const emit = (entry) => {
    if (++entries % ENTRIES_BETWEEN_SIGNS_OF_LIFE === 0) native.phase("moving");
    line += `${line && ","}${toJson(entry)}`;
    if (line.length > LINE_CHARACTERS) flush();
  };
  const writer = new Writer(emit);
  ownVariables().forEach(({ property, isLexical }, name) => {
    if (leaveOut.includes(name) || name === "__cellkeep" || name === "__saving__") return;
    attempt(report, name, () => {
      const imported = importOf(name, property);
      if (imported) return emit([name, "import", [imported.source, imported.exported]]);
      if (!hasOwn(property, "value")) throw new Error("it is a getter");
      emit([name, isLexical ? (property.writable ? "let" : "const") : "var", writer.write(property.value)]);
    });
  });
  flush();
  if (unwritten) throw unwritten;
  sendData(report);
}

/**
 * @param {string} request
 * @param {(source: string) => Promise<object>} importAsCell
 */
async function load(request, importAsCell) {
  const reader = new Reader();
  /** @type {[name: string, scope: string, reference: any][]} */
  const variables = [];
  const { path } = parseJson(request);
  for (let number = 1, line; (line = native.readFile(path, number, 1)); number++) {
    for (const entry of parseJson(line)) {
      if (typeof entry[0] === "string") variables.push(entry);
      else reader.add(entry[0], entry[1]);
    }
  }
  await reader.importModules(variables.filter((it) => it[1] === "import").map((it) => it[2][0]), importAsCell);

  // Making a class runs its static parts, which may use a variable whose turn has not come.
  const early = variables.filter(([name, scope]) => scope !== "import" && !hasOwn(global, name));
  for (const [name, , reference] of early) define(global, name, { get: () => reader.read(reference), configurable: true });
  const unbound = new global.Set(early.map(([name]) => name));
  /** @type {Report} */
  const report = { done: [], skipped: [] };
  const importsFirst = variables.toSorted((one, other) => +(other[1] === "import") - +(one[1] === "import"));
  for (const [name, scope, reference] of importsFirst) {
    attempt(report, name, () => {
      let value;
      try {
        value = scope === "import" ? [reader.module(reference[0]), ...reference] : reader.read(reference);
      } finally {
        if (unbound.has(name)) deleteProperty(global, name);
      }
      bindSaved(name, scope, value);
    });
  }
  sendData(report);
}

// The manager's hidden cells call these, and get a report as their data.
define(native.lexicals(), "__saving__", { value: global.Object.freeze({ save, load }) });
