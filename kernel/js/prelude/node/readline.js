// node:readline, for the lines of a stream. There is no terminal to ask at.

import { Object, TextDecoder, asyncIterator } from "../builtins.js";
import { load } from "../lazy.js";
import { standIns, wrongType } from "./errors.js";

const { EventEmitter } = load("library/events.js");
/** A return at the end of a chunk may be half of a line's end. */
const LINE_END = /\r\n|\n|\r(?!$)/;

class Interface extends EventEmitter {
  #input;
  #rest = "";
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  closed = false;

  /** @param {any} input */
  constructor(input) {
    super();
    if (typeof input?.on !== "function") throw wrongType("input", "a readable stream", input);
    this.#input = input;
    input.on("data", (/** @type {any} */ chunk) => this.#take(typeof chunk === "string" ? chunk : this.#decoder.decode(chunk, { stream: true })));
    input.on("error", (/** @type {unknown} */ error) => this.emit("error", error));
    input.on("end", () => {
      if (this.#rest !== "") this.#take("\n");
      this.close();
    });
  }

  /** @param {string} text */
  #take(text) {
    const lines = (this.#rest + text).split(LINE_END);
    this.#rest = /** @type {string} */ (lines.pop());
    for (const line of lines) this.emit("line", line);
  }

  pause() {
    this.#input.pause();
    return this;
  }

  resume() {
    this.#input.resume();
    return this;
  }

  close() {
    if (this.closed) return;
    this.closed = true;
    this.pause().emit("close");
  }

  /** The stream holds the input back while lines wait, so a file of any size fits. */
  [asyncIterator]() {
    const lines = new (load("node/stream.js").default.Readable)({ objectMode: true, read: () => this.closed || this.resume() });
    this.on("line", (/** @type {string} */ line) => lines.push(line) || this.pause());
    this.on("close", () => lines.push(null));
    this.on("error", (/** @type {Error} */ error) => lines.destroy(error));
    if (this.closed) lines.push(null);
    return lines[asyncIterator]();
  }
}

Object.assign(Interface.prototype, standIns("readline.Interface", "prompt question"));

export default { Interface, createInterface: (/** @type {any} */ options) => new Interface(options?.input ?? options) };
