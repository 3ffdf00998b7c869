// node:url and node:querystring. The library has the older parser, which loads only if it is called.

import { TypeError, URL, decodeURIComponent, encodeURIComponent } from "../builtins.js";
import { load } from "../lazy.js";
import { URLSearchParams } from "../web/url.js";
import { coded } from "./errors.js";

/** @type {(file: string, name: string) => (...args: unknown[]) => any} */
const forward = (file, name) => (...args) => load(file).default[name](...args);

/** @param {string | URL} given */
export function fileURLToPath(given) {
  const { protocol, hostname, pathname } = new URL(given);
  if (protocol !== "file:") throw coded(new TypeError("The URL must be of scheme file"), "ERR_INVALID_URL_SCHEME");
  if (hostname !== "") throw coded(new TypeError('File URL host must be "localhost" or empty on linux'), "ERR_INVALID_FILE_URL_HOST");
  if (/%2f/i.test(pathname)) throw coded(new TypeError("File URL path must not include encoded / characters"), "ERR_INVALID_FILE_URL_PATH");
  return decodeURIComponent(pathname);
}

/** @param {string} path */
function pathToFileURL(path) {
  const absolute = load("library/path.js").resolve(path).replace(/(?<!\/)$/, path.endsWith("/") ? "/" : "");
  return new URL(`file://${absolute.replace(/[%\\?#\s]/g, encodeURIComponent)}`);
}

const [parse, stringify] = ["parse", "stringify"].map((name) => forward("library/querystring.js", name));
export const querystring = { parse, stringify, decode: parse, encode: stringify, escape: encodeURIComponent, unescape: decodeURIComponent };

export default {
  URL,
  URLSearchParams,
  fileURLToPath,
  pathToFileURL,
  domainToASCII: (/** @type {string} */ domain) => (URL.canParse(`http://${domain}`) ? new URL(`http://${domain}`).hostname : ""),
  domainToUnicode: forward("library/punycode.js", "toUnicode"),
  format: (/** @type {unknown} */ url) => (url instanceof URL ? url.href : load("library/url.js").format(url)),
  parse: forward("library/url.js", "parse"),
  resolve: forward("library/url.js", "resolve"),
};
