import type { ComponentChildren, VNode } from "preact";

export type Tone = "plain" | "good" | "bad" | "busy" | "merged";

interface BadgeProps {
  tone?: Tone;
  title?: string;
  children: ComponentChildren;
}

export function Badge({ tone = "plain", ...attributes }: BadgeProps): VNode {
  return <span class={`badge ${tone}`} {...attributes} />;
}
