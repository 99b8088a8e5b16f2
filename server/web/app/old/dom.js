/** Building pages. Text only ever becomes text nodes, and the page's policy forbids parsing any as HTML. */

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    return child === false || child === null || child === undefined ? [] : [child instanceof Node ? child : String(child)];
  });
}

/**
 * A function among the attributes listens to the event of its name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, /** @type {EventListener} */ (value));
    else if (name === "style") element.style.cssText = String(value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** Replaces an element's content. The focus stays on the link or button that it was on.
 * @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...nodes(children));
  const controls = focused ? [...element.querySelectorAll("a, button, summary")] : [];
  const again = controls.find((each) => each.isEqualNode(focused)) ?? controls.find((each) => each.textContent === focused?.textContent);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @param {unknown} error */
export function toast(error) {
  const note = h("div", { class: "toast", role: "alert" }, error instanceof Error ? error.message : String(error));
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  setTimeout(() => note.remove(), 8000);
}

/** It ignores clicks while `act` runs, and shows a failure.
 * @param {string} label @param {() => unknown} act @param {Attributes} attributes @returns {HTMLButtonElement} */
export function button(label, act, attributes = {}) {
  const click = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await (async () => act())().catch(toast);
    element.ariaBusy = null;
  };
  const element = h("button", { type: "button", click, ...attributes }, label);
  return element;
}

/** A link to elsewhere, or only its text if the address is not of the web.
 * @param {string} url @param {Child} label @param {Attributes} attributes @returns {HTMLElement} */
export function outward(url, label, attributes = {}) {
  if (!/^https?:\/\//i.test(url)) return h("span", {}, label);
  return h("a", { href: url, target: "_blank", rel: "noopener noreferrer", ...attributes }, label);
}

/** @param {string} label @param {"good" | "bad" | "busy" | "merged" | "plain"} tone @returns {HTMLElement} */
export function badge(label, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, label);
}

/** @param {string} title @param {Child[]} advice @returns {HTMLElement} */
export function empty(title, ...advice) {
  return h("div", { class: "empty" }, h("h3", {}, title), h("p", {}, advice));
}

/** @param {string} title @param {Child} subtitle @param {Child[]} actions @returns {HTMLElement} */
export function heading(title, subtitle, ...actions) {
  document.title = `${title} · rewarm`;
  return h("header", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, subtitle)), h("div", { class: "actions" }, actions));
}

/** @param {string[]} columns @param {Child[][]} rows @returns {HTMLElement} */
export function table(columns, rows) {
  const head = h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name))));
  const body = h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))));
  return h("div", { class: "card scrolls" }, h("table", {}, head, body));
}

/** @param {string} title @param {Child} content @param {string} [verb] @returns {Promise<boolean>} whether it was chosen */
export function dialog(title, content, verb) {
  const buttons = [h("button", {}, verb ? "Cancel" : "Close"), verb && h("button", { value: "yes", class: "primary" }, verb)];
  const form = h("form", { method: "dialog" }, h("h2", {}, title), content, h("div", { class: "actions" }, buttons));
  const element = h("dialog", { "aria-label": title }, form);
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.addEventListener("close", () => {
      element.remove();
      resolve(element.returnValue === "yes");
    });
  });
}
