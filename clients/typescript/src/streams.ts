/** The API's WebSockets. They need Node, since a browser cannot send a token with one. */

import { on } from "node:events";
import { text } from "node:stream/consumers";

import WebSocket from "ws";

import { refusal, RewarmError, type Schemas } from "./index.js";
import { type Input, Outbox } from "./outbox.js";
import type { paths } from "./schema.js";

export type { Input };

type Streams = Schemas["Streams"];
type Message = Schemas["StreamEvent"] | Schemas["Notice"];

/** A piece of standard output, of standard error, or of a tar stream. It may end within a character. */
export interface Output {
  type: "stdout" | "stderr" | "archive";
  data: Buffer;
}

export type StreamEvent = Exclude<Message, { type: "done" | "failed" | "input_wanted" | "files_wanted" }> | Output;

/** As for a `POST`: the parts of the path, if it has any, and the request. */
export type Opening<Path extends keyof Streams> = (paths[Path]["get"]["parameters"] extends { path: infer Parts }
  ? { params: { path: Parts } }
  : { params?: undefined }) & { body: Streams[Path]["request"] };

/** By the first byte of a binary message. */
const CHANNELS = [undefined, "stdout", "stderr", "archive"] as const;
/** How many unread messages make the daemon wait. */
const MAX_UNREAD_MESSAGES = 16;
const CONNECT_TIMEOUT_MS = 10_000;

/**
 * A long request. Iterate over it for its events, and then take its {@link result}. Leaving the loop sooner cancels the
 * work. Input is queued, and goes out while the stream is being read, as fast as the daemon takes it.
 */
export class Stream<Result> {
  readonly #socket: WebSocket;
  readonly #messages: AsyncIterable<unknown[]>;
  readonly #input: Outbox;
  readonly #files: Outbox;
  #end?: { result: Result } | { failure: unknown };

  /** Use {@link connectStreams}. */
  constructor(socket: WebSocket) {
    const fail = (failure: unknown): void => this.#finish({ failure });
    this.#socket = socket;
    this.#messages = on(socket, "message", { close: ["close"], highWaterMark: MAX_UNREAD_MESSAGES });
    this.#input = new Outbox(socket, fail);
    this.#files = new Outbox(socket, fail);
  }

  /** Queues standard input. If it cannot be read, the work is cancelled and the stream throws that error. */
  send(input: Input): void {
    this.#input.add(input);
  }

  /** Queues the tar stream of a run's next `copy_in`. */
  sendFiles(archive: Input): void {
    this.#files.add(archive);
  }

  /** Ends standard input, after all that is queued. */
  closeInput(): void {
    this.#input.close();
  }

  /** Signals the command's process group. */
  signal(signal: number): void {
    this.#control({ type: "signal", signal });
  }

  /** Gives the command's terminal a new size. */
  resize(rows: number, columns: number): void {
    this.#control({ type: "resize", rows, columns });
  }

  /** Cancels the work, unless it has ended. */
  close(): void {
    this.#finish({ failure: new RewarmError(0, { code: "interrupted", message: "the stream was closed" }) });
  }

  /** Waits for the end, and drops the events that have not been read. */
  async result(): Promise<Result> {
    for await (const event of this) void event;
    return (this.#end as { result: Result }).result;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<StreamEvent> {
    let cause = "its connection was closed";
    try {
      for await (const [data, isBinary] of this.#end ? [] : this.#messages) {
        const event = this.#end ? undefined : this.#take(data as Buffer, isBinary as boolean);
        if (event) yield event;
        if (this.#end) break;
      }
    } catch (error) {
      cause = String(error);
    } finally {
      this.#finish({ failure: new RewarmError(0, { code: "interrupted", message: `the stream ended early: ${cause}` }) });
    }
    if (this.#end && "failure" in this.#end) throw this.#end.failure;
  }

  /** Acts on a message, and returns it if it is for the caller. */
  #take(data: Buffer, isBinary: boolean): StreamEvent | undefined {
    if (isBinary) {
      const type = CHANNELS[data[0] ?? 0];
      return type && { type, data: data.subarray(1) };
    }
    const message = JSON.parse(data.toString()) as Message;
    if (message.type === "done") this.#finish({ result: message.data as Result });
    else if (message.type === "failed") this.#finish({ failure: new RewarmError(0, message.data) });
    else if (message.type === "input_wanted") this.#input.want();
    else if (message.type === "files_wanted") this.#files.want();
    else return message;
    return undefined;
  }

  #control(control: Schemas["Control"]): void {
    this.#socket.send(JSON.stringify(control));
  }

  /** Only the first end counts. */
  #finish(end: { result: Result } | { failure: unknown }): void {
    this.#end ??= end;
    this.#socket.terminate();
  }
}

/** Returns a function that opens the stream at a path. It, and each stream, throws a {@link RewarmError} when it fails. */
export function connectStreams(url: string, token: string) {
  return function open<Path extends keyof Streams>(path: Path, opening: Opening<Path>): Promise<Stream<Streams[Path]["result"]>> {
    return new Promise((resolve, reject) => {
      const parts = (opening.params?.path ?? {}) as Record<string, string>;
      const address = url.replace(/^http/, "ws").replace(/\/$/, "") + fill(path, parts);
      const headers = { Authorization: `Bearer ${token}` };
      const socket = new WebSocket(address, { headers, handshakeTimeout: CONNECT_TIMEOUT_MS, perMessageDeflate: false });
      socket.on("error", (error) => {
        reject(new RewarmError(0, { code: "unreachable", message: `${url} does not answer: ${error.message}` }));
      });
      socket.on("unexpected-response", async (_, response) => {
        reject(refusal(response.statusCode ?? 0, await text(response).catch(() => "")));
        socket.terminate();
      });
      socket.on("open", () => {
        socket.send(JSON.stringify(opening.body));
        resolve(new Stream(socket));
      });
    });
  };
}

/** Replaces each `{name}` in `path`, in such a way that no part can lead to another route. */
function fill(path: string, parts: Record<string, string>): string {
  return path.replace(/{(\w+)}/g, (_, name: string) => {
    const part = parts[name] ?? "";
    if (["", ".", ".."].includes(part)) throw new TypeError(`"${part}" cannot be the ${name} in ${path}`);
    return encodeURIComponent(part);
  });
}
