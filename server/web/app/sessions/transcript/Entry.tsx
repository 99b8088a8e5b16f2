/** How each kind of item looks in a transcript. */

import type { VNode } from "preact";

import { href } from "../../shell";
import { Markdown } from "../../text/markdown";
import { Badge, Message, OutwardLink, Time } from "../../ui";
import { Ending } from "./Ending";
import { Artifacts, Block, Folded, forThePage, Note } from "./pieces";
import { InterruptedReply, Reply } from "./Reply";
import type { Item, Logged, PromptItem, Timeline } from "./timeline";
import { ToolCall } from "./ToolCall";

interface EntryProps {
  item: Item;
  timeline: Timeline;
  undone: boolean;
  isLatestEnding: boolean;
}

export function Entry({ item, timeline, undone, isLatestEnding }: EntryProps): VNode | null {
  if (item.kind === "prompt") return <Prompt item={item} undone={undone} />;
  if (item.kind === "call") return <ToolCall item={item} timeline={timeline} />;
  if (item.event.type === "turn_ended") return <Ending event={item.event} undone={undone} isLatest={isLatestEnding} />;
  return describe(item.event);
}

function Prompt({ item: { prompt, fate }, undone }: { item: PromptItem; undone: boolean }): VNode {
  const content = (): VNode => (
    <div class="prompt">
      <small>
        <b>{prompt.user}</b>
        <Time at={prompt.time} />
        <span class="clipped">{prompt.model}</span>
        {fate === "steered" && <Badge>Joined the turn</Badge>}
        {fate === "not run" && <Badge tone="bad">Not run</Badge>}
        {undone && <Badge>Undone</Badge>}
      </small>
      <p tabIndex={isLong(prompt.text) ? 0 : undefined} class={isLong(prompt.text) ? "long" : undefined}>
        {prompt.text}
      </p>
      <Artifacts names={prompt.pictures} />
    </div>
  );
  if (fate !== "withdrawn") return content();
  return (
    <Folded class="note" summary={`A prompt of ${prompt.user} was withdrawn`}>
      {content}
    </Folded>
  );
}

/** A long prompt scrolls in a box of its own. */
function isLong(text: string): boolean {
  return text.length > 1500 || text.split("\n").length > 15;
}

function describe(event: Logged): VNode | null {
  switch (event.type) {
    case "reply":
      return <Reply blocks={event.blocks} />;
    case "interrupted":
      return <InterruptedReply event={event} />;
    case "told":
      if (event.topic) return null;
      return (
        <Folded class="note" summary={event.text.split("\n", 1)}>
          {() => <Block text={event.text} />}
        </Folded>
      );
    case "note":
      // The push that it announces gets a line of its own.
      if (event.pushing) return null;
      return (
        <Note>
          <Message text={forThePage(event.text)} />
        </Note>
      );
    case "compacted":
      return (
        <Folded class="note" summary="The conversation was replaced with a summary">
          {() => <Markdown text={event.summary} />}
        </Folded>
      );
    case "check":
      return (
        <Note>
          {event.status ? <Badge tone="bad">Failed</Badge> : <Badge tone="good">Passed</Badge>} {event.name}{" "}
          <code>{event.command}</code>
        </Note>
      );
    case "pushed":
      return (
        <Note>
          Pushed <code>{event.commit.slice(0, 8)}</code> to <code>{event.branch}</code>
        </Note>
      );
    case "pull_request":
      return (
        <Note>
          <OutwardLink href={event.url}>Pull request #{event.number}</OutwardLink> is up to date
        </Note>
      );
    case "pull_request_ended":
      return <Note>The pull request was {event.end}</Note>;
    case "evidence":
      return event.name.endsWith(".webm") ? <Artifacts names={[event.name]} /> : null;
    case "rewound":
      return <div class="milestone">Rewound to the end of turn {event.turn}</div>;
    case "forked":
      return (
        <div class="milestone">
          Forked from <a href={href("sessions", event.from)}>{event.from}</a> after turn {event.turn}. The turns above
          are copies, and their pushes were the original's.
        </div>
      );
    case "closed":
      return <Note>The session was closed{event.is_idle && " for being idle. A prompt reopens it."}</Note>;
    default:
      return null;
  }
}
