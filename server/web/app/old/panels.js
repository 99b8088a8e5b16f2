/** The tabs beside a conversation. On a narrow screen, the conversation is one of them. */

import { post, request } from "./api.js";
import { diff } from "./diff.js";
import { button, empty, fill, h, outward } from "./dom.js";
import { artifact } from "./entries.js";
import { terminal } from "./terminal.js";

const NAMES = ["Conversation", "Changes", "Media", "Terminal", "Preview", "VS Code"];
const NARROW = matchMedia("(max-width: 1000px)");

export class Panels {
  /** Each keeps its content while another is shown. @type {Map<string, {element: HTMLElement, shows: string}>} */
  #opened = new Map();
  #chosen = NARROW.matches ? "Conversation" : "Changes";
  /** @type {Api["SessionInfo"] | undefined} */
  #info;

  /** @param {string} route @param {AbortSignal} signal @param {HTMLElement} conversation */
  constructor(route, signal, conversation) {
    this.route = route;
    this.signal = signal;
    this.tabs = NAMES.map((name) => h("button", { role: "tab", click: () => this.#choose(name) }, name));
    const keydown = (/** @type {KeyboardEvent} */ { key }) => {
      const tab = this.tabs[NAMES.indexOf(this.#chosen) + ({ ArrowRight: 1, ArrowLeft: -1 }[key] ?? NaN)];
      if (!tab?.checkVisibility()) return;
      tab.focus();
      tab.click();
    };
    this.element = h("div", { class: "workspace" }, conversation, h("div", { role: "tablist", keydown }, this.tabs));
    NARROW.addEventListener("change", () => this.#choose(NARROW.matches ? "Conversation" : "Changes"), { signal });
  }

  /** @param {Api["SessionInfo"]} info */
  update(info) {
    this.#info = info;
    this.#choose(this.#chosen);
  }

  /** @param {string} name */
  #choose(name) {
    this.#chosen = this.element.dataset.chosen = name;
    this.tabs.forEach((tab) => Object.assign(tab, { ariaSelected: String(tab.textContent === name), tabIndex: tab.textContent === name ? 0 : -1 }));
    this.#opened.forEach(({ element }, each) => (element.hidden = each !== name));
    if (name === "Conversation" || !this.#info) return;
    const { vm, artifacts, snapshots, image } = this.#info;
    const shows = JSON.stringify({ Changes: [snapshots, vm, image], Media: artifacts }[name] ?? [vm]);
    const panel = this.#opened.get(name) ?? { element: this.element.appendChild(h("div", { class: "panel", role: "tabpanel", "aria-label": name })), shows: "" };
    if (panel.shows !== shows) fill(panel.element, this.#content(name, this.#info));
    this.#opened.set(name, { ...panel, shows });
  }

  /** @param {string} name @param {Api["SessionInfo"]} info @returns {Child} */
  #content(name, { vm, state, artifacts }) {
    if (name === "Changes") return this.#changes(state !== "closed");
    if (name === "Media") {
      const figures = artifacts.map((each) => h("figure", {}, artifact(this.route, each), h("figcaption", {}, each)));
      return figures.length ? h("div", { class: "scrolls" }, figures) : empty("No screenshots yet", "When the agent tries the app in its browser, its screenshots and a video appear here.");
    }
    if (!vm) return empty("This session has no VM", state === "closed" ? "A prompt reopens one that was only idle. Otherwise, fork it to go on." : "It gets one when its turn starts.");
    return name === "Terminal" ? terminal(this.route, this.signal) : name === "Preview" ? this.#preview() : this.#editor();
  }

  /** A closed session's changes take a VM to read, so they wait to be asked for. @param {boolean} isAtOnce @returns {Child} */
  #changes(isAtOnce) {
    const [summary, files] = [h("span", { class: "grows" }), h("div", { class: "scrolls" })];
    const load = async () => {
      fill(summary, "Reading the changes…");
      const shown = diff(await (await request("POST", `${this.route}/diff`, {})).text());
      fill(summary, shown.summary);
      fill(files, shown.files.length ? shown.files : empty("Nothing has changed yet", "All that the session edits shows here, committed or not."));
    };
    const tell = () => load().catch((error) => fill(summary, error.message));
    if (isAtOnce) void tell();
    return [h("div", { class: "bar" }, summary, button(isAtOnce ? "Refresh" : "Show the changes", tell)), files];
  }

  /** @returns {Child} */
  #preview() {
    const port = h("input", { type: "number", min: 1, max: 65535, "aria-label": "Port", value: localStorage.port ?? 3000, keydown: (/** @type {KeyboardEvent} */ { key }) => key === "Enter" && show.click() });
    const [link, view] = [h("span", { class: "grows" }), h("div", { class: "view" }, empty("See the app as it runs", "Give the port that it listens on in the VM."))];
    const show = button("Open", async () => {
      /** @type {Api["Preview"]} */
      const { url } = await post(`${this.route}/previews`, { port: port.valueAsNumber });
      fill(link, outward(url, "Open in a new tab"));
      // The guest's page has an origin of its own, and may not navigate ours.
      fill(view, h("iframe", { sandbox: "allow-scripts allow-same-origin allow-forms allow-modals allow-popups", src: url, title: "The app" }));
      localStorage.port = port.value;
    });
    return [h("div", { class: "bar" }, "Port", port, show, link), view];
  }

  /** It gets a tab of its own: a browser may deny a frame the storage that it needs. @returns {Child} */
  #editor() {
    const view = h("div", { class: "view" }, empty("Starting VS Code…"));
    post(`${this.route}/editor`).then(
      (/** @type {Api["Preview"]} */ { url }) => fill(view, empty("VS Code is running in the VM", outward(url, "Open VS Code", { class: "button primary" }))),
      (error) => fill(view, empty("VS Code is not available", error.message)),
    );
    return view;
  }
}
