/** How each kind of event looks in a transcript. */

/** @import { Actions, Item } from "./transcript.js" */

import { badge, button, h, outward } from "./dom.js";
import { ago } from "./format.js";
import { markdown } from "./markdown.js";

/** @type {Record<Api["TurnOutcome"], Parameters<typeof badge>>} */
const OUTCOMES = {
  delivered: ["Delivered", "good"],
  answered: ["Answered"],
  question: ["Question", "busy"],
  budget_spent: ["Out of budget", "bad"],
  cancelled: ["Cancelled"],
  failed: ["Failed", "bad"],
};

/** A picture or a video. @param {string} route @param {string} name @returns {HTMLElement} */
export function artifact(route, name) {
  const src = `${route}/artifacts/${encodeURIComponent(name)}`;
  if (name.endsWith(".webm")) return h("video", { src, controls: true, preload: "metadata", "aria-label": name });
  return h("img", { src, alt: name, loading: "lazy" });
}

/** @param {Child[]} children @returns {HTMLElement} */
function note(...children) {
  return h("div", { class: "note" }, children);
}

/** Its content is built when it is first opened.
 * @param {string} kind @param {Child} summary @param {() => Child} content @returns {HTMLElement} */
function folded(kind, summary, content) {
  const toggle = () => details.childElementCount === 1 && details.append(h("div", {}, content()));
  const details = h("details", { class: kind, toggle }, h("summary", {}, summary));
  return details;
}

/** @param {string} text @returns {Record<string, unknown>} */
function argumentsOf(text) {
  try {
    return { ...JSON.parse(text) };
  } catch {
    return {};
  }
}

/** @param {Api["Call"]} call @param {Item} item @param {string} route @returns {HTMLElement} */
function toolCall(call, { result, children = [] }, route) {
  if (result?.effect?.kind === "planned") {
    const step = (/** @type {Api["Step"]} */ { text, done }) => h("li", { class: done ? "done" : "" }, text);
    return h("ul", { class: "plan", "aria-label": "Plan" }, result.effect.steps.map(step));
  }
  const given = argumentsOf(call.arguments);
  const gist = ["command", "action", "url", "pattern", "path", "selector", "title", "server", "tool"].map((name) => given[name]);
  const lines = (/** @type {string} */ kind, /** @type {unknown} */ text) => typeof text === "string" && h("pre", { class: kind }, text);
  const content = () => [
    call.name === "edit" ? [lines("removed", given.old), lines("added", given.new)] : lines("", given.command ?? given.content ?? call.arguments),
    lines("output", result?.text),
  ];
  const hasFailed = result?.is_error || /\[exit status [1-9]\d*\]\s*$/.test(result?.text.slice(-40) ?? "");
  const state = result ? (hasFailed ? "failed" : "finished") : "running";
  const summary = [h("span", { class: `dot ${state}`, role: "img", "aria-label": state }), h("b", {}, call.name), h("code", {}, gist.filter((part) => typeof part === "string").join(" ").slice(0, 300))];
  const links = children.map((id) => note(h("a", { href: `#/sessions/${id}` }, `Child session ${id}`)));
  return h("div", {}, folded("call", summary, content), links, result?.images.map((name) => artifact(route, name)));
}

/** @param {Item} item @param {string} route @param {Actions} actions @returns {HTMLElement | undefined} */
export function describe(item, route, { rewind, fork }) {
  const { event, call } = item;
  if (call) return toolCall(call, item, route);
  switch (event.type) {
    case "prompt":
      return h("div", { class: "prompt" }, h("small", {}, h("b", {}, event.user), " ", ago(event.time)), h("p", {}, event.text), event.pictures?.map((name) => artifact(route, name)));
    case "reply":
      return h("div", { class: "said" }, event.blocks.map((block) => "text" in block && markdown(block.text)));
    case "told":
      return event.topic ? undefined : folded("note", event.text.split("\n", 1), () => h("pre", {}, event.text));
    case "note":
      return note(event.text);
    case "compacted":
      return folded("note", "The conversation was replaced with a summary", () => markdown(event.summary));
    case "check":
      return note(event.status ? badge("Failed", "bad") : badge("Passed", "good"), ` ${event.name} `, h("code", {}, event.command));
    case "pushed":
      return note("Pushed ", h("code", {}, event.commit.slice(0, 8)), " to ", h("code", {}, event.branch));
    case "pull_request":
      return note(outward(event.url, `Pull request #${event.number}`), " is up to date");
    case "pull_request_ended":
      return note(`The pull request was ${event.end}`);
    case "evidence":
      return event.name.endsWith(".webm") ? artifact(route, event.name) : undefined;
    case "turn_ended": {
      const isSaid = event.outcome === "delivered" || event.outcome === "answered";
      const actions = event.snapshot && [button("Rewind here", () => rewind(event.turn)), button("Fork here", () => fork(event.turn))];
      const line = h("div", { class: "ending" }, badge(...OUTCOMES[event.outcome]), h("span", { class: "grows" }, `Turn ${event.turn}`), actions);
      return h("div", {}, !isSaid && h("div", { class: "said" }, markdown(event.message)), line);
    }
    case "rewound":
      return note(h("b", {}, `Rewound to the end of turn ${event.turn}`));
    case "forked":
      return note("Forked from ", h("a", { href: `#/sessions/${event.from}` }, event.from), ` after turn ${event.turn}`);
    case "closed":
      if (event.is_idle) return note("The session was closed for being idle. A prompt reopens it.");
      return note(event.not_run?.length ? `The session was closed. Prompts that were not run: the last ${event.not_run.length}` : "The session was closed");
  }
}
