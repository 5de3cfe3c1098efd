// The pieces that the sections share.

import { byId, h, patch } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "muted"} Tone */

/** Fired at the window when the operator changes what is shown. */
export const REDRAW = "evenkeel-redraw";

/** @type {Map<string, number>} */
const limits = new Map();

/** @param {string} key @param {number} limit */
function setLimit(key, limit) {
  if (limit) limits.set(key, limit);
  else limits.delete(key);
  dispatchEvent(new Event(REDRAW));
}

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("p.empty.wide", {}, h("strong", {}, title), ...advice);

/** @param {string} id @param {Tone} tone @param {string} text */
export function say(id, tone, text) {
  byId(id).className = `notice ${tone}`;
  patch(byId(id), text);
}

/** @param {string} label @param {string[]} heads @param {Child[][]} rows */
export function table(label, heads, rows) {
  const head = h("thead", {}, h("tr", {}, ...heads.map((text) => h("th", { scope: "col" }, text))));
  const body = h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map((cell) => h("td", {}, cell)))));
  // It may scroll, and so the keyboard must reach it.
  const frame = { "data-key": label, role: "group", "aria-label": label, tabindex: rows.length > 8 && 0 };
  return h("div.table", frame, h("table", {}, head, body));
}

/**
 * The first of `items`, and a button for the next.
 * @template T @param {string} key @param {T[]} items @param {number} step @returns {[T[], Child]}
 */
export function paged(key, items, step) {
  const limit = limits.get(key) ?? step;
  const hasMore = items.length > limit;
  const button = h("button", { onclick: () => setLimit(key, hasMore ? limit + step : 0) }, hasMore ? "Show more" : "Show fewer");
  const count = h("span.muted", {}, `${Math.min(limit, items.length)} of ${items.length}`);
  return [items.slice(0, limit), items.length > step && h("div.row.wide", { "data-key": "more" }, button, count)];
}

/** Content that is built only while it is open. @param {string} key @param {string} label @param {() => Child[]} content */
export function disclosure(key, label, content) {
  const isOpen = limits.has(key);
  const toggle = { "aria-expanded": String(isOpen), onclick: () => setLimit(key, isOpen ? 0 : 1) };
  return { button: h("button", toggle, label), content: isOpen ? content() : [] };
}
