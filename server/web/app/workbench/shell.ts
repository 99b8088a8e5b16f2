/** One shell in a session's VM, joined to a terminal. Neither side can send faster than the other takes it. */

import type { Terminal } from "@xterm/xterm";

import { type Api, stream } from "../api";

/** How far the guest may be ahead of the screen. */
const OUTPUT_WINDOW_BYTES = 128 * 1024;
/** xterm.js lets the page go on only between two writes. */
const WRITE_BYTES = 1024;
/** The API's limit for one message. */
const INPUT_MESSAGE_BYTES = 256 * 1024;
/** A guest can have the terminal answer its queries without end, and never read the answers. */
const MAX_UNSENT_BYTES = 4 * 1024 * 1024;

interface ShellOptions {
  session: string;
  /** Aborting it ends the shell. */
  signal: AbortSignal;
  onStart: () => void;
  /** Is told when input had to be dropped. */
  onOverflow: (error: Error) => void;
}

export class Shell {
  /** Resolves when the shell has exited, and fails if it cannot be started or is cut off. */
  readonly ended: Promise<unknown>;
  private readonly socket: WebSocket;
  private shownBytes = 0;
  private wantedBytes = 0;
  private unsent: Uint8Array[] = [];
  private unsentBytes = 0;
  private isInputWanted = false;

  constructor(
    private readonly terminal: Terminal,
    private readonly options: ShellOptions,
  ) {
    const { socket, ended } = stream("/v1/sessions/{session}/terminal", {
      path: { session: options.session },
      request: this.size(),
      signal: options.signal,
      onBytes: (message) => this.show(message),
      onEvent: ({ type }) => {
        if (type !== "input_wanted") return;
        this.isInputWanted = true;
        this.sendInput();
        options.onStart();
      },
    });
    this.socket = socket;
    socket.addEventListener("open", () => {
      this.wantOutput();
      this.sendSize();
    });
    const listeners = [
      terminal.onResize(() => this.sendSize()),
      terminal.onData((text) => this.type(new TextEncoder().encode(text))),
      // The oldest kind of mouse report is not UTF-8.
      terminal.onBinary((text) => this.type(Uint8Array.from(text, (byte) => byte.charCodeAt(0)))),
    ];
    this.ended = ended.finally(() => listeners.forEach((listener) => listener.dispose()));
  }

  private size(): Api["TerminalSize"] {
    return { rows: this.terminal.rows, columns: this.terminal.cols };
  }

  private control(message: Api["Control"]): void {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(message));
  }

  private sendSize(): void {
    this.control({ type: "resize", ...this.size() });
  }

  private show(message: Uint8Array): void {
    // The first byte names the channel, and a terminal has only one.
    for (let start = 1; start < message.length; start += WRITE_BYTES) {
      const piece = message.subarray(start, start + WRITE_BYTES);
      this.terminal.write(piece, () => {
        this.shownBytes += piece.length;
        this.wantOutput();
      });
    }
  }

  private wantOutput(): void {
    if (this.wantedBytes - this.shownBytes > OUTPUT_WINDOW_BYTES / 2) return;
    this.wantedBytes = this.shownBytes + OUTPUT_WINDOW_BYTES;
    this.control({ type: "output_wanted", until: this.wantedBytes });
  }

  private type(bytes: Uint8Array): void {
    if (this.unsentBytes + bytes.length > MAX_UNSENT_BYTES) {
      return this.options.onOverflow(
        new Error("The terminal takes 4 MiB of input at a time. The latest was not sent."),
      );
    }
    this.unsent.push(bytes);
    this.unsentBytes += bytes.length;
    this.sendInput();
  }

  private sendInput(): void {
    if (!this.isInputWanted || this.unsentBytes === 0) return;
    const all = new Uint8Array(this.unsentBytes);
    let length = 0;
    for (const bytes of this.unsent) {
      all.set(bytes, length);
      length += bytes.length;
    }
    const rest = all.subarray(INPUT_MESSAGE_BYTES);
    this.unsent = [rest];
    this.unsentBytes = rest.length;
    this.isInputWanted = false;
    this.socket.send(all.subarray(0, INPUT_MESSAGE_BYTES));
  }
}
