// The history and the audit log, newest first.

import { byId, h, patch } from "./dom.js";
import { empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Snapshot } from "./api.js" */
/** @import { Child } from "./dom.js" */

/**
 * @template {{at: string}} T
 * @param {string} name @param {T[]} entries @param {string[]} heads @param {(entry: T) => Child[]} cells @param {Child} ifEmpty
 */
function draw(name, entries, heads, cells, ifEmpty) {
  const [shown, more] = paged(name, entries.toReversed(), 25);
  const rows = shown.map((entry) => [h("time", { datetime: entry.at }, words.moment(Date.parse(entry.at))), ...cells(entry)]);
  patch(byId(`${name}-list`), rows.length ? h("div.card", {}, table(`The ${name} log`, ["When", ...heads], rows), more) : ifEmpty);
}

/** @param {Snapshot} snapshot */
export function drawLogs({ history, audit }) {
  draw("history", history, ["Hook", "Scope", "Change", "Then active", "By"],
    (entry) => [
      entry.hook, words.scope(entry.scope), h(entry.change === "withdrawn" ? "span.bad" : "span", {}, words.change(entry)),
      words.version(entry.active), entry.by ?? "–",
    ],
    empty("No changes yet", "To try a policy without risk, upload it as a shadow."));
  draw("audit", audit, ["Token", "Call", "Status", "Outcome"],
    ({ token, call, status, outcome }) => [
      token, h("code", {}, call), h(status && status < 400 ? "span" : "span.bad", {}, String(status ?? "–")),
      outcome.replace(/(sha256:[0-9a-f]{12})[0-9a-f]{52}/g, "$1"),
    ],
    empty("Nothing to audit yet", "Every call that is not a read will be here, with the name of its token."));
}
