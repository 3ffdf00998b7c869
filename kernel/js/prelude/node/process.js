// `process`, which stands for the kernel. Its output is the cell's, and its end is only the cell's end.

import { BigInt, Error, Number, Object, Proxy, TextDecoder, apply, define, floor, now, parseJson, round, toStringTag, toWellFormed } from "../builtins.js";
import { environment } from "../helpers.js";
import { load } from "../lazy.js";
import { native } from "../native.js";
import { queueMicrotask } from "../timers.js";
import { standIns, unavailable, wrongType } from "./errors.js";

/** Packages choose their code by it. The modules here follow this release. */
const NODE_VERSION = "20.20.0";
const { EventEmitter } = load("library/events.js");
const { machine, pid, workspace } = parseJson(native.system());

/** It holds nothing back, so a stop in the middle of a write leaves it sound. */
class Output extends EventEmitter {
  writable = true;
  #write;
  #decoder = new TextDecoder();

  /**
   * @param {number} fd
   * @param {(text: string) => void} write
   */
  constructor(fd, write) {
    super();
    this.fd = fd;
    this.#write = write;
  }

  /** @type {(chunk: any, ...rest: any[]) => boolean} */
  write(chunk, ...rest) {
    const isText = typeof chunk === "string" && (typeof rest[0] !== "string" || /^utf-?8$/i.test(rest[0]));
    this.#write(isText ? toWellFormed(chunk) : this.#decoder.decode(load("node/buffer.js").bytesOf(chunk, rest[0]), { stream: true }));
    if (typeof rest.at(-1) === "function") queueMicrotask(rest.at(-1));
    return true;
  }

  /** @type {(chunk?: any) => this} */
  end(chunk) {
    if (chunk !== undefined) this.write(chunk);
    return this;
  }
}

/** @param {[number, number]} [earlier] */
function hrtime(earlier = [0, 0]) {
  const nanoseconds = round(now() * 1e6) - earlier[0] * 1e9 - earlier[1];
  return [floor(nanoseconds / 1e9), nanoseconds % 1e9];
}
hrtime.bigint = () => BigInt(round(now() * 1e6));

export const process = Object.assign(new EventEmitter(), standIns("process", "binding chdir cpuUsage dlopen kill umask"), {
  title: "node",
  version: `v${NODE_VERSION}`,
  versions: { node: NODE_VERSION },
  release: { name: "node" },
  arch: machine.replace("x86_64", "x64").replace("aarch64", "arm64"),
  platform: "linux",
  pid,
  argv: ["node", `${workspace}/[cell]`],
  execArgv: [],
  env: new Proxy(environment(), {
    set(variables, name, value) {
      variables[/** @type {string} */ (name)] = `${value}`;
      return true;
    },
  }),
  exitCode: undefined,
  stdout: new Output(1, native.write),
  stderr: new Output(2, native.writeError),
  cwd: () => workspace,
  hrtime,
  uptime: () => now() / 1000,

  memoryUsage() {
    const { used } = parseJson(native.system());
    return { rss: used, heapTotal: used, heapUsed: used };
  },

  /** @type {(callback: Function, ...args: unknown[]) => void} */
  nextTick(callback, ...args) {
    if (typeof callback !== "function") throw wrongType("callback", "of type function", callback);
    queueMicrotask(() => apply(callback, undefined, args));
  },

  /** @type {(warning: string | Error, type?: unknown) => void} */
  emitWarning(warning, type) {
    native.writeError(`${typeof warning === "string" ? `${typeof type === "string" ? type : "Warning"}: ` : ""}${warning}\n`);
  },

  /** @param {unknown} [code] */
  exit(code = process.exitCode ?? 0) {
    if (!Number.isInteger(Number(code))) throw wrongType("code", "a whole number", code);
    process.exitCode = undefined;
    if (!native.exit(Number(code) & 255)) throw new Error("process.exit() was called by a cell that has ended");
    // The host interrupts this with an error that no `catch` sees.
    for (;;);
  },

  getBuiltinModule: (/** @type {string} */ name) => load("node/modules.js").builtin(name.replace(/^node:/, ""), true),
});

define(process, toStringTag, { value: "process" });
define(process, "stdin", {
  get() {
    throw unavailable("process.stdin", "Read a file instead. ");
  },
});

export default process;
