/** Numbers and times, as people read them. */

import { h } from "./dom.js";

/** @param {number} count @returns {string} */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms @returns {string} */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

/** @param {number} part @param {number} whole @returns {string} */
export function share(part, whole) {
  return whole ? `${Math.round((100 * part) / whole)}%` : "–";
}

/** @param {number} count @param {string} noun @returns {string} */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

const RELATIVE = new Intl.RelativeTimeFormat("en");
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60]];

/** @param {string} time @returns {HTMLElement} */
export function ago(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  const text = unit && size ? RELATIVE.format(Math.trunc(seconds / size), unit) : seconds > 5 ? "in a moment" : "just now";
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

/** @param {string} source a repository's URL or path @returns {string} */
export function repositoryName(source) {
  return source.replace(/(\.git)?\/*$/, "").split(/[/:]/).slice(source.startsWith("/") ? -1 : -2).join("/");
}
