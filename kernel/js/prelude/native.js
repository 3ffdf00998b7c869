// The host's functions (src/callbacks/native_functions.rs).
// They convert nothing: a whole number must be an int32.

/**
 * @typedef {object} Native
 * @property {(text: string) => void} write Adds to the cell's output.
 * @property {(text: string) => void} writeError Adds to its standard error.
 * @property {(isJson: boolean, text: string, isFinished: boolean) => boolean} data The cell's result, or why it is no data.
 *   False if the code that calls is an earlier cell's.
 * @property {(promise: unknown) => 0 | 1 | 2 | undefined} promiseState Pending, fulfilled or rejected.
 * @property {(promise: unknown) => unknown} promiseResult
 * @property {(value: unknown) => any} proxyTarget Undefined unless the value is a live proxy.
 * @property {(value: unknown) => any} proxyHandler
 * @property {(value: unknown) => string} className The engine's class of an object; empty for a primitive.
 * @property {(iterator: unknown, part: 0 | 1) => any} freshIterator Of a Map's or Set's iterator that has not begun:
 *   the collection, or its kind (0 keys, 1 values, 2 entries).
 * @property {() => object} lexicals The engine's table of top-level `let`, `const` and `class`.
 * @property {(stack: string) => string} frames A stack's frames with their source, each after a line break.
 * @property {(id: number, callback: () => void, milliseconds: number, repeats: boolean) => void} setTimer
 * @property {(id: number) => void} clearTimer
 * @property {(id: number, isReferenced: boolean) => void} refTimer
 * @property {(mimeType: string, data: string) => boolean} display False for JSON that the host cannot take.
 * @property {(title: string) => void} phase
 * @property {(path: string, offset: number, limit: number | undefined) => string} readFile
 * @property {(path: string, text: string, append: boolean) => void} writeFile
 * @property {() => string} environment JSON pairs of name and value.
 * @property {() => number} parallelWidth
 * @property {() => string} tools The host tools, as JSON.
 * @property {(name: string, json: string, settle: (succeeded: boolean, answer: string) => void) => void} callTool
 * @property {(head: string, body: Uint8Array, settle: (succeeded: boolean, answer: string) => void) => number} sendRequest
 *   One hop. Both heads are JSON. Gives the request's id.
 * @property {(id: number, settle: (succeeded: boolean, answer: any) => void) => void} readResponse Answers with the body's
 *   next chunk, or with undefined at its end. One read at a time.
 * @property {(id: number) => void} closeRequest Cancels it. What waits for it is never called.
 * @property {(parameters: string) => Function} compileStreams The library of web streams, as a function's body.
 * @property {object} entries What the host calls in turn.
 */

const holder = /** @type {{ native?: Native }} */ (globalThis);
export const native = /** @type {Native} */ (holder.native);
delete holder.native;
