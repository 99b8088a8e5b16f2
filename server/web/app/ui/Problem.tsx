import type { ComponentChildren, VNode } from "preact";

import { explain } from "../api/errors";

/** One of the daemon's messages, with what it quotes in backticks set as code. */
export function Message({ text }: { text: string }): VNode {
  const parts = text.split(/`([^`\n]+)`/);
  return (
    <span class="message">{parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</span>
  );
}

/** A failure, shown in place. It is nothing while there is none. Its children are what can be done about it. */
export function Problem({ error, children }: { error: unknown; children?: ComponentChildren }): VNode | null {
  if (!error) return null;
  return (
    <div class="problem" role="alert">
      <Message text={explain(error)} />
      {children}
    </div>
  );
}
