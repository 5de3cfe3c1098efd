// The dialogs through which every change goes. Each sends the revision that was on the page when it opened.

import { post } from "./api.js";
import { byId, dialogById, h, patch } from "./dom.js";
import { say } from "./widgets.js";
import * as words from "./words.js";

/** Fired at the window after an attempt at a change. */
export const CHANGED = "evenkeel-changed";
const MAX_COMPONENT_BYTES = 32 << 20;

const form = /** @type {HTMLFormElement} */ (byId("upload-form"));
const field = (/** @type {string} */ name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
let uploadRevision = 0;
let isUploading = false;

/** @param {string} verb @param {string} question @param {string} path @param {object} body */
export function confirmChange(verb, question, path, body) {
  const dialog = dialogById("confirm");
  async function send() {
    dialog.close();
    // The button that opened the dialog may not outlast the change.
    byId("policies-title").focus();
    try {
      say("outcome", "good", words.outcome(await post(path, body)));
    } catch (error) {
      say("outcome", "bad", `${verb} failed: ${words.failure(error)}`);
    }
    dispatchEvent(new Event(CHANGED));
  }
  patch(byId("confirm-text"), question);
  patch(byId("confirm-buttons"),
    h("button", { onclick: () => dialog.close() }, "Cancel"),
    h("button.primary", { onclick: send }, verb));
  dialog.showModal();
}

/** @param {number} revision */
export function openUpload(revision) {
  if (!isUploading) {
    uploadRevision = revision;
    say("upload-outcome", "muted", "");
  }
  enableFields();
  dialogById("upload").showModal();
}

function enableFields() {
  field("file").disabled = field("builtin").value !== "";
  field("percent").disabled = field("stage").value !== "canary";
}

/** @param {File} file @returns {Promise<string>} */
function base64(file) {
  if (file.size > MAX_COMPONENT_BYTES) throw new Error("the file is over the limit of 32 MiB; build it for release");
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("the file cannot be read; choose it again"));
    reader.readAsDataURL(file);
  });
}

function settings() {
  try {
    return JSON.parse(field("settings").value.trim() || "null");
  } catch (error) {
    throw new Error(`the settings are not JSON: ${words.failure(error)}`, { cause: error });
  }
}

async function uploadRequest() {
  const [builtin, file, stage] = [field("builtin").value, field("file").files?.[0], field("stage").value];
  return {
    revision: uploadRevision,
    hook: field("hook").value || null,
    settings: settings(),
    stage: stage === "canary" ? { canary: field("percent").valueAsNumber } : stage === "live" ? null : stage,
    ...(builtin || !file ? { builtin } : { component: await base64(file), source: file.name }),
  };
}

form.addEventListener("change", enableFields);
byId("upload-close").addEventListener("click", () => dialogById("upload").close());
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isUploading) return;
  isUploading = true;
  say("upload-outcome", "muted", "Uploading and compiling…");
  try {
    say("outcome", "good", words.outcome(await post("policies", await uploadRequest())));
    dialogById("upload").close();
    form.reset();
  } catch (error) {
    say(dialogById("upload").open ? "upload-outcome" : "outcome", "bad", `Upload failed: ${words.failure(error)}`);
  }
  isUploading = false;
  dispatchEvent(new Event(CHANGED));
});
