/** A shell in the session's VM. The daemon interprets its output, and sends rows of styled text. */

import { stream } from "./api.js";
import { button, fill, h } from "./dom.js";

const MAX_SCROLLED_ROWS = 2000;
const MAX_INPUT_BYTES = 256 * 1024;
/** @type {Record<string, string>} */
const KEYS = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", Insert: "\x1b[2~", Delete: "\x1b[3~", PageUp: "\x1b[5~", PageDown: "\x1b[6~" };
/** @type {Record<string, string>} */
const CURSOR_KEYS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", End: "F", Home: "H" };

/** @param {Api["StyledText"][]} runs @returns {HTMLElement} */
function row(runs) {
  const span = (/** @type {Api["StyledText"]} */ { text, color, background, bold, italic, underline, inverse, cursor }) => {
    const [front, back] = inverse === cursor ? [color, background] : [background ?? "var(--paper)", color ?? "var(--ink)"];
    const element = h("span", {}, text);
    const font = { fontWeight: bold ? "bold" : "", fontStyle: italic ? "italic" : "", textDecoration: underline ? "underline" : "" };
    Object.assign(element.style, { color: front ?? "", background: back ?? "", ...font });
    return element;
  };
  return h("div", {}, runs.map(span));
}

/** What a key sends, unless it is plain text or the browser's. @param {KeyboardEvent} event @param {boolean} isApplication @returns {string | undefined} */
function sequence({ key, ctrlKey, altKey, shiftKey, metaKey }, isApplication) {
  if (metaKey || (ctrlKey && (shiftKey || altKey))) return undefined;
  if (key in CURSOR_KEYS) return `\x1b${ctrlKey ? "[1;5" : isApplication ? "O" : "["}${CURSOR_KEYS[key]}`;
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  if (ctrlKey && /^[a-z[\\\] ]$/.test(key)) return String.fromCharCode(key.charCodeAt(0) & 0x1f);
  return altKey && /^[a-z.]$/.test(key) ? `\x1b${key}` : KEYS[key];
}

/** @param {string} route @param {AbortSignal} signal @returns {HTMLElement} */
export function terminal(route, signal) {
  const [scrolled, screen, ruler] = [h("div"), h("div"), h("span", { class: "ruler", "aria-hidden": "true" }, "0".repeat(10))];
  const keys = h("textarea", { "aria-label": "Terminal; Shift+Escape leaves it", autocapitalize: "off", autocomplete: "off", spellcheck: "false" });
  const element = h("div", { class: "terminal", click: () => getSelection()?.isCollapsed && keys.focus() }, ruler, scrolled, screen, keys);
  const size = () => {
    const { width, height } = ruler.getBoundingClientRect();
    return { rows: Math.floor((element.clientHeight - 20) / height), columns: Math.floor(((element.clientWidth - 20) * 10) / width) };
  };
  /** @type {WebSocket | undefined} */
  let socket;
  let [unsent, isWanted, isApplication, isBracketed] = [new Uint8Array(), false, false, false];
  const send = (text = "") => {
    unsent = Uint8Array.from([...unsent, ...new TextEncoder().encode(text)]);
    if (!isWanted || !unsent.length) return;
    socket?.send(unsent.slice(0, MAX_INPUT_BYTES));
    [unsent, isWanted] = [unsent.slice(MAX_INPUT_BYTES), false];
  };
  const take = (/** @type {Api["StreamEvent"]} */ event) => {
    if (event.type === "input_wanted") return (isWanted = true), send();
    if (event.type !== "screen") return;
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    ({ application_cursor: isApplication, bracketed_paste: isBracketed } = event.data);
    scrolled.append(...event.data.scrolled.map(row));
    while (scrolled.childElementCount > MAX_SCROLLED_ROWS) scrolled.firstChild?.remove();
    fill(screen, event.data.rows.map(row));
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  };
  const connect = () => {
    const opened = stream(`${route}/terminal`, size(), signal, take);
    [socket, unsent, isWanted] = [opened.socket, new Uint8Array(), false];
    const end = (/** @type {string} */ why) => screen.append(h("p", {}, why, " ", button("Open another", connect)));
    opened.ended.then(() => end("The shell has ended."), (error) => end(error.message));
    keys.focus();
  };
  new ResizeObserver(() => {
    if (!element.isConnected) socket?.close();
    else if (!element.clientWidth) return;
    else if (!socket) connect();
    else if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "resize", ...size() }));
  }).observe(element);

  keys.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.shiftKey) return keys.blur();
    const text = event.isComposing ? undefined : sequence(event, isApplication);
    if (!text) return;
    event.preventDefault();
    send(text);
  });
  const typed = () => (send(keys.value), (keys.value = ""));
  keys.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || typed());
  keys.addEventListener("compositionend", typed);
  keys.addEventListener("paste", (event) => {
    event.preventDefault();
    // An escape in the text could end the brackets early, and run the rest.
    const text = (event.clipboardData?.getData("text") ?? "").replaceAll("\x1b", "").replace(/\r?\n/g, "\r");
    send(isBracketed ? `\x1b[200~${text}\x1b[201~` : text);
  });
  return element;
}
