/** A memory's text, exactly as the model gets it. Rendered Markdown could hide some of that from the person who approves it. */

import { type Change, diffLines } from "diff";
import type { ComponentChildren, VNode } from "preact";
import { useMemo } from "preact/hooks";

/** Characters that a model reads and a person does not see, or that reorder the text around them. */
const INVISIBLE = /((?![\n\t])[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}])/u;
/** Texts that differ in more lines than this are shown one after the other. */
const MAX_CHANGED_LINES = 500;

function revealed(text: string): ComponentChildren {
  return text.split(INVISIBLE).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return (
      <mark key={index} title="An invisible character">
        U+{code}
      </mark>
    );
  });
}

export function MemoryText({ text, label }: { text: string; label: string }): VNode {
  return (
    <pre class="memory-text limited" role="group" aria-label={label} tabIndex={0}>
      {revealed(text)}
    </pre>
  );
}

function changesBetween(before: string, after: string): Change[] {
  const whole = [
    { value: before, added: false, removed: true, count: 0 },
    { value: after, added: true, removed: false, count: 0 },
  ];
  return diffLines(before, after, { maxEditLength: MAX_CHANGED_LINES }) ?? whole;
}

/** All of both texts, with what differs marked. Nothing is folded away. */
export function MemoryChange({ before, after }: { before: string; after: string }): VNode {
  const changes = useMemo(() => changesBetween(before, after), [before, after]);
  return (
    <pre class="memory-text memory-change">
      {changes.map(({ value, added, removed }, index) => {
        const Lines = added ? "ins" : removed ? "del" : "span";
        return <Lines key={index}>{revealed(value)}</Lines>;
      })}
    </pre>
  );
}
