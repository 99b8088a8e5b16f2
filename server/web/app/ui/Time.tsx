import type { VNode } from "preact";

import { relativeTime } from "./format";
import { Store, useStore } from "./store";

const TICK_MS = 20_000;

const clock = new Store(Date.now());
setInterval(() => clock.set(Date.now()), TICK_MS);

/** The time in milliseconds. The component is rendered again as it passes. */
export function useNow(): number {
  useStore(clock);
  return Date.now();
}

/** A time as "5 minutes ago" or "in 2 hours", which keeps itself current. */
export function Time({ at }: { at: string }): VNode {
  const now = useNow();
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {relativeTime(Date.parse(at) - now)}
    </time>
  );
}
