/** The box in which a prompt is written. */

import { button, h } from "./dom.js";

/** A draft outlives the page, and is kept until the daemon has taken it. Sending it again after a failure adds it once.
 * @param {{draft: string, label: string, verb: string, extras?: Child, typed?: () => void,
 *   send: (text: string, key: string) => Promise<unknown>}} options
 * @returns {HTMLElement} */
export function composer({ draft, label, verb, extras, typed, send }) {
  const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  let key = newKey();
  const submit = button(
    verb,
    async () => {
      const text = box.value;
      if (!text.trim()) return box.focus();
      await send(text, key);
      key = newKey();
      box.value = sessionStorage[draft] = box.value.replace(text, "");
    },
    { class: "primary" },
  );
  const input = () => {
    sessionStorage[draft] = box.value;
    key = newKey();
    typed?.();
  };
  const keydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Escape") box.blur();
    // A phone's keyboard has no Shift+Enter.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    submit.click();
  };
  const box = h("textarea", { placeholder: label, "aria-label": label, rows: 2, input, keydown }, sessionStorage[draft]);
  return h("div", { class: "card composer" }, box, h("div", { class: "actions" }, extras, submit));
}
