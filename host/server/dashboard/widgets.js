// The pieces that the sections share.

import { byId, h, patch } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "muted"} Tone */

/** This event is fired at the window when the operator changes what is shown. */
export const REDRAW = "evenkeel-redraw";

/** A table with more rows than this may scroll. */
const MAX_ROWS_IN_VIEW = 8;
/** A table with more columns than this does not fit a phone. */
const MAX_NARROW_COLUMNS = 3;
/** A cell of plain text this short, such as a figure, stays on one line. */
const MAX_UNBROKEN_LENGTH = 14;

/**
 * How many items each list shows, if the operator has asked for more than a page.
 * @type {Map<string, number>}
 */
const limits = new Map();
/** @type {Set<string>} */
const openDisclosures = new Set();

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/**
 * Builds what a section shows when it has nothing to list.
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => h("p.empty.wide", {}, h("strong", {}, title), ...advice);

/**
 * Fills one of the page's notices. An empty text hides it.
 * @param {string} id
 * @param {Tone} tone
 * @param {string} text
 */
export function showNotice(id, tone, text) {
  byId(id).className = `notice ${tone}`;
  patch(byId(id), text);
}

/**
 * @param {string} label
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(label, headings, rows) {
  const head = h("thead", {}, h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text))));
  const body = h("tbody", {}, ...rows.map((row) =>
    h("tr", {}, ...row.map((cell, column) => tableCell(headings[column], cell)))));
  // The keyboard must be able to reach a table that scrolls.
  const tabindex = rows.length > MAX_ROWS_IN_VIEW ? 0 : false;
  const frame = { "data-key": label, role: "group", "aria-label": label, tabindex };
  const tag = headings.length > MAX_NARROW_COLUMNS ? "table.many-columns" : "table";
  return h("div.table", frame, h(tag, {}, head, body));
}

/**
 * @param {string} heading A phone shows this beside the content.
 * @param {Child} content
 */
function tableCell(heading, content) {
  const isShort = typeof content === "string" && content.length <= MAX_UNBROKEN_LENGTH;
  return h(isShort ? "td.unbroken" : "td", { "data-heading": heading }, content);
}

/**
 * Returns the items to show, and the controls that show more or fewer.
 * @template T
 * @param {string} key
 * @param {T[]} items
 * @param {number} pageSize
 * @returns {{items: T[], controls: Child}}
 */
export function paged(key, items, pageSize) {
  if (items.length <= pageSize) return { items, controls: null };

  const limit = limits.get(key) ?? pageSize;
  const hasMore = items.length > limit;
  function onclick() {
    if (hasMore) limits.set(key, limit + pageSize);
    else limits.delete(key);
    dispatchEvent(new Event(REDRAW));
  }

  const shown = items.slice(0, limit);
  const controls = h("div.row.wide", { "data-key": "more" },
    h("button", { onclick }, hasMore ? "Show more" : "Show fewer"),
    h("span.muted", {}, `${shown.length} of ${items.length}`));
  return { items: shown, controls };
}

/**
 * Returns a button that opens and closes some content, and that content, which is built only while it is open.
 * @param {string} key
 * @param {string} label
 * @param {() => Child[]} buildContent
 */
export function disclosure(key, label, buildContent) {
  const isOpen = openDisclosures.has(key);
  function onclick() {
    if (isOpen) openDisclosures.delete(key);
    else openDisclosures.add(key);
    dispatchEvent(new Event(REDRAW));
  }

  const button = h("button", { "aria-expanded": String(isOpen), onclick }, label);
  return { button, content: isOpen ? buildContent() : [] };
}
