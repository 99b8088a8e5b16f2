/** How often a schedule checks its repository. */

import type { Choice } from "../ui";

export const DEFAULT_INTERVAL = "30m";

const INTERVALS: Choice<string>[] = [
  { value: "5m", label: "Every 5 minutes" },
  { value: "30m", label: "Every 30 minutes" },
  { value: "1h", label: "Every hour" },
  { value: "6h", label: "Every 6 hours" },
  { value: "1day", label: "Every day" },
];

export function describeInterval(every: string): string {
  return INTERVALS.find(({ value }) => value === every)?.label ?? `Every ${every}`;
}

/** The usual intervals and `current`. The empty value stands for no schedule. */
export function intervalChoices(current: string): Choice<string>[] {
  const isUsual = !current || INTERVALS.some(({ value }) => value === current);
  const own = isUsual ? [] : [{ value: current, label: describeInterval(current) }];
  return [...own, ...INTERVALS, { value: "", label: "Only when asked" }];
}
