/** What sessions remember, and what they propose to. */

import { all, live, post } from "./api.js";
import { badge, button, empty, fill, h, heading } from "./dom.js";

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function memoriesPage(main, { signal }) {
  const list = h("div");
  fill(main, heading("Memories", "Sessions propose what to remember. Nothing is kept until you approve it."), list);
  /** @param {Api["MemoryInfo"]} memory @param {Api["MemoryInfo"][]} kept @returns {HTMLElement} */
  const card = ({ id, scope, file, text, reason, session }, kept) => {
    const decide = (/** @type {string} */ verb) => () => post(`/v1/memories/${id}/${verb}`).then(update);
    const replaced = kept.find((memory) => memory.file === file)?.text;
    return h(
      "article",
      { class: "card padded" },
      h("div", { class: "actions" }, h("strong", {}, file), badge(scope), h("span", { class: "grows" }), id && [button("Reject", decide("reject")), button("Approve", decide("approve"), { class: "primary" })]),
      id && h("p", { class: "muted" }, text ? "" : "To be removed. ", reason, " ", session && h("a", { href: `#/sessions/${session}` }, "See the session")),
      replaced && h("pre", { class: "removed" }, replaced),
      text && h("pre", { class: id ? "added" : "" }, text),
    );
  };
  const update = await live(signal, 5000, () => all("/v1/memories"), (/** @type {Api["MemoryInfo"][]} */ memories) => {
    const [proposed, kept] = [memories.filter(({ id }) => id), memories.filter(({ id }) => !id)];
    const none = empty("Nothing to approve", "When a session learns something that later ones need, its proposal waits here.");
    fill(
      list,
      h("section", {}, h("h2", {}, "Proposed"), proposed.length ? proposed.map((memory) => card(memory, kept)) : none),
      kept.length > 0 && h("section", {}, h("h2", {}, "Kept"), kept.map((memory) => card(memory, []))),
    );
  });
}
