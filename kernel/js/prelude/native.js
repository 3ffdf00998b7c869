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
 * @property {(callable: unknown) => { isStrict: boolean, variables: Record<number, { id: number, name: string, value: any }> }
 *   | undefined} captured What a function that has source took from the code around it. Those that share a variable share its id.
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
 * @property {(file: string) => object} load The exports of one of the prelude's modules.
 * @property {(importer: string, specifier: string) => string} resolveModule The name of what `require` asks for.
 * @property {(name: string) => Function | undefined} compileCommonJs A file's code in its wrapper; undefined for an ES module.
 * @property {(name: string) => object} requireModule Runs an ES module at once, and gives its exports.
 * @property {(code: number) => boolean} exit Ends the cell. False if the code that calls is an earlier cell's.
 * @property {() => string} system JSON of the workspace, the kernel's memory and the machine's names.
 * @property {(request: string, bytes?: Uint8Array) => string} file One call beneath node:fs, in JSON.
 * @property {(algorithm: string, data: Uint8Array) => Uint8Array} hash
 * @property {(text: string) => string} isoDate A date's text in the standard's form, and its offset; empty if it is no date.
 * @property {(request: string) => string} intl One question for ICU4X, in JSON.
 * @property {(options: string, one: string, other: string) => number} compare The order of two texts.
 * @property {object} entries What the host calls in turn.
 */

const holder = /** @type {{ native?: Native }} */ (globalThis);
export const native = /** @type {Native} */ (holder.native);
delete holder.native;
