// node:fs/promises.

import { ArrayBuffer, Object, Symbol, asyncIterator, iterator } from "../../builtins.js";
import { load } from "../../lazy.js";
import { Buffer } from "../buffer.js";
import { optionsOf } from "./calls.js";
import * as contents from "./contents.js";
import * as entries from "./entries.js";
import { constants } from "./kinds.js";

class FileHandle {
  /** @param {number} fd */
  constructor(fd) {
    this.fd = fd;
  }

  /** @type {(buffer?: any, ...rest: unknown[]) => Promise<{ bytesRead: number, buffer: unknown }>} */
  async read(first, ...rest) {
    const buffer = ArrayBuffer.isView(first) ? first : (first?.buffer ?? Buffer.alloc(16384));
    return { bytesRead: contents.readSync(this.fd, buffer, ...(buffer === first ? rest : [first])), buffer };
  }

  /** @type {(buffer: unknown, ...rest: unknown[]) => Promise<{ bytesWritten: number, buffer: unknown }>} */
  async write(buffer, ...rest) {
    return { bytesWritten: contents.writeSync(this.fd, buffer, ...rest), buffer };
  }

  async close() {
    if (this.fd >= 0) contents.closeSync(this.fd);
    this.fd = -1;
  }

  /** @param {object} [options] */
  createReadStream(options) {
    return new (load("node/fs/streams.js").ReadStream)(undefined, { ...options, fd: this });
  }

  /** @param {object} [options] */
  createWriteStream(options) {
    return new (load("node/fs/streams.js").WriteStream)(undefined, { ...options, fd: this });
  }

  /** @param {object} [options] */
  readLines(options) {
    return load("node/readline.js").default.createInterface(this.createReadStream(options));
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}

/** @param {any} file */
const unwrapped = (file) => (file instanceof FileHandle ? file.fd : file);

/** @type {(flag: string) => (file: unknown, data: any, options?: unknown) => Promise<void>} */
const writer = (flag) => async (file, data, given) => {
  const options = { flag, ...optionsOf(given) };
  const isChunks = typeof data === "object" && !ArrayBuffer.isView(data) && (data?.[asyncIterator] || data?.[iterator]);
  if (!isChunks) return contents.writeFileSync(unwrapped(file), data, options);
  contents.writeFileSync(unwrapped(file), "", options);
  for await (const chunk of data) contents.writeFileSync(unwrapped(file), chunk, { ...options, flag: "a" });
};

/** @type {(work: Function) => (file: unknown, ...rest: unknown[]) => Promise<unknown>} */
const promised = (work) => async (file, ...rest) => work(unwrapped(file), ...rest);

/** @type {Record<string, any>} */
const promises = {
  constants,
  open: promised((/** @type {Parameters<typeof contents.openSync>} */ ...args) => new FileHandle(contents.openSync(...args))),
  readFile: promised(contents.readFileSync),
  writeFile: writer("w"),
  appendFile: writer("a"),
  copyFile: promised(contents.copyFileSync),
  truncate: promised(contents.truncateSync),
};
for (const [name, work] of Object.entries(entries)) {
  if (name !== "existsSync") promises[name.slice(0, -"Sync".length)] = promised(work);
}

const { appendFile, readFile, writeFile } = promises;
const [stat, sync, truncate] = [contents.fstatSync, contents.fsyncSync, contents.ftruncateSync].map(promised);
for (const [name, work] of Object.entries({ appendFile, readFile, writeFile, stat, sync, truncate })) {
  Object.assign(FileHandle.prototype, {
    /** @param {unknown[]} args */
    [name](...args) {
      return work(this, ...args);
    },
  });
}

export default promises;
