/** One of the model's calls, with its output. */

import type { VNode } from "preact";

import type { Api } from "../../api";
import { href } from "../../shell";
import { classes, useStore } from "../../ui";
import { Artifacts, Block, Folded, Note } from "./pieces";
import type { CallItem, Timeline } from "./timeline";

/** The arguments that say most about a call. */
const TELLING_ARGUMENTS = ["command", "action", "url", "pattern", "path", "selector", "title", "server", "tool"];
const GIST_CHARS = 300;
/** How much of a running command's output stays in view. The opened call has more. */
const LATEST_LINES = 12;
// eslint-disable-next-line no-control-regex -- it matches a terminal's escape sequences
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/** A model's arguments need not be JSON. */
function textArguments(json: string): Record<string, string | undefined> {
  try {
    const entries = Object.entries(JSON.parse(json) as object);
    return Object.fromEntries(entries.filter(([, value]) => typeof value === "string"));
  } catch {
    return {};
  }
}

function stateOf({ result, isRunning }: CallItem): "waiting" | "running" | "failed" | "finished" {
  if (!result) return isRunning ? "running" : "waiting";
  return result.is_error || /\[exit status [1-9]\d*\]\s*$/.test(result.text.slice(-40)) ? "failed" : "finished";
}

function Plan({ steps }: { steps: Api["Step"][] }): VNode {
  return (
    <ul class="plan" aria-label="Plan">
      {steps.map(({ text, done }, index) => (
        <li key={index} class={classes(done && "done")}>
          {text}
          {done && <span class="unseen"> (done)</span>}
        </li>
      ))}
    </ul>
  );
}

/** What the running command has printed, without colours, and with only the last state of a progress bar. */
function RunningOutput({ timeline, lines = Infinity }: { timeline: Timeline; lines?: number }): VNode | null {
  const printed = useStore(timeline.live).printing.replace(ESCAPES, "").trimEnd();
  if (!printed) return null;
  const latest = printed.split(/\r*\n/).slice(-lines);
  return <Block class="output" text={latest.map((line) => line.slice(line.lastIndexOf("\r") + 1)).join("\n")} />;
}

export function ToolCall({ item, timeline }: { item: CallItem; timeline: Timeline }): VNode {
  const { call, result, isRunning, children } = item;
  if (result?.effect?.kind === "planned") return <Plan steps={result.effect.steps} />;

  const given = textArguments(call.arguments);
  const gist = TELLING_ARGUMENTS.flatMap((name) => given[name] ?? []).join(" ");
  const state = stateOf(item);
  const summary = (
    <>
      <span class={`dot ${state}`} role="img" aria-label={state} />
      <b>{call.name}</b>
      <code>{gist.slice(0, GIST_CHARS)}</code>
    </>
  );
  const content = (): VNode => (
    <>
      {call.name === "edit" && given.old !== undefined ? (
        <>
          <Block class="removed" text={given.old} />
          <Block class="added" text={given.new ?? ""} />
        </>
      ) : (
        <Block text={given.command ?? given.content ?? given.patch ?? call.arguments} />
      )}
      {result && <Block class="output" text={result.text} />}
      {isRunning && <RunningOutput timeline={timeline} />}
    </>
  );
  return (
    <>
      <Folded class="call" summary={summary}>
        {content}
      </Folded>
      {isRunning && <RunningOutput timeline={timeline} lines={LATEST_LINES} />}
      {children.map((id) => (
        <Note key={id}>
          <a href={href("sessions", id)}>Child session {id}</a>
        </Note>
      ))}
      <Artifacts names={result?.images} />
    </>
  );
}
