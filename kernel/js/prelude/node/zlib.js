// node:zlib: the library's, which takes no bytes but a Buffer and has no `constants`.

import { ArrayBuffer, Object, Uint8Array } from "../builtins.js";
import { load } from "../lazy.js";
import { asBuffer, bytesOf } from "./buffer.js";

const library = load("library/zlib.js").default;
const zlib = { ...library, constants: Object.fromEntries(Object.entries(library).filter(([name]) => name.startsWith("Z_"))) };

for (const stem of ["deflate", "deflateRaw", "gunzip", "gzip", "inflate", "inflateRaw", "unzip"]) {
  for (const name of [stem, `${stem}Sync`]) {
    /** @type {(data: unknown, ...rest: unknown[]) => unknown} */
    zlib[name] = (data, ...rest) => library[name](asBuffer(data instanceof ArrayBuffer ? new Uint8Array(data) : bytesOf(data)), ...rest);
  }
}

export default zlib;
