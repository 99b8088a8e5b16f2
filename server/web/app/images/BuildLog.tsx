/** The one log that an image's page shows, under the name of the build that wrote it. */

import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { get, isPassing, stream, useResource } from "../api";
import { Button, Loaded, Problem, Section, Time } from "../ui";
import { type Entry, unfinished } from "./entries";

/** A browser takes seconds to lay out much more than this. */
const SHOWN_CHARACTERS = 300_000;
/** A log that is being written is drawn at most this often. */
const DRAW_GAP_MS = 100;
const RECONNECT_MS = 2000;
/** A browser reads a download some time after the click. */
const DOWNLOAD_LIFE_MS = 60_000;
/** Someone who is this close to the end of the log is reading along. */
const END_SLACK_PX = 40;

// eslint-disable-next-line no-control-regex -- they start with the escape character
const TERMINAL_CODES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

/** The text without colours, and with only the last state of each progress bar. */
function plain(text: string): string {
  const lastState = (line: string): string => line.split("\r").findLast((part) => part !== "") ?? "";
  return text.replace(TERMINAL_CODES, "").split("\n").map(lastState).join("\n");
}

async function download(image: string): Promise<void> {
  const { log } = await get("/v1/images/{image}/logs", { path: { image } });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([log], { type: "text/plain" }));
  link.download = `${image}.log`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_LIFE_MS);
}

/** Keeps its end in view, unless the reader has scrolled away. */
function LogText({ text }: { text: string }): VNode {
  const element = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) element.current?.scrollTo({ top: element.current.scrollHeight });
  }, [text]);
  const onScroll = (): void => {
    const log = element.current;
    if (log) isAtEnd.current = log.scrollHeight - log.scrollTop - log.clientHeight < END_SLACK_PX;
  };
  return (
    <pre ref={element} class="card build-log" tabIndex={0} role="region" aria-label="Build log" onScroll={onScroll}>
      {text.length > SHOWN_CHARACTERS && "[The start is left out here. Download has all of it.]\n"}
      {plain(text.slice(-SHOWN_CHARACTERS))}
    </pre>
  );
}

/** Each connection gets the log from its start, so nothing is lost with one. */
function LiveLog({ image }: { image: string }): VNode {
  const [text, setText] = useState("");
  const [error, setError] = useState<unknown>(undefined);
  const [attempt, setAttempt] = useState(0);

  useEffect(() => {
    const stop = new AbortController();
    let received = "";
    let drawing: number | undefined;
    let reconnecting: number | undefined;
    const draw = (): void => {
      drawing = undefined;
      received = received.slice(-SHOWN_CHARACTERS - 1);
      setText(received);
    };
    const { ended } = stream("/v1/images/{image}/follow", {
      path: { image },
      request: {},
      signal: stop.signal,
      onEvent: (event) => {
        if (event.type !== "progress") return;
        received += event.data.text;
        drawing ??= setTimeout(draw, DRAW_GAP_MS);
      },
    });
    ended.catch((failure: unknown) => {
      if (stop.signal.aborted) return;
      if (isPassing(failure)) reconnecting = setTimeout(() => setAttempt(attempt + 1), RECONNECT_MS);
      else setError(failure);
    });
    return () => {
      stop.abort();
      clearTimeout(drawing);
      clearTimeout(reconnecting);
    };
  }, [image, attempt]);

  return error ? <Problem error={error} /> : <LogText text={text} />;
}

function FinishedLog({ image }: { image: string }): VNode {
  const log = useResource(() => get("/v1/images/{image}/logs", { path: { image } }), [image], []);
  return <Loaded resource={log}>{(value) => <LogText text={value.log} />}</Loaded>;
}

interface Shown {
  title: string;
  /** `NAME` for the latest build, or `NAME@N`. */
  image: string;
  /** Tells this build from all others. */
  time: string;
  isLive?: boolean;
}

/** The build that the state names, unless a generation has been `chosen`. */
function shownBuild({ name, image, last, running }: Entry, chosen: number): Shown | undefined {
  const ofGeneration = (number: number | undefined): Shown | undefined => {
    const found = image?.generations.find(({ generation }) => generation === number);
    return found && { title: `Log of generation ${number}`, image: `${name}@${number}`, time: found.created };
  };
  const attempt = unfinished(last);
  if (ofGeneration(chosen)) return ofGeneration(chosen);
  if (running) return { title: "Log of the running build", image: name, time: running.started, isLive: true };
  if (attempt) return { title: `Log of the ${attempt.outcome} build`, image: name, time: attempt.time };
  return ofGeneration(image?.generations.at(-1)?.generation);
}

interface BuildLogProps {
  entry: Entry;
  /** The generation whose log was asked for, or 0. */
  chosen: number;
  onChoose: (generation: string) => void;
}

export function BuildLog({ entry, chosen, onChoose }: BuildLogProps): VNode | null {
  const top = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (chosen) top.current?.scrollIntoView({ block: "nearest" });
  }, [chosen]);
  const shown = shownBuild(entry, chosen);
  if (!shown) return null;

  const actions = (
    <>
      <small>
        {shown.isLive && "Started "}
        <Time at={shown.time} />
      </small>
      {shown.time !== shownBuild(entry, 0)?.time && (
        <Button small onAct={() => onChoose("")}>
          Show the latest
        </Button>
      )}
      <Button small onAct={() => download(shown.image)}>
        Download
      </Button>
    </>
  );
  const Log = shown.isLive ? LiveLog : FinishedLog;
  return (
    <div ref={top}>
      <Section title={shown.title} actions={actions}>
        <Log key={shown.time} image={shown.image} />
      </Section>
    </div>
  );
}
