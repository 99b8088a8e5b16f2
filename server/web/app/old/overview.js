/** The host's figures, as charts. */

import { get, live } from "./api.js";
import { fill, h, heading } from "./dom.js";
import { bytes, counted, duration, share } from "./format.js";

/** @param {string} title @param {string} figure @param {string} remark @param {Child} chart @returns {HTMLElement} */
function card(title, figure, remark, chart) {
  return h("section", { class: "card padded" }, h("h2", {}, title), h("div", { class: "figure" }, figure), h("p", { class: "muted" }, remark), chart);
}

/** Columns, each with a `part` that stands out.
 * @param {{label: string, value: number, part?: number}[]} values @param {(top: number) => string} scale @param {string[]} ends
 * @returns {HTMLElement} */
function columns(values, scale, ends) {
  const top = Math.max(...values.map(({ value }) => value), 0);
  const marks = values.map(({ label, value, part = value }) =>
    h("div", { title: label, style: `height: ${top && (100 * value) / top}%` }, h("div", { style: `height: ${value && (100 * part) / value}%` })),
  );
  const summary = values.filter(({ value }) => value).slice(-14).map(({ label }) => label).join("; ") || "Nothing yet";
  return h("div", { class: "chart" }, h("small", {}, top ? scale(top) : "Nothing yet"), h("div", { class: "columns", role: "img", "aria-label": summary }, marks), h("footer", {}, ends.map((end) => h("small", {}, end))));
}

/** @param {[string, number][]} values @param {(value: number) => string} format @returns {HTMLElement} */
function bars(values, format) {
  const top = Math.max(...values.map(([, value]) => value), 1);
  const bar = (/** @type {[string, number]} */ [label, value]) => [h("footer", {}, h("small", {}, label), h("small", {}, format(value))), h("div", { class: "track" }, h("div", { style: `width: ${(100 * value) / top}%` }))];
  return h("div", { class: "chart" }, values.map(bar));
}

/** @param {Api["Overview"]} overview @returns {HTMLElement[]} */
function cards({ restores_ms, pool_hits, pool_misses, unshared_bytes, unique_bytes, stored_bytes, days }) {
  const sorted = restores_ms.toSorted((left, right) => left - right);
  const percentile = (/** @type {number} */ rank) => (sorted.length ? duration(sorted[Math.ceil(rank * sorted.length) - 1] ?? 0) : "–");
  const total = (/** @type {"cost" | "sessions" | "merged"} */ field) => days.reduce((sum, day) => sum + day[field], 0);
  const ends = [days[0]?.date ?? "", "today"];
  return [
    card("Restore latency", percentile(0.5), `Median of the last ${counted(sorted.length, "restore")}; p90 ${percentile(0.9)}`, columns(restores_ms.map((value) => ({ label: duration(value), value })), duration, ["older", "latest"])),
    card("Merged", share(total("merged"), total("sessions")), `${total("merged")} of ${counted(total("sessions"), "session")} ended in a merged pull request`, columns(days.map(({ date, sessions, merged }) => ({ label: `${date}: ${merged} of ${sessions}`, value: sessions, part: merged })), (top) => counted(top, "session"), ends)),
    card("Model cost", total("cost").toFixed(2), `Over ${days.length} days, for models that have prices`, columns(days.map(({ date, cost }) => ({ label: `${date}: ${cost.toFixed(2)}`, value: cost })), (top) => top.toFixed(2), ends)),
    card("Pool hits", share(pool_hits, pool_hits + pool_misses), "Leases that found a warm VM, since the daemon started", bars([["Warm", pool_hits], ["Restored", pool_misses]], String)),
    card("Deduplication", stored_bytes ? `${(unshared_bytes / stored_bytes).toFixed(1)}×` : "–", "What sharing blocks and compressing them save, without counting zeros", bars([["Each image, snapshot and VM by itself", unshared_bytes], ["Distinct blocks", unique_bytes], ["Stored, compressed", stored_bytes]], bytes)),
  ];
}

/** @param {HTMLElement} main @param {Visit} visit @returns {Promise<void>} */
export async function overviewPage(main, { signal }) {
  const grid = h("div", { class: "grid" });
  fill(main, heading("Overview", "How fast this host is, and what its sessions come to."), grid);
  await live(signal, 10_000, () => get("/v1/overview"), (/** @type {Api["Overview"]} */ overview) => fill(grid, cards(overview)));
}
