// Host tools as a cell calls them.

import { withMedia } from "./blocks.js";
import {
  Error, String, customInspect, define, every, filter, find, forEach, global, hasOwn, indexOf,
  install, isArray, join, keys, map, parseJson, push, slice, startsWith, toPrimitive,
} from "./builtins.js";
import { toData } from "./data.js";
import { shownWhole } from "./inspect.js";
import { native } from "./native.js";

/** @typedef {{ name: string, description: string, inputSchema: any }} ToolInfo */

const { Promise, Proxy } = global;

export class ToolError extends Error {}
install(ToolError.prototype, { name: "ToolError" });

/** @returns {ToolInfo[]} */
function allTools() {
  return parseJson(native.tools());
}

/** @param {string} prefix */
function toolsUnder(prefix) {
  return filter(allTools(), ({ name }) => startsWith(name, prefix));
}

/**
 * A host tool's name, description and inputSchema; those of a group; or, with no name, of all.
 * @param {string} [name]
 */
export function toolSchema(name) {
  const tools = allTools();
  if (name === undefined) return shownWhole(tools);
  const exact = filter(tools, (info) => info.name === name);
  const group = toolsUnder(`${name}.`);
  if (exact.length > 0) return shownWhole(exact[0]);
  if (group.length > 0) return shownWhole(group);
  throw new ToolError(`The host has no tool '${name}'. tool_schema() lists its ${tools.length}.`);
}

/**
 * @param {string} name
 * @param {unknown} args
 * @returns {Promise<any>}
 */
function call(name, args) {
  // Made now, while the caller's line is on the stack.
  const failure = new ToolError();
  return new Promise((resolve, reject) => {
    /** @param {string} message */
    const fail = (message) => {
      define(failure, "message", { value: message, writable: true, configurable: true });
      reject(failure);
    };
    let json;
    try {
      json = toData(args ?? {});
    } catch (error) {
      fail(`The arguments of tool.${name} are not JSON: ${/** @type {Error} */ (error)?.message}`);
      return;
    }
    native.callTool(name, json, (succeeded, answer) => (succeeded ? resolve(withMedia(parseJson(answer))) : fail(answer)));
  });
}

/**
 * Names positional arguments in the order of the tool's schema. A lone object may be the arguments themselves.
 * @param {string} name
 * @param {any[]} given
 * @param {boolean} isPlainFunction
 */
function argumentsOf(name, given, isPlainFunction) {
  const only = given[0];
  if (given.length <= 1 && (only === undefined || (only === null && !isPlainFunction))) return {};
  const properties = filter(allTools(), (info) => info.name === name)[0]?.inputSchema?.properties ?? {};
  const names = keys(properties);
  if (given.length === 1 && names.length === 0) return only;
  if (given.length === 1 && typeof only === "object" && only !== null && !isArray(only)) {
    const type = properties[names[0]]?.type;
    const isForeign = () => keys(only).length > 0 && every(keys(only), (key) => !hasOwn(properties, key));
    const isFirst = isPlainFunction ? type === undefined || indexOf(isArray(type) ? type : [type], "object") >= 0 : type === "object" && isForeign();
    if (!isFirst && (isPlainFunction || native.className(only) === "Object")) return only;
  }
  if (given.length > names.length) {
    const takes = names.length > 0 ? `at most ${names.length} (${join(names, ", ")})` : "none";
    throw new ToolError(`tool.${name} got ${given.length} arguments, and takes ${takes}.`);
  }
  const named = { __proto__: null };
  forEach(given, (value, place) => define(named, names[place], { value, enumerable: true }));
  return named;
}

/**
 * @param {string} name
 * @returns {[string, Function]}
 */
export function bareTool(name) {
  return [name, /** @param {unknown[]} given */ (...given) => call(name, argumentsOf(name, given, true))];
}

/**
 * The next part of each name under `prefix`.
 * @param {string} prefix
 */
function members(prefix) {
  /** @type {string[]} */
  const found = [];
  forEach(toolsUnder(prefix), ({ name }) => {
    const member = slice(name, prefix.length, find(`${name}.`, ".", prefix.length));
    if (indexOf(found, member) < 0) push(found, member);
  });
  return found;
}

/** What `await` and `JSON.stringify` ask of any object. */
const PROTOCOL_KEYS = ["then", "toJSON"];
const FUNCTION_KEYS = ["apply", "bind", "call", "constructor", "length", "name", "toString"];

/**
 * A tool or a group of them. Any name is a member, so that a wrong one gets the host's advice.
 * @param {string} name Empty for `tool` itself.
 * @returns {any}
 */
function toolNamed(name) {
  const prefix = name && `${name}.`;
  const summary = () => {
    const names = map(members(prefix), (member) => prefix + member);
    if (names.length > 0) return `[host tools: ${join(names, ", ")}]`;
    return name ? `[host tool ${name}]` : "[no host tools]";
  };
  /** @param {unknown[]} given */
  const target = (...given) => {
    if (!name) throw new ToolError("Name the tool, as in tool.NAME({...}). tool_schema() lists them.");
    return call(name, argumentsOf(name, given, false));
  };
  install(target, { [customInspect]: summary, [toPrimitive]: summary });
  /** @param {string | symbol} key */
  const isMember = (key) => indexOf(members(prefix), /** @type {string} */ (key)) >= 0;
  return new Proxy(target, {
    get(_, key) {
      const isOwn = typeof key === "symbol" || indexOf(PROTOCOL_KEYS, key) >= 0 || (indexOf(FUNCTION_KEYS, key) >= 0 && !isMember(key));
      return isOwn ? /** @type {any} */ (target)[key] : toolNamed(prefix + String(key));
    },
    has: (_, key) => isMember(key),
    ownKeys: () => members(prefix),
    getOwnPropertyDescriptor: (_, key) =>
      isMember(key) ? { value: toolNamed(prefix + String(key)), enumerable: true, configurable: true } : undefined,
  });
}

export const tool = toolNamed("");

/**
 * @param {string} helper
 * @param {string} name
 * @param {object} args
 */
async function callFor(helper, name, args) {
  if (every(allTools(), (info) => info.name !== name)) {
    throw new ToolError(`${helper}() needs the host tool '${name}', and the host has none.`);
  }
  return call(name, args);
}

/**
 * Asks the host's model.
 * @param {string} prompt
 * @param {object} [options]
 */
export function completion(prompt, options) {
  return callFor("completion", "completion", { prompt, ...options });
}

/**
 * Hands work to another agent.
 * @param {string} prompt
 * @param {object} [options]
 */
export function agent(prompt, options) {
  return callFor("agent", "task", { prompt, ...options });
}

/**
 * Fetches an agent's result.
 * @param {unknown} id
 * @param {object} [options]
 */
export function output(id, options) {
  return callFor("output", "task_output", { id, ...options });
}
