// The dialog that uploads a policy.

import { Conflict, post, readRevision } from "./api.js";
import { CHANGED } from "./changes.js";
import { byId, dialogById, h, patch } from "./dom.js";
import { wordingOf } from "./hooks.js";
import { showChanges, showOutcome, whilePending } from "./outcome.js";
import { showNotice } from "./widgets.js";
import * as words from "./words.js";

/** @import { Hook, Stage, Status } from "./api.js" */

const MAX_COMPONENT_BYTES = 32 << 20;
/** This built-in is for every hook. */
const PASS_THROUGH = "pass-through";

const dialog = dialogById("upload");
const form = /** @type {HTMLFormElement} */ (byId("upload-form"));
/** The revision that was on the page when the dialog opened, or the one after a conflict that the dialog reported. */
let revision = 0;
let isUploading = false;

/** @param {Status} status */
export function openUpload(status) {
  if (!isUploading) {
    revision = status.revision;
    showNotice("upload-outcome", "muted", "");
  }
  drawChoices([...status.hooks.keys()]);
  enableFields();
  dialog.showModal();
}

/** @param {Hook[]} hooks */
function drawChoices(hooks) {
  const builtins = [...hooks.flatMap((hook) => wordingOf(hook).builtins), PASS_THROUGH];
  setOptions("builtin",
    h("option", { value: "" }, "A file"),
    ...builtins.map((name) => h("option", { value: name }, `Built-in: ${name}`)));

  setOptions("hook",
    h("option", { value: "" }, "Every hook that it exports"),
    ...hooks.map((hook) => h("option", { value: hook }, wordingOf(hook).title)));

  const nouns = new Set(hooks.map((hook) => words.plural(wordingOf(hook).noun)));
  patch(byId("canary-nouns"), [...nouns].join(" or "));
}

/**
 * Replaces the options of a list, and keeps the choice. `patch` adds the last option first, which would select it.
 * @param {string} name
 * @param {Element[]} options
 */
function setOptions(name, ...options) {
  const select = field(name);
  const chosen = select.value;
  select.replaceChildren(...options);
  select.value = chosen;
}

function enableFields() {
  field("file").disabled = field("builtin").value !== "";
  field("percent").disabled = field("stage").value !== "canary";
}

/** @param {SubmitEvent} event */
async function submit(event) {
  event.preventDefault();
  if (isUploading) return;

  isUploading = true;
  showNotice("upload-outcome", "muted", "Uploading and compiling…");
  try {
    const request = await readForm();
    showChanges(await whilePending("Upload", post("policies", request)));
    dialog.close();
    form.reset();
  } catch (error) {
    // The message says what has changed, so a retry overwrites nothing that the operator has not seen.
    if (error instanceof Conflict) revision = await readRevision().catch(() => revision);

    const message = `Upload failed: ${words.failure(error)}`;
    if (dialog.open) showNotice("upload-outcome", "bad", message);
    else showOutcome("bad", message);
  }
  isUploading = false;
  dispatchEvent(new Event(CHANGED));
}

async function readForm() {
  const request = { revision, hook: field("hook").value || null, settings: readSettings(), stage: readStage() };
  const builtin = field("builtin").value;
  const file = field("file").files?.[0];
  if (builtin || !file) return { ...request, builtin };
  return { ...request, component: await readAsBase64(file), source: file.name };
}

function readSettings() {
  const text = field("settings").value.trim();
  if (text === "") return null;
  if (!text.startsWith("{")) throw new Error('the settings must be a JSON object, as in {"key": "value"}');
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`the settings are not JSON: ${words.failure(error)}`, { cause: error });
  }
}

/** @returns {Stage | null} A version that goes live at once has no stage. */
function readStage() {
  switch (field("stage").value) {
    case "canary":
      return { canary: field("percent").valueAsNumber };
    case "live":
      return null;
    default:
      return "shadow";
  }
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function readAsBase64(file) {
  if (file.size > MAX_COMPONENT_BYTES) throw new Error("the file is over the limit of 32 MiB; build it for release");
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("the file cannot be read; choose it again"));
    reader.readAsDataURL(file);
  });
}

/** @param {string} name */
function field(name) {
  return /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
}

form.addEventListener("change", enableFields);
form.addEventListener("submit", submit);
byId("upload-close").addEventListener("click", () => dialog.close());
