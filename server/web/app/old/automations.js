/** Automations, their runs, and the webhooks that have arrived. */

import { all, get, live, post } from "./api.js";
import { badge, button, empty, fill, h, heading, table } from "./dom.js";
import { ago } from "./format.js";

/** @type {Record<Api["RunState"], Parameters<typeof badge>>} */
const STATES = { queued: ["Queued"], working: ["Working", "busy"], done: ["Done", "good"], failed: ["Failed", "bad"], skipped: ["Skipped"] };

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function automationsPage(main, { signal }) {
  const list = h("div");
  fill(main, heading("Automations", "Sessions that start by themselves: on a schedule, an alert or an event."), list);
  /** @param {Api["AutomationInfo"]} automation @returns {Child[]} */
  const automation = ({ name, trigger, path, next, image, user }) => [
    h("strong", {}, name),
    [trigger, h("small", {}, path, next && ["next ", ago(next)])],
    image,
    user,
    button("Run now", () => post(`/v1/automations/${name}/runs`).then(update), { "aria-label": `Run ${name} now` }),
  ];
  /** @param {Api["RunInfo"]} run @returns {Child[]} */
  const run = ({ automation, title, state, error, occurrences, created, session }) => [
    [session ? h("a", { href: `#/sessions/${session}` }, title) : title, error && h("small", {}, error)],
    automation,
    badge(...STATES[state]),
    occurrences.toLocaleString("en"),
    ago(created),
  ];
  /** @param {Api["DeliveryInfo"]} delivery @returns {Child[]} */
  const delivery = ({ source, outcome, received }) => [source, outcome ?? badge("Waiting"), ago(received)];
  /** @type {() => Promise<[Api["AutomationInfo"][], Api["RunInfoPage"], Api["DeliveryInfoPage"]]>} */
  const load = () => Promise.all([all("/v1/automations"), get("/v1/automation-runs?limit=50"), get("/v1/deliveries?limit=20")]);
  const update = await live(signal, 3000, load, ([automations, runs, deliveries]) => {
    const none = empty("No automations yet", "Add one under ", h("code", {}, "[automations.NAME]"), " in config.toml. ", h("code", {}, "examples/automations"), " has alert triage, reviews and a nightly scan.");
    const unrun = automations.length > 0 && empty("No runs yet", "They appear here when a trigger fires.");
    fill(
      list,
      automations.length ? table(["Automation", "Trigger", "Image", "Runs as", ""], automations.map(automation)) : none,
      runs.items.length ? h("section", {}, h("h2", {}, "Latest runs"), table(["Run", "Automation", "State", "Events", "Began"], runs.items.map(run))) : unrun,
      deliveries.items.length > 0 && h("section", {}, h("h2", {}, "Latest webhooks"), table(["From", "What came of it", "Received"], deliveries.items.map(delivery))),
    );
  });
}
