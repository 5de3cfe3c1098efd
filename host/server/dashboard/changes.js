// How a change is confirmed, sent and reported. Each sends the revision that was on the page when its dialog opened.

import { NotSaved, post } from "./api.js";
import { byId, dialogById, inputById, patch } from "./dom.js";
import { clearOutcome, showChanges, showOutcome, whilePending } from "./outcome.js";
import * as words from "./words.js";

/**
 * @typedef {object} ChangeRequest
 * @property {string} verb The label of the button that confirms the change.
 * @property {string} question
 * @property {string} path The route, after `/v1/`.
 * @property {object} body
 * @property {number} [percent] With this, the dialog asks for a share and starts at this one. It is added to the body.
 */

/** This event is fired at the window after an attempt at a change. */
export const CHANGED = "evenkeel-changed";

const dialog = dialogById("confirm");
const percentField = inputById("confirm-percent");

/**
 * Asks the operator, and sends the change if they agree.
 * @param {ChangeRequest} request
 */
export function confirmChange({ verb, question, path, body, percent }) {
  const asksForShare = percent !== undefined;
  byId("confirm-share").hidden = !asksForShare;
  percentField.disabled = !asksForShare;
  percentField.value = String(percent ?? "");
  patch(byId("confirm-text"), question);
  patch(byId("confirm-send"), verb);

  byId("confirm-form").onsubmit = (event) => {
    event.preventDefault();
    dialog.close();
    // The button that opened the dialog may not outlast the change.
    byId("policies-title").focus();
    send(verb, path, asksForShare ? { ...body, percent: percentField.valueAsNumber } : body);
  };
  dialog.showModal();
}

/**
 * @param {string} verb
 * @param {string} path
 * @param {object} body
 */
async function send(verb, path, body) {
  clearOutcome();
  try {
    showChanges(await whilePending(verb, post(path, body)));
  } catch (error) {
    if (error instanceof NotSaved) showOutcome("warn", error.message);
    else showOutcome("bad", `${verb} failed: ${words.failure(error)}`);
  }
  dispatchEvent(new Event(CHANGED));
}

byId("confirm-cancel").addEventListener("click", () => dialog.close());
