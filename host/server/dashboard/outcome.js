// What became of the operator's changes: those that the host has yet to answer, and the newest result.

import { hostTime } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { wordingOf } from "./hooks.js";
import { showNotice } from "./widgets.js";
import * as words from "./words.js";

/** @import { Change, Snapshot } from "./api.js" */
/** @import { Tone } from "./widgets.js" */

/**
 * @typedef {object} Outcome
 * @property {Change} [lastChange] The last of the changes that it reports.
 * @property {string} [state] The host's revision, and whether it was saved, at the first reading after it.
 */

/** @type {Set<{verb: string, at: number}>} */
const pending = new Set();
/** @type {Outcome | undefined} */
let shown;

/**
 * Shows a change as pending until the host answers.
 * @template T
 * @param {string} verb
 * @param {Promise<T>} answer
 */
export async function whilePending(verb, answer) {
  const change = { verb, at: hostTime() };
  pending.add(change);
  drawPending();
  try {
    return await answer;
  } finally {
    pending.delete(change);
    drawPending();
  }
}

function drawPending() {
  const notices = [...pending].map(({ verb, at }) =>
    h("p.notice.warn", {}, `${words.clock(at)} ${verb} is pending: the host has not answered yet.`));
  patch(byId("pending"), ...notices);
}

/** @param {Change[]} entries What the host says that it has changed. */
export function showChanges(entries) {
  const sentences = entries.map((entry) => `${wordingOf(entry.hook).title}: ${words.change(entry)}.`);
  showOutcome("good", sentences.join(" ") || "Nothing changed.");
  shown = { lastChange: entries.at(-1) };
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function showOutcome(tone, text) {
  showNotice("outcome", tone, `${words.clock(hostTime())} ${text}`);
  shown = {};
}

export function clearOutcome() {
  showNotice("outcome", "muted", "");
  shown = undefined;
}

/**
 * Takes the result away once the host has changed again, as it may no longer be true.
 * @param {Snapshot} snapshot A reading that began after the result came.
 */
export function clearOutdatedOutcome({ status, history }) {
  if (!shown) return;
  const state = JSON.stringify([status.revision, status.unsaved !== null]);
  shown.state ??= state;

  // Another change can come even before the first reading.
  const isOvertaken = shown.lastChange && JSON.stringify(shown.lastChange) !== JSON.stringify(history.at(-1));
  if (isOvertaken || shown.state !== state) clearOutcome();
}
