/** Input on its way to the daemon, which asks for one message at a time. */

import type WebSocket from "ws";

/** Text is sent as UTF-8. A file's read stream, or any other async iterable, is read as its contents are needed. */
export type Input = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** The most that one message of input may hold. */
const MAX_INPUT_BYTES = 256 * 1024;

export class Outbox {
  readonly #socket: WebSocket;
  readonly #fail: (cause: unknown) => void;
  #queue = Promise.resolve();
  #isWanted = false;
  #isClosed = false;
  #wake = (): void => {};

  /** `fail` is told of input that cannot be read. */
  constructor(socket: WebSocket, fail: (cause: unknown) => void) {
    this.#socket = socket;
    this.#fail = fail;
    socket.on("close", () => this.#wake());
  }

  /** Lets one more message go. */
  want(): void {
    this.#isWanted = true;
    this.#wake();
  }

  add(input: Input): void {
    this.#enqueue(async () => {
      for await (const chunk of typeof input === "string" || input instanceof Uint8Array ? [input] : input) {
        const bytes = typeof chunk === "string" ? Buffer.from(chunk) : chunk;
        for (let start = 0; start < bytes.length; start += MAX_INPUT_BYTES) {
          if (!(await this.#sendWhenWanted(bytes.subarray(start, start + MAX_INPUT_BYTES)))) return;
        }
      }
    });
  }

  /** The end waits until input is wanted too. Sent sooner, it would also end the files that come first. */
  close(): void {
    if (!this.#isClosed) this.#enqueue(() => this.#sendWhenWanted(JSON.stringify({ type: "close_input" })));
    this.#isClosed = true;
  }

  #enqueue(step: () => Promise<unknown>): void {
    if (this.#isClosed) throw new Error("the stream's input is closed");
    this.#queue = this.#queue.then(step).then(() => {}, this.#fail);
  }

  /** Resolves to false if the stream has ended. */
  async #sendWhenWanted(message: string | Uint8Array): Promise<boolean> {
    const isOpen = (): boolean => this.#socket.readyState === this.#socket.OPEN;
    while (isOpen() && !this.#isWanted) await new Promise<void>((resolve) => (this.#wake = resolve));
    if (!isOpen()) return false;
    this.#isWanted = false;
    this.#socket.send(message);
    return true;
  }
}
