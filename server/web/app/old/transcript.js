/** A session's events as a conversation. Only the parts that have come near the screen are built. */

import { h, fill } from "./dom.js";
import { describe } from "./entries.js";
import { markdown } from "./markdown.js";

const ITEMS_IN_A_PART = 40;

/**
 * @typedef {Api["SessionEvent"]} Logged
 * @typedef {Extract<Logged, {type: "prompt"}>} Prompt
 * @typedef {{event: Logged, call?: Api["Call"], result?: Extract<Logged, {type: "tool_result"}>, children?: string[],
 *   element?: HTMLElement}} Item
 * @typedef {{rewind: (turn: number) => unknown, fork: (turn: number) => unknown}} Actions
 */

export class Transcript {
  /** Of the last event that it has. */
  position = 0;
  #list = h("div");
  #live = h("div", { class: "said" });
  #content = h("div", { class: "content" }, this.#list, this.#live);
  element = h("div", { class: "transcript", tabindex: 0, role: "log", "aria-label": "Transcript" }, this.#content);
  /** @type {Map<Element, Item[]>} */
  #unbuilt = new Map();
  #part = h("div");
  #count = 0;
  /** @type {Map<number, Prompt>} */
  #queue = new Map();
  /** The calls of the latest reply. @type {Map<string, Item>} */
  #calls = new Map();
  #streamed = "";
  #lastReply = 0;
  #followsEnd = true;
  #nearness = new IntersectionObserver((parts) => parts.forEach((part) => part.isIntersecting && this.#build(part.target)), {
    root: this.element,
    rootMargin: "1500px",
  });

  /** @param {string} route @param {Actions} actions */
  constructor(route, actions) {
    this.route = route;
    this.actions = actions;
    let top = 0;
    this.element.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.element;
      // Growth below must not be taken for the user leaving the end.
      this.#followsEnd = scrollHeight - scrollTop - clientHeight < 40 || (this.#followsEnd && scrollTop >= top);
      top = scrollTop;
    });
    new ResizeObserver(() => this.#followsEnd && this.toEnd()).observe(this.#content);
  }

  toEnd() {
    this.#followsEnd = true;
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** @returns {Prompt[]} */
  queued() {
    return [...this.#queue.values()];
  }

  /** @param {Logged[]} events */
  add(events) {
    events.forEach((event) => this.#take(event));
    this.#build(this.#part);
  }

  /** @param {Api["Activity"]} activity */
  stream({ after, offset, text }) {
    if (after < this.#lastReply) return;
    if (offset === 0) this.#streamed = "";
    // After a missed piece, the whole reply is waited for.
    if (offset !== new TextEncoder().encode(this.#streamed).length) return;
    this.#streamed += text;
    fill(this.#live, markdown(this.#streamed));
  }

  /** @param {Logged} event */
  #take(event) {
    this.position = event.seq;
    if (event.type === "reply" || event.type === "turn_ended") {
      [this.#streamed, this.#lastReply] = ["", event.seq];
      this.#live.replaceChildren();
    }
    if (event.type === "closed" && !event.is_idle) {
      this.#queue.forEach((prompt) => this.#push({ event: prompt }));
      this.#queue.clear();
    }
    if (event.type === "forked") this.#queue.clear();
    if (event.type === "prompt") this.#queue.set(event.seq, event);
    else if (event.type === "withdrawn") this.#queue.delete(event.prompt);
    else if (event.type === "turn_started" || event.type === "steered") {
      this.#push({ event: this.#queue.get(event.prompt) ?? event });
      this.#queue.delete(event.prompt);
    } else if (event.type === "reply") {
      this.#calls.clear();
      if (event.blocks.some((block) => "text" in block)) this.#push({ event });
      for (const block of event.blocks) if ("call" in block) this.#calls.set(block.call.id, this.#push({ event, call: block.call }));
    } else if (event.type === "tool_started" || event.type === "tool_result") {
      const item = this.#calls.get(event.call);
      if (!item || (event.type === "tool_started" && !event.children.length)) return;
      Object.assign(item, event.type === "tool_result" ? { result: event } : { children: event.children });
      item.element?.replaceWith(this.#render(item));
    } else this.#push({ event });
  }

  /** @param {Item} item @returns {Item} */
  #push(item) {
    if (this.#count++ % ITEMS_IN_A_PART === 0) {
      this.#part = this.#list.appendChild(h("div", { class: "part unbuilt" }));
      this.#unbuilt.set(this.#part, []);
      this.#nearness.observe(this.#part);
    }
    const waiting = this.#unbuilt.get(this.#part);
    if (waiting) waiting.push(item);
    else this.#part.append(this.#render(item));
    return item;
  }

  /** @param {Element} part */
  #build(part) {
    part.append(...(this.#unbuilt.get(part) ?? []).map((item) => this.#render(item)));
    part.classList.remove("unbuilt");
    this.#unbuilt.delete(part);
    this.#nearness.unobserve(part);
  }

  /** @param {Item} item @returns {HTMLElement} */
  #render(item) {
    return (item.element = describe(item, this.route, this.actions) ?? h("div", { hidden: true }));
  }
}
