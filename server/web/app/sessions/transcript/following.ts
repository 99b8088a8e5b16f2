/** Following a session's log, through lost connections too. */

import { useLayoutEffect, useState } from "preact/hooks";

import { type Api, isPassing, stream } from "../../api";
import { Timeline } from "./timeline";

export interface Following {
  timeline: Timeline;
  /** Who has the session's page open. */
  present: string[];
  isReconnecting: boolean;
  /** Why it has given up. */
  error?: unknown;
}

/** The daemon sends a long log in batches of this many events. */
const FULL_BATCH = 1000;
/** A full batch is not drawn at once, since the next is probably about to scroll it away. */
const BATCH_WAIT_MS = 300;
/** A reply comes in many small pieces, and is drawn at most this often. */
const DRAW_INTERVAL_MS = 40;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;

type Show = (change: Partial<Following>) => void;

async function follow(session: string, timeline: Timeline, show: Show, signal: AbortSignal): Promise<void> {
  let timer: number | undefined;
  let hasNewEvents = false;
  const draw = (): void => {
    clearTimeout(timer);
    timer = undefined;
    timeline.publishLive();
    if (hasNewEvents) show({});
    hasNewEvents = false;
  };

  let pauseMs = FIRST_RETRY_MS;
  let isReconnecting = true;
  const onEvent = (event: Api["StreamEvent"]): void => {
    pauseMs = FIRST_RETRY_MS;
    if (isReconnecting) show({ isReconnecting: false, error: undefined });
    isReconnecting = false;
    if (event.type === "present") {
      show({ present: event.data });
    } else if (event.type === "logged") {
      timeline.add(event.data);
      hasNewEvents = true;
      if (event.data.length < FULL_BATCH) draw();
      else timer ??= setTimeout(draw, BATCH_WAIT_MS);
    } else if (event.type === "thinking" || event.type === "replying" || event.type === "printing") {
      timeline.stream(event.type, event.data);
      timer ??= setTimeout(draw, DRAW_INTERVAL_MS);
    }
  };

  while (!signal.aborted) {
    try {
      const request = { after: timeline.position, follow: true, presence: true };
      await stream("/v1/sessions/{session}/watch", { path: { session }, request, signal, onEvent }).ended;
      return show({ present: [], isReconnecting: false });
    } catch (error) {
      if (signal.aborted) return;
      if (!isPassing(error)) return show({ present: [], isReconnecting: false, error });
      isReconnecting = true;
      show({ present: [], isReconnecting });
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
      pauseMs = Math.min(2 * pauseMs, LONGEST_RETRY_MS);
    }
  }
}

export function useFollowing({ id, state, updated }: Api["SessionInfo"]): Following {
  const [following, setFollowing] = useState<Following>(() => ({
    timeline: new Timeline(),
    present: [],
    isReconnecting: false,
  }));
  const { timeline } = following;
  // The daemon ends the stream of a closed session, so any later change to that needs a new one.
  const closedAsOf = state === "closed" ? updated : undefined;

  useLayoutEffect(() => {
    const stop = new AbortController();
    void follow(id, timeline, (change) => setFollowing((before) => ({ ...before, ...change })), stop.signal);
    return () => stop.abort();
  }, [id, timeline, closedAsOf]);
  return following;
}
