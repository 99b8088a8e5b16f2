import type { VNode } from "preact";

import type { Api } from "../api";
import { Badge, type Tone } from "../ui";

/** What people call each status, in the order of the list's filter. */
export const STATUSES: Record<Api["SessionStatus"], { label: string; tone: Tone }> = {
  working: { label: "Working", tone: "busy" },
  question: { label: "Has a question", tone: "busy" },
  failed: { label: "Failed", tone: "bad" },
  budget_spent: { label: "Out of budget", tone: "bad" },
  in_review: { label: "In review", tone: "good" },
  pushed: { label: "Pushed", tone: "good" },
  answered: { label: "Answered", tone: "plain" },
  cancelled: { label: "Cancelled", tone: "plain" },
  ready: { label: "Ready", tone: "plain" },
  merged: { label: "Merged", tone: "merged" },
  closed: { label: "Closed", tone: "plain" },
};

export function StatusBadge({ status }: { status: Api["SessionStatus"] }): VNode {
  const { label, tone } = STATUSES[status];
  return <Badge tone={tone}>{label}</Badge>;
}
