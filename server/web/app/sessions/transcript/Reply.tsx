/** What the model says and thinks, as it comes and once it is logged. */

import type { VNode } from "preact";

import type { Api } from "../../api";
import { Markdown } from "../../text/markdown";
import { useStore } from "../../ui";
import { Folded, Note } from "./pieces";
import type { Logged, Timeline } from "./timeline";

/** The readable thinking in a provider's own block. Each protocol has its own fields for it. */
function thinkingIn(raw: unknown): string[] {
  const { thinking, reasoning_content, reasoning, summary, content } = Object(raw) as Record<string, unknown>;
  const parts = [summary, content].flatMap((list) => (Array.isArray(list) ? list : []));
  const texts: unknown[] = [thinking ?? reasoning_content ?? reasoning, ...parts.map((part) => part?.text)];
  return texts.filter((text) => typeof text === "string");
}

function Thought({ text }: { text: string }): VNode | null {
  if (!text.trim()) return null;
  return (
    <Folded class="note thought" summary="Thinking">
      {() => <Markdown text={text} />}
    </Folded>
  );
}

export function Said({ text }: { text: string }): VNode | null {
  if (!text.trim()) return null;
  return (
    <div class="said">
      <Markdown text={text} />
    </div>
  );
}

export function Reply({ blocks }: { blocks: Api["Block"][] }): VNode {
  const thinking = blocks.flatMap((block) => ("raw" in block ? thinkingIn(block.raw) : []));
  return (
    <>
      <Thought text={thinking.join("\n\n")} />
      {blocks.map((block, index) => "text" in block && <Said key={index} text={block.text} />)}
    </>
  );
}

export function InterruptedReply({ event: { text, thinking } }: { event: Logged<"interrupted"> }): VNode {
  return (
    <>
      <Thought text={thinking} />
      <Said text={text} />
      <Note>The reply stopped here. The model will not remember it.</Note>
    </>
  );
}

/** The reply that is being written. Its thinking stays in view until its text begins. */
export function LiveReply({ timeline }: { timeline: Timeline }): VNode {
  const { thinking, replying } = useStore(timeline.live);
  return (
    <div class="live" aria-busy={Boolean(thinking || replying)}>
      {replying || !thinking ? (
        <Thought text={thinking} />
      ) : (
        <div class="note thought">
          Thinking…
          <Markdown text={thinking} />
        </div>
      )}
      <Said text={replying} />
      {timeline.running && <span class="dot running" role="img" aria-label="The turn is under way" />}
    </div>
  );
}
