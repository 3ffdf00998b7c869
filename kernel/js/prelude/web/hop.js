// One request to one URL and its response, as the host carries them (src/requests.rs).

import { TypeError, Uint8Array, global, parseJson, toJson } from "../builtins.js";
import { native } from "../native.js";

/**
 * @typedef {{ method: string, url: string, headers: [string, string][] }} RequestHead
 * @typedef {{ status: number, statusText: string, headers: [string, string][] }} ResponseHead
 */

const { Promise } = global;

export class Hop {
  #id = 0;
  #signal;
  /** @type {{ reason: unknown } | undefined} */
  #failure;
  /** @type {((reason: unknown) => void) | undefined} */
  #reject;
  #onAbort = () => this.#fail(this.#signal?.reason);

  /** @param {import("./events.js").AbortSignal | undefined} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /**
   * @param {RequestHead} head
   * @param {Uint8Array | undefined} body
   * @param {(cause: string) => Error} failure Makes the error for a request that gets no response.
   * @returns {Promise<ResponseHead>}
   */
  send(head, body, failure) {
    return new Promise((resolve, reject) => {
      this.#signal?.throwIfAborted();
      this.#reject = reject;
      this.#id = native.sendRequest(toJson(head), body ?? new Uint8Array(), (succeeded, answer) =>
        succeeded ? resolve(parseJson(answer)) : this.#end(failure(answer)),
      );
      this.#signal?.addEventListener("abort", this.#onAbort);
    });
  }

  /**
   * Asks for the body's next chunk, which is undefined at its end. It takes callbacks because a
   * promise dies with a stopped cell, and a stream must still hear that its request was closed.
   * @param {(chunk: Uint8Array | undefined) => void} resolve
   * @param {(reason: unknown) => void} reject
   */
  read(resolve, reject) {
    if (this.#failure) return reject(this.#failure.reason);
    this.#reject = reject;
    native.readResponse(this.#id, (succeeded, answer) => {
      if (!succeeded) return this.#end(new TypeError(`Reading the response failed: ${answer}`));
      if (answer === undefined) this.#ignoreSignal();
      resolve(answer);
    });
  }

  /** Gives up the rest of the response. */
  close() {
    native.closeRequest(this.#id);
    this.#ignoreSignal();
  }

  /** @param {unknown} reason */
  #fail(reason) {
    native.closeRequest(this.#id);
    this.#end(reason);
  }

  /** @param {unknown} reason */
  #end(reason) {
    this.#ignoreSignal();
    this.#failure = { reason };
    this.#reject?.(reason);
  }

  #ignoreSignal() {
    this.#signal?.removeEventListener("abort", this.#onAbort);
  }
}
