/** The frame around every page, and which page an address shows. */

import { get, post, Refusal } from "./api.js";
import { automationsPage } from "./automations.js";
import { button, dialog, empty, fill, h } from "./dom.js";
import { imagePage, imagesPage } from "./images.js";
import { memoriesPage } from "./memories.js";
import { overviewPage } from "./overview.js";
import { sessionPage } from "./session.js";
import { sessionsPage } from "./sessions.js";
import { signInLink, signInPage } from "./sign-in.js";

/** @typedef {(main: HTMLElement, visit: Visit) => Promise<unknown>} Page */
/** @type {{name: string, key: string, list: Page, one?: Page, isForAdmins?: boolean}[]} */
const SECTIONS = [
  { name: "Sessions", key: "s", list: sessionsPage, one: sessionPage },
  { name: "Images", key: "i", list: imagesPage, one: imagePage },
  { name: "Automations", key: "a", list: automationsPage, isForAdmins: true },
  { name: "Memories", key: "m", list: memoriesPage, isForAdmins: true },
  { name: "Overview", key: "o", list: overviewPage, isForAdmins: true },
];

/** @param {Api["Identity"]} me */
function start(me) {
  const sections = SECTIONS.filter((section) => me.admin || !section.isForAdmins);
  const links = sections.map(({ name }) => h("a", { href: `#/${name.toLowerCase()}` }, name));
  const shortcuts = [
    ["/", "Write a prompt"],
    ["Enter", "Send it; Shift+Enter makes a new line"],
    ["j, k", "Next and previous in a list"],
    ...sections.map(({ name, key }) => [`g ${key}`, name]),
    ["Shift+Esc", "Leave the terminal"],
  ];
  const help = () => dialog("Keyboard", h("dl", {}, shortcuts.map(([keys, does]) => [h("dt", {}, h("kbd", {}, keys)), h("dd", {}, does)])));
  const signOut = () => post("/auth/logout").then(() => location.reload());
  let main = h("main");
  fill(
    document.body,
    h("button", { class: "skip", click: () => main.focus() }, "Skip to the content"),
    h(
      "nav",
      { "aria-label": "Sections" },
      h("a", { class: "brand", href: "#/sessions" }, h("img", { src: "/app/icon.svg", alt: "" }), "rewarm"),
      h("div", { class: "sections" }, links),
      h("div", { class: "account" }, me.unconnected.map((name) => h("a", { href: signInLink(name) }, `Connect ${name}`)), h("span", {}, me.user ?? "admin"), button("Theme", switchTheme), button("Keys", help, { class: "wide" }), button("Sign out", signOut)),
    ),
    main,
  );

  let visit = new AbortController();
  const show = () => {
    const [, name = "sessions", id = ""] = location.hash.split("/");
    const section = sections.find((each) => each.name.toLowerCase() === name);
    links.forEach((link, index) => (link.ariaCurrent = sections[index] === section ? "page" : null));
    visit.abort();
    visit = new AbortController();
    const [next, page] = [h("main", { tabindex: -1 }), /^[\w.-]*$/.test(id) && (id ? section?.one : section?.list)];
    main.replaceWith(next);
    main = next;
    const fail = (/** @type {Error} */ error) => fill(next, empty("This page cannot be shown", error.message, " ", h("a", { href: "#/sessions" }, "Go to the sessions")));
    if (page) page(next, { me, id, signal: visit.signal }).catch(fail);
    else fail(new Error("There is no such page."));
  };
  addEventListener("hashchange", show);
  addEventListener("signedout", () => location.reload());
  show();

  let previous = "";
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select, dialog *");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const section = previous === "g" && sections.find(({ key }) => key === event.key);
    previous = event.key;
    if (section) location.hash = `#/${section.name.toLowerCase()}`;
    else if (event.key === "?") void help();
    else if (event.key === "/") main.querySelector("textarea")?.focus();
    else if (event.key === "j" || event.key === "k") step(main, event.key === "j" ? 1 : -1);
    else return;
    event.preventDefault();
  });
}

/** @param {HTMLElement} main @param {number} by */
function step(main, by) {
  const rows = [...main.querySelectorAll("a")].filter((link) => link.matches(".row, td a"));
  rows[Math.max(0, rows.findIndex((row) => row === document.activeElement) + by)]?.focus();
}

function switchTheme() {
  const isDark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.style.colorScheme = localStorage.theme = isDark ? "light" : "dark";
}

document.documentElement.style.colorScheme = localStorage.theme ?? "";
try {
  start(await get("/v1/me"));
} catch (error) {
  if (error instanceof Refusal && error.code === "unauthorized") await signInPage();
  else fill(document.body, h("main", {}, empty("rewarm cannot start", String(error))));
}
