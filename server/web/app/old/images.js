/** Images: their generations, their builds' logs, rebuilding and rolling back. */

import { all, get, live, post, stream } from "./api.js";
import { badge, button, dialog, empty, fill, h, heading, table } from "./dom.js";
import { ago, bytes, duration } from "./format.js";

/** @param {Api["ImageInfo"]} image @returns {HTMLElement} */
function stateOf({ held, last }) {
  if (held) return badge("Rolled back", "busy");
  return last?.outcome === "failed" ? badge("Last build failed", "bad") : badge("Ready", "good");
}

/** Keeps the end in view, unless the user has scrolled away. @param {HTMLElement} log @param {() => void} change */
function following(log, change) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

/** @param {AbortSignal} signal @returns {HTMLElement} */
function builder(signal) {
  const log = h("pre", { class: "card log", hidden: true, tabindex: 0 });
  const url = h("input", { class: "grows", "aria-label": "Git URL", placeholder: "A repository's git URL", keydown: (/** @type {KeyboardEvent} */ { key }) => key === "Enter" && start.click() });
  const take = (/** @type {Api["StreamEvent"]} */ event) => {
    if (event.type !== "progress") return;
    following(log, () => log.append(event.data.kind === "output" ? event.data.text : `==> ${event.data.text}\n`));
  };
  const start = button("Build an image", async () => {
    const text = url.value.trim();
    if (!text) return url.focus();
    log.hidden = false;
    fill(log, "Leaving this page cancels the build.\n");
    const built = await stream("/v1/builds", { source: text.startsWith("/") ? { path: text } : { url: text } }, signal, take).ended;
    location.hash = `#/images/${/** @type {Api["Built"]} */ (built).name}`;
  });
  return h("section", {}, h("div", { class: "actions" }, url, start), log);
}

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function imagesPage(main, { signal }) {
  const list = h("section");
  fill(main, heading("Images", "Each repository's VM, with its services running."), builder(signal), list);
  /** @param {Api["ImageInfo"]} image @returns {Child[]} */
  const row = (image) => [
    [h("a", { href: `#/images/${image.name}` }, image.name), h("small", {}, image.source)],
    stateOf(image),
    image.generation,
    ago(image.fresh),
    bytes(image.added_bytes),
  ];
  await live(signal, 5000, () => all("/v1/images"), (/** @type {Api["ImageInfo"][]} */ images) => {
    const none = empty("No images yet", "Give a repository's URL above, or run ", h("code", {}, "rewarm image build ./app"), ".");
    fill(list, images.length ? table(["Image", "State", "Generation", "Up to date", "Added"], images.map(row)) : none);
  });
}

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function imagePage(main, { id, me, signal }) {
  const route = `/v1/images/${id}`;
  const [top, generations, result, title] = [h("div"), h("section"), h("span", { class: "muted", role: "status" }), h("h2")];
  const log = h("pre", { class: "card log", tabindex: 0, "aria-label": "Build log" });
  let logged = "";

  const rebuild = button("Rebuild", async () => {
    logged = "";
    fill(result, "Building…");
    /** @type {Api["Refreshed"][]} */
    const [done] = await post("/v1/refreshes", { names: [id] }).finally(() => fill(result));
    fill(result, done && { built: `Generation ${done.generation} is built`, unchanged: "It is up to date", held: "Release it first", failed: "" }[done.outcome]);
    await update();
  }, { class: "primary" });
  const rollBack = async (/** @type {number} */ number) => {
    const warning = h("p", {}, "New VMs start from it, and scheduled builds wait until you release it.");
    if (await dialog(`Roll back to generation ${number}?`, warning, "Roll back")) await post(`${route}@${number}/rollback`).then(update);
  };
  const update = await live(signal, 3000, () => get(route), (/** @type {Api["ImageInfo"]} */ image) => {
    const actions = me.admin && [result, image.held && button("Release", () => post(`${route}/release`).then(update)), rebuild];
    fill(top, heading(image.name, [stateOf(image), " ", image.source], actions), image.last?.error && h("pre", { class: "card problem" }, image.last.error));
    const rows = image.generations.toReversed().map(({ generation, created, commit, incremental, added_bytes, build_ms }) => [
      [generation, " ", generation === image.generation && badge("Current", "good")],
      h("code", {}, commit.slice(0, 8)),
      ago(created),
      `${duration(build_ms)}, ${incremental ? "incremental" : "clean"}`,
      bytes(added_bytes),
      h(
        "div",
        { class: "actions" },
        button("Log", () => ((logged = `@${generation}`), updateLog())),
        me.admin && generation !== image.generation && button("Roll back", () => rollBack(generation)),
      ),
    ]);
    fill(generations, table(["Generation", "Commit", "Built", "Took", "Added", ""], rows));
  });
  fill(main, top, generations, h("section", {}, title, log));
  /** @type {() => Promise<[string, Api["BuildLog"]]>} */
  const loadLog = async () => [logged, await get(`${route}${logged}/logs`).catch((error) => ({ log: error.message }))];
  const updateLog = await live(signal, 1000, loadLog, ([which, text]) => {
    fill(title, which ? `Log of generation ${which.slice(1)}` : "Log of the latest build");
    following(log, () => fill(log, text.log.slice(-200_000)));
  });
}
