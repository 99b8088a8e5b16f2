/**
 * The change feed, which says what to load again.
 *
 * Each tab has one WebSocket for it. Those do not count against the six HTTP connections that a browser gives a host.
 */

import { Store } from "../ui/store";
import { get } from "./client";
import { stream } from "./stream";
import type { Api } from "./types";

/** A topic, or one session. */
export type Subject = Api["Topic"] | `session:${string}`;

/** What has changed. After a gap in the feed, anything may have. */
export interface News {
  topics: Api["Topic"][];
  /** The sessions that have changed. The topic `sessions` means that others may have too. */
  sessions: string[];
  isAfterGap: boolean;
}

export interface Connection {
  state: "connecting" | "connected" | "away";
  health?: Api["DaemonHealth"];
}

/** The daemon repeats its health every 20 seconds, so a connection that is silent for this long is dead. */
const SILENCE_LIMIT_MS = 50_000;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 4000;

export const connection = new Store<Connection>({ state: "connecting" });
const listeners = new Set<(news: News) => void>();

/** Calls `listener` for all news, in a hidden tab too. Returns a function that ends this. */
export function onNews(listener: (news: News) => void): () => void {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

export function concerns({ topics, sessions, isAfterGap }: News, subjects: readonly Subject[]): boolean {
  const isConcerned = (subject: Subject): boolean => {
    if (subject === "sessions" && sessions.length > 0) return true;
    if (!subject.startsWith("session:")) return topics.some((topic) => topic === subject);
    return topics.includes("sessions") || sessions.some((id) => subject === `session:${id}`);
  };
  return subjects.some((subject) => isAfterGap || isConcerned(subject));
}

function tell(news: News): void {
  for (const listener of [...listeners]) listener(news);
}

/** Follows the feed until its connection fails. Returns whether it had got through. */
async function followOnce(): Promise<boolean> {
  const stop = new AbortController();
  const giveUp = (): void => stop.abort();
  let watchdog = setTimeout(giveUp, SILENCE_LIMIT_MS);
  let isConnected = false;

  const onEvent = (event: Api["StreamEvent"]): void => {
    clearTimeout(watchdog);
    watchdog = setTimeout(giveUp, SILENCE_LIMIT_MS);
    if (event.type === "changed") {
      tell({ ...event.data, isAfterGap: false });
    } else if (event.type === "health") {
      connection.set({ state: "connected", health: event.data });
      if (!isConnected) tell({ topics: [], sessions: [], isAfterGap: true });
      isConnected = true;
    }
  };
  await stream("/v1/changes", { request: {}, signal: stop.signal, onEvent }).ended.catch(() => undefined);
  clearTimeout(watchdog);
  return isConnected;
}

/** Follows the feed for as long as the page is open. */
export async function followFeed(): Promise<never> {
  let pauseMs = FIRST_RETRY_MS;
  for (;;) {
    if (await followOnce()) {
      // One dropped connection is not worth a banner.
      pauseMs = FIRST_RETRY_MS;
    } else {
      connection.set({ state: "away" });
      pauseMs = Math.min(2 * pauseMs, LONGEST_RETRY_MS);
      // A WebSocket does not say why it was refused. This finds out whether the cookie has ended.
      void get("/v1/me").catch(() => undefined);
    }
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}
