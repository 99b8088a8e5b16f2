import type { ComponentChildren, VNode } from "preact";

import { type Act, useAction } from "./action";
import { classes } from "./classes";

export interface ButtonProps {
  /** While its promise is pending, further clicks do nothing. If it fails, the error is shown until it is dismissed. */
  onAct: Act;
  children: ComponentChildren;
  primary?: boolean;
  /** For what cannot be undone. */
  danger?: boolean;
  /** Without a border. */
  quiet?: boolean;
  small?: boolean;
  disabled?: boolean;
  class?: string;
  title?: string;
  "aria-label"?: string;
  "aria-pressed"?: boolean;
  "aria-expanded"?: boolean;
}

export function Button({ onAct, primary, danger, quiet, small, class: own, ...attributes }: ButtonProps): VNode {
  const { run, isBusy } = useAction(onAct);
  const look = classes(primary && "primary", danger && "danger", quiet && "quiet", small && "small", own);
  return <button type="button" class={look} aria-busy={isBusy || undefined} onClick={run} {...attributes} />;
}
