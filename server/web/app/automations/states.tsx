/** What each state of a run or a webhook is called, and its colour. */

import type { VNode } from "preact";

import type { Api } from "../api";
import { Badge, type Choice, type Tone } from "../ui";

export interface Look {
  label: string;
  tone: Tone;
}

export const RUN_STATES: Record<Api["RunState"], Look> = {
  queued: { label: "Queued", tone: "plain" },
  working: { label: "Working", tone: "busy" },
  waiting: { label: "Waiting", tone: "merged" },
  done: { label: "Done", tone: "good" },
  failed: { label: "Failed", tone: "bad" },
  skipped: { label: "Skipped", tone: "plain" },
};

export const WEBHOOK_STATES: Record<Api["DeliveryState"], Look> = {
  waiting: { label: "Waiting", tone: "busy" },
  handled: { label: "Handled", tone: "good" },
  ignored: { label: "Ignored", tone: "plain" },
  failed: { label: "Failed", tone: "bad" },
  repeated: { label: "Repeated", tone: "plain" },
  refused: { label: "Refused", tone: "bad" },
};

export function StateBadge({ look }: { look: Look }): VNode {
  return <Badge tone={look.tone}>{look.label}</Badge>;
}

export function stateChoices(states: Record<string, Look>): Choice<string>[] {
  return [{ value: "", label: "Any state" }, ...Object.entries(states).map(([value, { label }]) => ({ value, label }))];
}

/** The state that an address names, if it is one. */
export function stateNamed<State extends string>(name: string, states: Record<State, Look>): State | undefined {
  return Object.hasOwn(states, name) ? (name as State) : undefined;
}
