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
 * @property {string} [outcome] What to report when it is done, for a change that is not in the policies' history.
 */

/** This event is fired at the window after an attempt at a change. */
export const CHANGED = "evenkeel-changed";

const dialog = dialogById("confirm");
const percentField = inputById("confirm-percent");

/**
 * Asks the operator, and sends the change if they agree.
 * @param {ChangeRequest} request
 */
export function confirmChange(request) {
  const { verb, question, body, percent } = request;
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
    send(asksForShare ? { ...request, body: { ...body, percent: percentField.valueAsNumber } } : request);
  };
  dialog.showModal();
}

/** @param {ChangeRequest} request */
async function send({ verb, path, body, outcome }) {
  clearOutcome();
  try {
    const changes = await whilePending(verb, post(path, body));
    if (outcome) showOutcome("good", outcome);
    else showChanges(changes);
  } catch (error) {
    if (error instanceof NotSaved) showOutcome("warn", error.message);
    else showOutcome("bad", `${verb} failed: ${words.failure(error)}`);
  }
  dispatchEvent(new Event(CHANGED));
}

byId("confirm-cancel").addEventListener("click", () => dialog.close());
