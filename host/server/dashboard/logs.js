// The history and the audit log, newest first.

import { byId, h, patch } from "./dom.js";
import { empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { AuditEntry, Change, Snapshot } from "./api.js" */
/** @import { Child } from "./dom.js" */

const ENTRIES_PER_PAGE = 25;

/** @param {Snapshot} snapshot */
export function drawLogs({ history, audit }) {
  drawLog({
    name: "history",
    entries: history,
    headings: ["Hook", "Scope", "Change", "Then active", "By"],
    cellsOf: historyCells,
    ifEmpty: empty("No changes yet", "To try a policy without risk, upload it as a shadow."),
  });
  drawLog({
    name: "audit",
    entries: audit,
    headings: ["Token", "Call", "Status", "Outcome"],
    cellsOf: auditCells,
    ifEmpty: empty("Nothing to audit yet", "Every call that is not a read will be here, with the name of its token."),
  });
}

/**
 * @template {{at: string}} T
 * @param {{name: string, entries: T[], headings: string[], cellsOf: (entry: T) => Child[], ifEmpty: Child}} log
 */
function drawLog({ name, entries, headings, cellsOf, ifEmpty }) {
  const list = byId(`${name}-list`);
  if (entries.length === 0) {
    patch(list, ifEmpty);
    return;
  }

  const page = paged(name, entries.toReversed(), ENTRIES_PER_PAGE);
  const rows = page.items.map((entry) => [
    h("time", { datetime: entry.at }, words.moment(Date.parse(entry.at))),
    ...cellsOf(entry),
  ]);
  patch(list, h("div.card", {}, table(`The ${name} log`, ["When", ...headings], rows), page.controls));
}

/** @param {Change} entry */
function historyCells(entry) {
  return [
    entry.hook,
    words.scope(entry.scope),
    h(entry.change === "withdrawn" ? "span.bad" : "span", {}, words.change(entry)),
    words.version(entry.active),
    entry.by ?? "–",
  ];
}

/** @param {AuditEntry} entry */
function auditCells({ token, call, status, outcome }) {
  const succeeded = status !== null && status < 400;
  const withShortDigests = outcome.replace(/(sha256:[0-9a-f]{12})[0-9a-f]{52}/g, "$1");
  return [token, h("code", {}, call), h(succeeded ? "span" : "span.bad", {}, String(status ?? "–")), withShortDigests];
}
