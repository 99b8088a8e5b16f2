/** A session's events, arranged as the conversation that people read. */

import type { Api } from "../../api";
import { Store } from "../../ui";

export type Logged<Type = Api["SessionEvent"]["type"]> = Extract<Api["SessionEvent"], { type: Type }>;

/** What became of a prompt. */
export type Fate = "started" | "steered" | "withdrawn" | "not run";

export interface PromptItem {
  kind: "prompt";
  prompt: Logged<"prompt">;
  fate: Fate;
}

export interface CallItem {
  kind: "call";
  call: Api["Call"];
  /** Calls are run one after the other. */
  isRunning: boolean;
  children: string[];
  result?: Logged<"tool_result">;
}

/** One piece of the conversation. It is replaced and never changed, so that only what is new is rendered. */
export type Item = { position: number } & (PromptItem | CallItem | { kind: "event"; event: Logged });

/** The events between these two positions, and not at them, were taken back by a rewind. */
export interface Span {
  after: number;
  before: number;
}

export type LiveKind = "thinking" | "replying" | "printing";

/** A text that is on its way. */
interface LiveText {
  text: string;
  /** Where the next piece should start, in bytes. */
  end: number;
}

const ITEMS_IN_A_PART = 40;
/** Of a running command's output, the page keeps this much of the end. */
const KEPT_OUTPUT_CHARS = 32_000;
const NO_TEXTS: Record<LiveKind, string> = { thinking: "", replying: "", printing: "" };

export class Timeline {
  /** The position of the last event that it has. */
  position = 0;
  /** The items, in parts that are built only once they come near the screen. */
  readonly parts: (readonly Item[])[] = [];
  /** The prompts that wait, by their positions. */
  readonly queue = new Map<number, Logged<"prompt">>();
  /** The prompt whose turn is under way. */
  running: Logged<"prompt"> | undefined;
  undone: readonly Span[] = [];
  /** The position of the end of the conversation's latest turn. */
  latestEnding: number | undefined;
  readonly live = new Store(NO_TEXTS);

  private itemCount = 0;
  private readonly rewinds: Span[] = [];
  private readonly endings: number[] = [];
  /** The calls that have no result, each with its number among the items. */
  private openCalls: { id: string; number: number }[] = [];
  private texts: Partial<Record<LiveKind, LiveText>> = {};
  /** A piece from before this position is late: the log has its whole text. */
  private wholeUntil = 0;

  add(events: Logged[]): void {
    for (const event of events) this.take(event);
    this.latestEnding = this.endings.findLast((position) => !isUndone(position, this.undone));
  }

  stream(kind: LiveKind, { after, offset, text }: Api["Activity"]): void {
    if (after < this.wholeUntil) return;
    const known = this.texts[kind];
    // A new attempt starts over, and a flood of output comes with gaps.
    const whole = known?.end === offset ? known.text + text : text;
    this.texts[kind] = {
      text: kind === "printing" ? whole.slice(-KEPT_OUTPUT_CHARS) : whole,
      end: offset + new TextEncoder().encode(text).length,
    };
  }

  /** Hands the texts that are on their way to the components that show them. */
  publishLive(): void {
    const { thinking, replying, printing } = this.texts;
    this.live.set({ thinking: thinking?.text ?? "", replying: replying?.text ?? "", printing: printing?.text ?? "" });
  }

  private take(event: Logged): void {
    this.position = event.seq;
    if (["reply", "interrupted", "tool_result", "turn_ended"].includes(event.type)) {
      this.texts = {};
      this.wholeUntil = event.seq;
    }
    switch (event.type) {
      case "prompt":
        return void this.queue.set(event.seq, event);
      case "edited": {
        const queued = this.queue.get(event.prompt);
        if (queued) this.queue.set(event.prompt, { ...queued, text: event.text, steer: event.steer });
        return;
      }
      case "turn_started":
        this.running = this.queue.get(event.prompt);
        return this.leaveQueue(event.prompt, "started");
      case "steered":
      case "withdrawn":
        return this.leaveQueue(event.prompt, event.type);
      case "reply":
        return this.takeReply(event);
      case "tool_started":
        return this.updateCall(event.call, { children: event.children });
      case "tool_result":
        return this.takeResult(event);
      case "turn_ended":
        this.running = undefined;
        this.endings.push(event.seq);
        break;
      case "rewound":
        this.rewinds.push({ after: event.position, before: event.seq });
        this.undone = undoneBy(this.rewinds);
        break;
      case "forked":
        // What the original was still to do is not the fork's to do.
        this.running = undefined;
        this.queue.clear();
        break;
      case "closed":
        if (!event.is_idle) for (const position of [...this.queue.keys()]) this.leaveQueue(position, "not run");
        break;
    }
    this.push({ position: event.seq, kind: "event", event });
  }

  private leaveQueue(position: number, fate: Fate): void {
    const prompt = this.queue.get(position);
    this.queue.delete(position);
    if (prompt) this.push({ position: this.position, kind: "prompt", prompt, fate });
  }

  private takeReply(event: Logged<"reply">): void {
    this.push({ position: event.seq, kind: "event", event });
    const calls = event.blocks.flatMap((block) => ("call" in block ? [block.call] : []));
    this.openCalls = calls.map((call, index) => ({
      id: call.id,
      number: this.push({ position: event.seq, kind: "call", call, isRunning: index === 0, children: [] }),
    }));
  }

  private takeResult(result: Logged<"tool_result">): void {
    this.updateCall(result.call, { result, isRunning: false });
    this.openCalls = this.openCalls.filter(({ id }) => id !== result.call);
    const [next] = this.openCalls;
    if (next) this.updateCall(next.id, { isRunning: true });
  }

  private updateCall(id: string, change: Partial<CallItem>): void {
    const number = this.openCalls.find((call) => call.id === id)?.number;
    if (number === undefined) return;
    const partIndex = Math.floor(number / ITEMS_IN_A_PART);
    const updated = (item: Item, index: number): Item =>
      item.kind === "call" && index === number % ITEMS_IN_A_PART ? { ...item, ...change } : item;
    this.parts[partIndex] = this.parts[partIndex]?.map(updated) ?? [];
  }

  /** Returns the item's number. */
  private push(item: Item): number {
    const partIndex = Math.floor(this.itemCount / ITEMS_IN_A_PART);
    this.parts[partIndex] = [...(this.parts[partIndex] ?? []), item];
    return this.itemCount++;
  }
}

/** Walks back from the present. A rewind that a later one has taken back has no effect. */
function undoneBy(rewinds: Span[]): Span[] {
  const spans: Span[] = [];
  for (const rewind of [...rewinds].reverse()) {
    if (rewind.before <= (spans.at(-1)?.after ?? Infinity)) spans.push(rewind);
  }
  return spans;
}

export function isUndone(position: number, undone: readonly Span[]): boolean {
  return undone.some(({ after, before }) => after < position && position < before);
}
