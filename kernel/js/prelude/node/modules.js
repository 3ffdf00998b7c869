// Node's own modules: where each comes from, and what it lacks.

import { Object, global, hasOwn, keys } from "../builtins.js";
import { console } from "../console.js";
import { load } from "../lazy.js";
import { coded, standIns, unavailable } from "./errors.js";

/** @type {(file: string, name?: string) => () => any} */
const from = (file, name = "default") => () => load(file)[name];

/** @type {Record<string, () => any>} */
const PRESENT = {
  assert: from("node/assert.js"),
  "assert/strict": () => builtin("assert").strict,
  buffer: from("node/buffer.js"),
  console: () => console,
  constants: () => ({ ...builtin("fs").constants }),
  crypto: from("node/crypto.js"),
  diagnostics_channel: from("library/diagnostics_channel.js"),
  events: from("node/events.js"),
  fs: from("node/fs/callbacks.js"),
  "fs/promises": from("node/fs/promises.js"),
  module: from("node/commonjs.js", "Module"),
  os: from("node/os.js"),
  path: from("library/path.js"),
  "path/posix": () => builtin("path"),
  perf_hooks: () => ({ performance: global.performance }),
  process: from("node/process.js"),
  punycode: from("library/punycode.js"),
  querystring: from("node/url.js", "querystring"),
  readline: from("node/readline.js"),
  "readline/promises": from("node/readline.js"),
  stream: from("node/stream.js"),
  "stream/consumers": from("node/stream.js", "consumers"),
  "stream/promises": () => builtin("stream").promises,
  "stream/web": () => ({ ...load("web/stream_classes.js") }),
  string_decoder: from("library/string_decoder.js"),
  timers: from("node/timers.js"),
  "timers/promises": () => builtin("timers").promises,
  tty: () => ({ isatty: () => false }),
  url: from("node/url.js"),
  util: from("node/util.js"),
  "util/types": () => builtin("util").types,
  zlib: from("node/zlib.js"),
};

const WEB = "Agent ClientRequest IncomingMessage Server ServerResponse createServer get request";

/** @type {Record<string, string>} The functions and classes that say they are missing. */
const MISSING = {
  async_hooks: "AsyncLocalStorage AsyncResource createHook executionAsyncId",
  child_process: "ChildProcess exec execFile execFileSync execSync fork spawn spawnSync",
  console: "Console",
  crypto: `createCipheriv createDecipheriv createECDH createPrivateKey createPublicKey createSecretKey createSign createVerify \
generateKeyPair generateKeyPairSync hkdf hkdfSync pbkdf2 pbkdf2Sync privateDecrypt publicEncrypt scrypt scryptSync sign verify`,
  dgram: "createSocket",
  dns: "lookup resolve",
  fs: "chown chownSync glob globSync link linkSync opendir opendirSync statfs statfsSync unwatchFile watch watchFile",
  "fs/promises": "chown glob link opendir statfs watch",
  http: WEB,
  http2: "connect createSecureServer createServer",
  https: WEB,
  net: "Server Socket connect createConnection createServer isIP isIPv4 isIPv6",
  os: "loadavg networkInterfaces uptime userInfo",
  perf_hooks: "PerformanceObserver monitorEventLoopDelay",
  tls: "TLSSocket connect createSecureContext createServer",
  tty: "ReadStream WriteStream",
  util: "MIMEType parseArgs",
  v8: "deserialize getHeapStatistics serialize",
  vm: "Script createContext runInContext runInNewContext runInThisContext",
  worker_threads: "MessageChannel MessagePort Worker",
  zlib: "brotliCompress brotliCompressSync brotliDecompress brotliDecompressSync crc32 createBrotliCompress createBrotliDecompress",
};

/** @type {Record<string, string | undefined>} */
const INSTEAD = {
  crypto: "crypto.subtle has ciphers, signatures and key derivation. ",
  http: "For requests, use fetch. ",
  https: "For requests, use fetch. ",
};

export const builtinModules = keys(PRESENT);
/** @type {Record<string, object>} */
export const made = Object.create(null);

/**
 * @param {string} name Without `node:`.
 * @param {boolean} isForPackage A missing module then fails only when something in it is called.
 * @returns {any}
 */
export function builtin(name, isForPackage = false) {
  const isPresent = hasOwn(PRESENT, name);
  if (!isPresent && !isForPackage) throw coded(unavailable(`The module ${name}`, INSTEAD[name]), "ERR_UNKNOWN_BUILTIN_MODULE");
  return (made[name] ??= Object.assign(isPresent ? PRESENT[name]() : { constants: {} }, standIns(name, MISSING[name] ?? "", INSTEAD[name])));
}

/** Packages name this global as they load. Node lets nobody make one either. */
export const { MessagePort } = builtin("worker_threads", true);
