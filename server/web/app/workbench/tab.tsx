/** What the tabs have in common. */

import type { VNode } from "preact";
import { useRef } from "preact/hooks";

import { type Api, explain, hasCode } from "../api";
import { Empty } from "../ui";

export interface TabProps {
  session: Api["SessionInfo"];
  /** False while another tab covers it. */
  isShown: boolean;
}

/** `value` as it last was while the tab was shown. A covered tab thus loads nothing, and catches up when it is chosen. */
export function useWhileShown<T>(value: T, isShown: boolean): T {
  const kept = useRef(value);
  if (isShown) kept.current = value;
  return kept.current;
}

/** Changes whenever a turn ends, and when the session is rewound or gets another VM. */
export function milestoneOf({ vm, image, snapshots, before_rewind }: Api["SessionInfo"]): string {
  return JSON.stringify([vm, image, snapshots, before_rewind]);
}

/** A session names its VM until its next turn, even if an admin has ended that. */
export function explainForTab(error: unknown): string {
  return hasCode(error, "unknown_vm")
    ? "This session's VM has ended. It gets a new one with its next turn."
    : explain(error);
}

export function rethrowForTab(error: unknown): never {
  throw hasCode(error, "unknown_vm") ? new Error(explainForTab(error)) : error;
}

export function NoVm({ session }: Pick<TabProps, "session">): VNode {
  const advice = session.reopens ? "A prompt reopens it." : "It is closed. Fork it to go on.";
  return (
    <Empty title="This session has no VM">
      {session.state === "closed" ? advice : "It gets one when a turn starts."}
    </Empty>
  );
}
