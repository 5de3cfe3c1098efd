// Each hook's versions, and the buttons that change them.

import { canWrite } from "./api.js";
import { confirmChange } from "./changes.js";
import { canaryComparison, refusalComparison, shadowComparison } from "./comparison.js";
import { byId, h, patch } from "./dom.js";
import { wordingOf } from "./hooks.js";
import { openUpload } from "./upload.js";
import { badge } from "./widgets.js";
import * as words from "./words.js";

/** @import { Binding, Candidate, Hook, HookStatus, Host, Scope, Snapshot, Version } from "./api.js" */
/** @import { ChangeRequest } from "./changes.js" */

/**
 * @typedef {object} Card What the parts of one hook's card share.
 * @property {Hook} hook
 * @property {HookStatus} hookStatus
 * @property {Host} host
 * @property {number} revision
 */

const FIRST_CANARY_PERCENT = 10;

/**
 * A host that follows a file can only be paused, resumed and rolled back.
 * @param {Host} host
 */
const canReplacePolicies = (host) => canWrite(host) && !host.follows;

/** @param {Snapshot} snapshot */
export function drawPolicies(snapshot) {
  const { host, status } = snapshot;
  const uploadButton = { disabled: !canReplacePolicies(host), onclick: () => openUpload(status) };
  patch(byId("controls"), pauseOrResumeButton(snapshot), h("button.primary", uploadButton, "Upload a policy"));
  patch(byId("notices"), ...notices(snapshot));

  const cards = [...status.hooks].map(([hook, hookStatus]) =>
    hookCard({ hook, hookStatus, host, revision: status.revision }, snapshot));
  patch(byId("hooks"), ...cards);
}

/** @param {Snapshot} snapshot */
function pauseOrResumeButton({ host, status }) {
  const canResume = status.paused_by.includes("operator") || (status.paused_by.length > 0 && !host.follows);
  const resume = { verb: "Resume", question: "Let the policies decide again?", path: "policies/resume", body: {} };
  const pause = {
    verb: "Pause",
    question: "Force stock Temporal behaviour on every hook, until someone resumes?",
    path: "policies/pause",
    body: {},
  };
  const request = canResume ? resume : pause;
  return h("button", { disabled: !canWrite(host), onclick: () => confirmChange(request) }, request.verb);
}

/** @param {Snapshot} snapshot */
function notices({ host }) {
  return [
    !canWrite(host) && h("p.notice.muted", {},
      `The token “${host.token}” is read-only. To change anything, sign in with a read-write one.`),
    host.follows && h("p.notice.muted", {},
      "This host follows ", h("code", {}, host.follows),
      ". Change its policies there; from here you can only pause, resume and roll back."),
  ];
}

/**
 * @param {Card} card
 * @param {Snapshot} snapshot
 */
function hookCard(card, { status, history }) {
  const { active, previous, bindings, candidate } = card.hookStatus;
  const { title } = wordingOf(card.hook);
  const newestChange = history.findLast((entry) => entry.hook === card.hook);
  return h("article.card", { "data-key": card.hook, "aria-label": `${title} hook` },
    h("div.row", { "data-key": "active" },
      status.paused_by.length > 0 ? badge("warn", "paused") : badge("good", "active"),
      h("h3", {}, h("span.muted", {}, `${title}: `), words.version(active)),
      rollBackButton(card, active, previous)),
    versionDetails(active),
    hookCounts(card.hookStatus),
    newestChange?.change === "withdrawn" && h("p.bad", {}, `The host ${words.change(newestChange)}`),
    ...bindings.map((binding) => bindingRow(card, binding)),
    candidate && candidatePanel(card, candidate));
}

/** @param {HookStatus} hookStatus */
function hookCounts({ decisions, faults, fallbacks, last_fault }) {
  const counts = [words.count(decisions, "decision"), words.count(faults, "fault"), words.count(fallbacks, "fallback")];
  return h(faults > 0 ? "p.warn" : "p.muted", {}, counts.join(" · "), last_fault && ` · last fault: ${last_fault}`);
}

/** @param {Version} version */
function versionDetails({ digest, source, builtin, settings }) {
  const origin = builtin ? "built-in" : source;
  return h("p.muted", {},
    h("code", { title: digest }, words.shortDigest(digest)),
    origin && ` · ${origin}`,
    Object.keys(settings).length > 0 && h("code", {}, ` · ${JSON.stringify(settings)}`));
}

/**
 * @param {Card} card
 * @param {Binding} binding
 */
function bindingRow(card, { scope, active, previous }) {
  return h("div.row.binding", { "data-key": JSON.stringify(scope) },
    badge("muted", "bound"),
    h("code", {}, words.scope(scope)),
    h("strong", {}, words.version(active)),
    h("div.grow", {}, versionDetails(active)),
    rollBackButton(card, active, previous, scope));
}

/**
 * @param {Card} card
 * @param {Version} version
 * @param {Version | null} previous The upload that a rollback makes active, if there is one.
 * @param {Scope} [scope] The binding to roll back. By default, the default binding.
 */
function rollBackButton({ hook, hookStatus: { candidate }, host, revision }, version, previous, scope) {
  // The same call would give up the candidate instead, and that has its own button.
  if (candidate && (!scope || words.scope(scope) === words.scope(candidate.scope))) return null;

  const target = scope ? `the binding ${words.scope(scope)}` : `the ${hook} policy`;
  const hasSomethingToUndo = version.number > 0 || scope !== undefined;
  const destination = previous ? words.version(previous) : "the built-in default, v0";
  const question = scope && !previous
    ? `Give up ${words.version(version)}, and end ${target}? Its fleets go to the next binding that covers them.`
    : `Return ${target} from ${words.version(version)} to ${destination}?`;
  return changeButton(target, canWrite(host) && hasSomethingToUndo, {
    verb: "Roll back",
    question,
    path: `policies/${hook}/rollback`,
    body: { revision, scope },
  });
}

/**
 * @param {Card} card
 * @param {Candidate} candidate
 */
function candidatePanel({ hook, host, revision }, candidate) {
  const name = words.version(candidate);
  const scope = words.scope(candidate.scope);
  const target = `the ${hook} candidate`;
  const promoteButton = changeButton(target, canReplacePolicies(host), {
    verb: "Promote",
    question: `Make ${name} the active ${hook} policy for ${scope}?`,
    path: `policies/${hook}/promote`,
    body: { revision },
  });
  const percent = candidate.stage === "shadow" ? null : candidate.stage.canary;
  const canaryButton = changeButton(`of ${target}`, canReplacePolicies(host), {
    verb: percent === null ? "Start canary" : "Resize canary",
    question: `Let ${name} rule a share of the ${words.plural(wordingOf(hook).noun)}? It keeps its settings and guards.`,
    path: `policies/${hook}/canary`,
    body: { revision },
    percent: percent ?? FIRST_CANARY_PERCENT,
  });
  const giveUpButton = changeButton(target, canWrite(host), {
    verb: "Roll back",
    question: `Give up the candidate, ${name}? The active version stays.`,
    path: `policies/${hook}/rollback`,
    body: { revision, scope: candidate.scope },
  });

  return h("div.candidate", { "data-key": "candidate" },
    h("div.row", {},
      badge("warn", words.stage(candidate.stage)),
      h("strong.grow", {}, name, scope !== "*/*" && ` for ${scope}`),
      canaryButton,
      promoteButton,
      giveUpButton),
    versionDetails(candidate),
    candidateCounts(candidate),
    ...(candidate.shadow ? shadowComparison(candidate.shadow) : []),
    ...(candidate.canary && !candidate.refusals ? canaryComparison(candidate.canary, hook) : []),
    candidate.refusals && refusalComparison(candidate.refusals));
}

/** @param {Candidate} candidate */
function candidateCounts({ decisions, faults, mean_fuel, most_fuel, guards }) {
  const limits = Object.entries(guards)
    .filter(([, limit]) => limit !== null)
    .map(([guard, limit]) => `${guard.replace("_", " ")} ${limit}`);
  const parts = [
    words.count(decisions, "decision"),
    words.count(faults, "fault"),
    `fuel ${words.number(mean_fuel)} mean, ${words.number(most_fuel)} most`,
    `guards: ${limits.join(", ")}`,
  ];
  return h("p.muted", {}, parts.join(" · "));
}

/**
 * @param {string} target What the button changes. A screen reader says it, as the labels repeat.
 * @param {boolean} isEnabled
 * @param {ChangeRequest} request
 */
function changeButton(target, isEnabled, request) {
  const label = `${request.verb} ${target}`;
  const onclick = () => confirmChange(request);
  return h("button", { "data-key": label, "aria-label": label, disabled: !isEnabled, onclick }, request.verb);
}
