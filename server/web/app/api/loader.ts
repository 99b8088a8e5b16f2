/** Keeps one value loaded. It makes one request at a time, so that an old answer never follows a new one. */

import { hasCode, isPassing } from "./errors";
import { connection } from "./feed";

export interface Outcome<T> {
  value?: T;
  error?: unknown;
}

/** A busy session changes many times a second. News causes at most one load in this time. */
const NEWS_GAP_MS = 400;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 30_000;

export class Loader<T> {
  private readonly stopping = new AbortController();
  private value: T | undefined;
  private running: Promise<void> = Promise.resolve();
  /** The load that waits for the running one. */
  private waiting: Promise<void> | undefined;
  private timer: number | undefined;
  private lastStartMs = 0;
  private retryMs = FIRST_RETRY_MS;
  /** There was news while the tab was hidden. */
  private isStale = false;

  constructor(
    private readonly load: (signal: AbortSignal) => Promise<T>,
    private readonly show: (outcome: Outcome<T>) => void,
  ) {
    const catchUp = (): void => void (this.isStale && this.reloadSoon());
    document.addEventListener("visibilitychange", catchUp, { signal: this.stopping.signal });
  }

  /** Resolves when a load that began after this call has been shown. */
  reload(): Promise<void> {
    this.waiting ??= this.running.then(() => {
      this.waiting = undefined;
      this.running = this.run();
      return this.running;
    });
    return this.waiting;
  }

  reloadSoon(): void {
    this.isStale = document.hidden;
    if (!this.isStale) this.reloadIn(this.lastStartMs + NEWS_GAP_MS - performance.now());
  }

  stop(): void {
    clearTimeout(this.timer);
    this.stopping.abort();
  }

  private reloadIn(delayMs: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => void this.reload(), Math.max(0, delayMs));
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    if (signal.aborted) return;
    clearTimeout(this.timer);
    this.lastStartMs = performance.now();
    try {
      this.value = await this.load(signal);
      this.retryMs = FIRST_RETRY_MS;
      if (!signal.aborted) this.show({ value: this.value });
    } catch (error) {
      if (!signal.aborted) this.fail(error);
    }
  }

  private fail(error: unknown): void {
    // What is gone, or is no longer theirs to see, must not stay on the page.
    if (hasCode(error, "forbidden", "not_found", "unknown_session", "unknown_image", "unknown_vm")) {
      this.value = undefined;
    }
    this.show({ value: this.value, error });
    // While the daemon is away, its return causes the next load.
    if (isPassing(error) && connection.value.state !== "away") {
      this.reloadIn(this.retryMs);
      this.retryMs = Math.min(2 * this.retryMs, LONGEST_RETRY_MS);
    }
  }
}
