/** The Markdown that models write: code, lists, headings, emphasis and links. HTML and images stay text. */

import { h, outward } from "./dom.js";

// Each part is bounded, so that no text takes quadratic time.
const INLINE = /(`[^`\n]{1,500}`|\*\*[^*\n]{1,500}\*\*|\[[^[\]\n]{1,200}\]\(https?:\/\/[^\s()]{1,1000}\))/;
const MARKER = /^ {0,8}(?:[-*]|(\d{1,6})\.) /;

/** @param {string} text @returns {Child[]} */
function inline(text) {
  return text.split(INLINE).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return h("code", {}, part.slice(1, -1));
    if (part.startsWith("*")) return h("strong", {}, inline(part.slice(2, -2)));
    const [label = "", url = ""] = part.slice(1, -1).split("](");
    return outward(url, label, { title: url });
  });
}

/** @param {string} text @returns {HTMLElement[]} */
export function markdown(text) {
  /** @type {HTMLElement[]} */
  const blocks = [];
  /** @type {HTMLElement | undefined} */
  let open;
  /** @param {"pre" | "p" | "ul" | "ol" | "h3"} tag @param {Attributes} attributes */
  const within = (tag, attributes = {}) => {
    if (open?.localName !== tag) blocks.push((open = h(tag, attributes)));
    return open;
  };
  for (const line of text.split(/\r?\n/)) {
    const [isCode, marker] = [open?.localName === "pre", MARKER.exec(line)];
    if (line.trimStart().startsWith("```")) open = isCode ? undefined : within("pre");
    else if (isCode || line.startsWith("|")) within(isCode ? "pre" : "p", { class: isCode ? "" : "table" }).append(`${line}\n`);
    else if (!line.trim()) open = undefined;
    else if (marker) within(marker[1] ? "ol" : "ul", { start: marker[1] }).append(h("li", {}, inline(line.slice(marker[0].length))));
    else if (/^#{1,6} /.test(line)) within("h3").append(h("div", {}, inline(line.replace(/^#+ /, ""))));
    else within("p").append(h("span", {}, inline(line), "\n"));
  }
  return blocks;
}
