/** What several kinds of entry are made of. */

import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";

import { ApiError, explain } from "../../api";
import { Artifact } from "../../workbench/Artifact";
import { useSession } from "../context";

export function Note({ children }: { children: ComponentChildren }): VNode {
  return <div class="note">{children}</div>;
}

interface FoldedProps {
  class: string;
  summary: ComponentChildren;
  /** It is built only while it is open. */
  children: () => ComponentChildren;
}

export function Folded({ class: kind, summary, children }: FoldedProps): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class={kind} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {isOpen && children()}
    </details>
  );
}

/** Text of any length, which the keyboard can scroll. */
export function Block({ class: kind, text }: { class?: string; text: string }): VNode {
  return (
    <pre class={`block ${kind ?? ""}`} tabIndex={0}>
      {text}
    </pre>
  );
}

export function Artifacts({ names = [] }: { names?: string[] }): VNode {
  const { id } = useSession().info;
  return (
    <>
      {names.map((name, index) => (
        <Artifact key={index} session={id} name={name} />
      ))}
    </>
  );
}

/** The log is written for the command line too. This gives its advice as it can be followed here. */
export function forThePage(text: string): string {
  return text
    .replace(/run `rewarm login (\S+)`/, "connect their account at $1 on the Secrets page")
    .replace(/once `rewarm session watch \S+` is run with that key set/, "once an admin has given it that key");
}

/** Why a turn did not finish, as sentences. */
export function reason(message: string): string {
  return explain(new ApiError({ code: "internal", message: forThePage(message) }));
}
