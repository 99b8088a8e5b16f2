/** A git patch, file by file. */

import { h } from "./dom.js";
import { counted } from "./format.js";

/** Past these, a file stays folded, and then is cut. */
const OPEN_LINES = 2000;
const MAX_LINES = 20_000;

/** @param {string[]} lines @returns {HTMLElement} */
function hunks(lines) {
  let number = 0;
  const rows = lines.slice(0, MAX_LINES).map((line) => {
    const kind = { "+": "added", "-": "removed", " ": "same" }[line.charAt(0)] ?? "hunk";
    if (line.startsWith("@@")) number = Number(/\+(\d+)/.exec(line)?.[1]);
    return h("div", { class: kind, "data-number": (kind === "added" || kind === "same") && number++ }, line);
  });
  return h("div", { class: "lines" }, rows, lines.length > MAX_LINES && h("div", { class: "hunk" }, "The rest is in `rewarm session diff`."));
}

/** @param {string} patch @returns {{summary: Child, files: HTMLElement[]}} */
export function diff(patch) {
  let [shown, added, removed] = [0, 0, 0];
  const counts = (/** @type {number} */ plus, /** @type {number} */ minus) => h("span", { class: "counts" }, h("ins", {}, `+${plus}`), " ", h("del", {}, `−${minus}`));
  const files = `\n${patch}`.split("\ndiff --git ").slice(1).map((text) => {
    const all = text.replace(/\n$/, "").split("\n");
    const start = all.findIndex((line) => line.startsWith("@@"));
    const lines = start < 0 ? [] : all.slice(start);
    const [plus = 0, minus = 0] = ["+", "-"].map((sign) => lines.filter((line) => line.startsWith(sign)).length);
    [shown, added, removed] = [shown + lines.length, added + plus, removed + minus];
    const name = all[0]?.split(/ "?b\//).pop()?.replace(/"$/, "");
    const toggle = () => file.childElementCount === 1 && file.append(lines.length ? hunks(lines) : h("p", { class: "note" }, "No lines of text changed."));
    const file = h("details", { class: "file", open: shown <= OPEN_LINES, toggle }, h("summary", {}, h("code", {}, name), counts(plus, minus)));
    return file;
  });
  return { summary: files.length > 0 && [counted(files.length, "file"), " ", counts(added, removed)], files };
}
