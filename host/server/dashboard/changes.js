// How a change is confirmed, sent and reported. Each sends the revision that was on the page when its dialog opened.

import { post } from "./api.js";
import { byId, dialogById, h, patch } from "./dom.js";
import { wordingOf } from "./hooks.js";
import { showNotice } from "./widgets.js";
import * as words from "./words.js";

/** @import { Change } from "./api.js" */

/**
 * @typedef {object} ChangeRequest
 * @property {string} verb The label of the button that confirms the change.
 * @property {string} question
 * @property {string} path The route, after `/v1/`.
 * @property {object} body
 */

/** This event is fired at the window after an attempt at a change. */
export const CHANGED = "evenkeel-changed";

/**
 * Asks the operator, and sends the change if they agree.
 * @param {ChangeRequest} request
 */
export function confirmChange({ verb, question, path, body }) {
  const dialog = dialogById("confirm");

  async function send() {
    dialog.close();
    // The button that opened the dialog may not outlast the change.
    byId("policies-title").focus();
    try {
      showOutcome(await post(path, body));
    } catch (error) {
      showNotice("outcome", "bad", `${verb} failed: ${words.failure(error)}`);
    }
    dispatchEvent(new Event(CHANGED));
  }

  patch(byId("confirm-text"), question);
  patch(byId("confirm-buttons"),
    h("button", { onclick: () => dialog.close() }, "Cancel"),
    h("button.primary", { onclick: send }, verb));
  dialog.showModal();
}

/** @param {Change[]} entries What the host says that it has changed. */
export function showOutcome(entries) {
  const sentences = entries.map((entry) => `${wordingOf(entry.hook).title}: ${words.change(entry)}.`);
  showNotice("outcome", "good", sentences.join(" ") || "Nothing changed.");
}
