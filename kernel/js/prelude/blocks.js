// The images and sounds in a tool's result. They stay MCP's content blocks, but show as what they are.

import { Uint8Array, customInspect, define, filter, forEach, install, isArray, privateSet } from "./builtins.js";

const { fromBase64 } = /** @type {any} */ (Uint8Array);
/** The media blocks that tools have returned, and their lists. Asking this runs no getter of a cell's. */
const fromTools = privateSet();

/** @param {any} block */
function isMedia(block) {
  return (block?.type === "image" || block?.type === "audio") && typeof block.data === "string" && typeof block.mimeType === "string";
}

/**
 * Gives each image or sound in a list of blocks its `bytes`, and a short form for printing.
 * @param {unknown} result
 */
export function withMedia(result) {
  forEach(isArray(result) ? filter(result, isMedia) : [], (block) => {
    fromTools.add(block).add(result);
    define(block, "bytes", { get: () => fromBase64(block.data), configurable: true });
    install(block, { [customInspect]: () => `[${block.mimeType}: base64 in .data, a Uint8Array in .bytes]` });
  });
  return result;
}

/**
 * The images and sounds in a tool's result, or in one of its blocks.
 * @param {any} value
 * @returns {{ mimeType: string, data: string }[]}
 */
export function mediaOf(value) {
  if (!fromTools.has(value)) return [];
  return filter(isArray(value) ? value : [value], isMedia);
}
