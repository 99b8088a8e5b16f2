/** One session: its transcript as it grows, what can be done to it, and the panels beside it. */

import { get, post, Refusal, sleep, stream } from "./api.js";
import { composer } from "./composer.js";
import { badge, button, dialog, fill, h, heading, outward } from "./dom.js";
import { repositoryName } from "./format.js";
import { Panels } from "./panels.js";
import { stateOf } from "./sessions.js";
import { Transcript } from "./transcript.js";

/** The daemon's summary of the session stays as it is after these. */
const FREQUENT = ["reply", "tool_started", "tool_result", "note"];

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function sessionPage(main, { id, signal }) {
  const route = `/v1/sessions/${id}`;
  /** @type {[Api["SessionInfo"], Api["Sharing"]]} */
  let [info, { shared }] = await Promise.all([get(route), get(`${route}/sharing`)]);
  const [top, present, queue, controls] = [h("div"), h("span", { class: "present" }), h("div", { class: "queue" }), h("span", { class: "actions" })];
  const connection = h("span", { class: "muted grows", role: "status" });

  const rewind = async (/** @type {number} */ turn) => {
    const warning = h("p", {}, "The conversation, the files and the running VM go back. What was pushed stays, and the rewind can be undone.");
    if (await dialog(`Rewind to the end of turn ${turn}?`, warning, "Rewind")) await post(`${route}/rewind`, { turn });
  };
  const fork = async (/** @type {number | undefined} */ turn) => {
    /** @type {Api["SessionInfo"]} */
    const copy = await post(`${route}/fork`, { turn });
    location.hash = `#/sessions/${copy.id}`;
  };
  const close = async () => {
    const warning = h("p", {}, "Its VM is given up, and it takes no more prompts. It can still be read and forked.");
    if (await dialog("Close this session?", warning, "Close it")) await post(`${route}/close`);
  };
  const share = async () => {
    ({ shared } = await post(`${route}/sharing`, { shared: !shared }));
    show();
  };
  const transcript = new Transcript(route, { rewind, fork });
  const send = (/** @type {string} */ text, /** @type {string} */ key) => post(`${route}/prompts`, { text }, key).then(() => transcript.toEnd());
  const box = composer({ draft: id, label: "Add to the conversation", verb: "Send", extras: [connection, controls], send });
  const panels = new Panels(route, signal, h("div", { class: "conversation" }, transcript.element, queue, box));

  const show = () => {
    const { title, repository, model, agent, cost, pull_request, parent, state } = info;
    const facts = [repositoryName(repository), agent ?? model, typeof cost === "number" && `cost ${cost.toFixed(2)}`].filter(Boolean).join(" · ");
    const actions = [
      present,
      pull_request && outward(pull_request.url, `Pull request #${pull_request.number}`, { class: "button primary" }),
      button(shared ? "Make private" : "Share", share),
      Object.keys(info.snapshots).length > 0 && button("Fork", () => fork(undefined)),
      state === "idle" && info.before_rewind && button("Undo rewind", () => post(`${route}/rewind`, { saved: info.before_rewind })),
      state !== "closed" && button("Close", close),
    ];
    fill(top, heading(title, [stateOf(info), " ", facts, parent && [" · ", h("a", { href: `#/sessions/${parent}` }, "its parent")]], actions));
    fill(controls, state === "working" && button("Cancel turn", () => post(`${route}/cancel`)));
    box.hidden = state === "closed" && !info.reopens;
    panels.update(info);
  };
  main.className = "session";
  fill(main, top, panels.element);
  show();

  // One request at a time, so that an old answer never follows a new one.
  let refreshing = Promise.resolve();
  const refresh = () => {
    refreshing = refreshing.then(() => get(route)).then((latest) => void ((info = latest), signal.aborted || show()), () => undefined);
  };
  const take = (/** @type {Api["StreamEvent"]} */ event) => {
    fill(connection);
    if (event.type === "replying") transcript.stream(event.data);
    else if (event.type === "present") fill(present, event.data.map((user) => h("span", { class: "avatar", role: "img", "aria-label": `${user} is here`, title: user }, user.slice(0, 2))));
    else if (event.type === "logged") {
      transcript.add(event.data);
      if (event.data.every(({ type }) => FREQUENT.includes(type))) return;
      fill(queue, transcript.queued().map(({ user, text }) => h("div", {}, badge("Queued"), h("span", {}, `${user}: ${text.slice(0, 200)}`))));
      refresh();
    }
  };
  for (let failures = 0; !signal.aborted; failures++) {
    const before = transcript.position;
    try {
      return void (await stream(`${route}/watch`, { after: before, follow: true, presence: true }, signal, take).ended);
    } catch (error) {
      if (!(error instanceof Refusal) || !["unreachable", "interrupted", "no_daemon"].includes(error.code)) throw error;
      if (transcript.position > before) failures = 0;
      fill(connection, badge("Reconnecting…", "bad"));
      await sleep(Math.min(250 * 2 ** failures, 5000));
      // A WebSocket does not say why it was refused, and this does.
      refresh();
    }
  }
}
