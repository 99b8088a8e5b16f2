/**
 * xterm.js under a content policy that allows no inline style.
 *
 * It writes three `<style>` elements, and a `style` attribute for each 24-bit colour. The policy refuses both, and allows
 * the same rules through the CSS object model, which only a script can reach. So they are sent that way. They are made
 * of our options and of numbers, never of a guest's text.
 */

import type { Terminal } from "@xterm/xterm";

// xterm.js makes its cells with the global `document`, so there is no narrower place for this.
HTMLSpanElement.prototype.setAttribute = function (name: string, value: string): void {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

/** Opens `terminal` in `parent`, which is when it makes its `<style>` elements. */
export function openWithStyleSheets(terminal: Terminal, parent: HTMLElement): void {
  const create = document.createElement.bind(document);
  const createElement = (tag: string): HTMLElement =>
    tag === "style" ? styleStandIn(create("template")) : create(tag);
  Object.assign(document, { createElement });
  try {
    terminal.open(parent);
  } finally {
    Reflect.deleteProperty(document, "createElement");
  }
}

/** Makes `element` do what xterm.js wants of a `<style>`: take rules as its text, and withdraw them when it is removed. */
function styleStandIn(element: HTMLElement): HTMLElement {
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  const remove = (): void => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((each) => each !== sheet);
  };
  return Object.defineProperties(element, {
    textContent: { set: (rules: string) => sheet.replaceSync(rules) },
    remove: { value: remove },
  });
}
