/** The list of sessions, and starting one. */

import { all, get, live, post } from "./api.js";
import { composer } from "./composer.js";
import { badge, button, empty, fill, h, heading } from "./dom.js";
import { ago, repositoryName } from "./format.js";

/** The daemon keeps a warmed VM for five minutes. */
const WARM_MS = 240_000;
const PAGE = 50;

/** @param {Api["SessionInfo"]} session @returns {HTMLElement} */
export function stateOf({ state, outcome, pull_request, pull_request_end }) {
  if (state === "working") return badge("Working", "busy");
  if (pull_request_end === "merged") return badge("Merged", "merged");
  if (state === "closed") return badge("Closed");
  if (outcome === "failed" || outcome === "budget_spent") return badge(outcome === "failed" ? "Failed" : "Out of budget", "bad");
  if (outcome === "question") return badge("Has a question", "busy");
  if (pull_request) return badge("In review", "good");
  return outcome === "delivered" ? badge("Pushed", "good") : badge(outcome === "cancelled" ? "Cancelled" : "Answered");
}

/** @param {Api["ImageInfo"][]} images @param {Api["Identity"]} me @returns {HTMLElement} */
function starter(images, me) {
  const status = h("span", { class: "muted grows", role: "status" });
  let warmed = { image: "", at: 0 };
  const warm = () => {
    if (warmed.image === image.value && Date.now() - warmed.at < WARM_MS) return;
    warmed = { image: image.value, at: Date.now() };
    fill(status, "Warming a VM…");
    post("/v1/warm-ups", { target: { image: image.value } }).then(
      (/** @type {Api["Warmed"]} */ { ready }) => fill(status, ready ? badge("VM ready", "good") : "The host is busy"),
      (error) => fill(status, error.message),
    );
  };
  const option = (/** @type {Api["ImageInfo"]} */ { name }) => h("option", { selected: name === localStorage.image }, name);
  const image = h("select", { "aria-label": "Repository", change: warm }, images.map(option));
  const choices = h("datalist", { id: "models" }, [...me.models, ...me.agents].map((name) => h("option", {}, name)));
  const model = h("input", { "aria-label": "Model", list: "models", placeholder: me.model ?? "anthropic/NAME", value: localStorage.model });
  const shared = h("input", { type: "checkbox" });
  const send = async (/** @type {string} */ text, /** @type {string} */ key) => {
    const chosen = model.value.trim() || null;
    const worker = chosen && me.agents.includes(chosen) ? { agent: chosen } : { model: chosen };
    /** @type {Api["Accepted"]} */
    const { id } = await post("/v1/sessions", { subject: { image: image.value }, text, shared: shared.checked, ...worker }, key);
    Object.assign(localStorage, { image: image.value, model: model.value });
    location.hash = `#/sessions/${id}`;
  };
  const extras = [image, model, choices, h("label", {}, shared, "Shared"), status];
  return composer({ draft: "new", label: "What should be done?", verb: "Start", extras, typed: warm, send });
}

/** @param {Api["SessionInfo"]} session @returns {HTMLElement} */
function row(session) {
  const { id, title, repository, users, updated, pull_request } = session;
  const facts = [repositoryName(repository), users.join(", "), pull_request && `#${pull_request.number}`].filter(Boolean).join(" · ");
  return h("a", { class: "row", href: `#/sessions/${id}` }, h("div", {}, h("strong", {}, title), h("small", {}, facts, " · ", ago(updated))), stateOf(session));
}

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function sessionsPage(main, { me, signal }) {
  /** @type {Api["ImageInfo"][]} */
  const images = await all("/v1/images");
  const list = h("section", { "aria-label": "Sessions" });
  const unprepared = empty("No repository is ready", "Sessions start from a repository's image. ", h("a", { href: "#/images" }, "Build the first one"), ".");
  fill(main, heading("Sessions", "Describe a change, and get a verified pull request."), images.length ? starter(images, me) : unprepared, list);

  let limit = PAGE;
  const more = () => ((limit = Math.min(1000, limit * 2)), update());
  /** @type {() => Promise<Api["SessionInfoPage"]>} */
  const load = () => get(`/v1/sessions?newest=true&limit=${limit}`);
  const update = await live(signal, 3000, load, ({ items, next }) => {
    const rows = items.filter((session) => !session.parent).map(row);
    const none = images.length > 0 && empty("No sessions yet", "Type above. A VM warms up while you write, with the app's services running.");
    fill(list, rows.length ? h("div", { class: "card" }, rows) : none, next && limit < 1000 && button("Show more", more));
  });
}
