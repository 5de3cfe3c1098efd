// Each hook's versions, and the buttons that change them.

import { confirmChange, openUpload } from "./changes.js";
import { canaryComparison, shadowComparison } from "./comparison.js";
import { byId, h, patch } from "./dom.js";
import { badge } from "./widgets.js";
import * as words from "./words.js";

/** @import { Candidate, Hook, Scope, Snapshot, Version } from "./api.js" */
/** @typedef {{revision: number, canRollBack: boolean, canChange: boolean}} Rights */

/** @param {Version} version */
function particulars({ digest, source, builtin, settings }) {
  return h("p.muted", {},
    h("code", { title: digest }, digest.slice(0, 19)),
    (builtin || source) && ` · ${builtin ? "built-in" : source}`,
    Object.keys(settings).length > 0 && h("code", {}, ` · ${JSON.stringify(settings)}`));
}

/**
 * @param {string} label @param {boolean} isEnabled @param {string} question @param {string} path @param {object} body
 * @param {string} subject For a screen reader, as labels repeat.
 */
function action(label, isEnabled, question, path, body, subject) {
  const onclick = () => confirmChange(label, question, `policies/${path}`, body);
  return h("button", { "data-key": subject + label, "aria-label": `${label} ${subject}`, disabled: !isEnabled, onclick }, label);
}

/** @param {Hook} hook @param {Candidate} candidate @param {Rights} rights */
function trial(hook, candidate, { revision, canChange, canRollBack }) {
  const [name, scope, subject] = [words.version(candidate), words.scope(candidate.scope), `the ${hook} candidate`];
  const guards = Object.entries(candidate.guards).flatMap(([guard, limit]) =>
    limit === null ? [] : [`${guard.replace("_", " ")} ${limit}`]);
  return h("div.candidate", { "data-key": "candidate" },
    h("div.row", {},
      badge("warn", words.stage(candidate.stage)),
      h("strong.grow", {}, name, scope !== "*/*" && ` for ${scope}`),
      action("Promote", canChange, `Make ${name} the active ${hook} policy for ${scope}?`, `${hook}/promote`, { revision }, subject),
      action("Roll back", canRollBack, `Give up the candidate, ${name}? The active version stays.`, `${hook}/rollback`,
        { revision, scope: candidate.scope }, subject)),
    particulars(candidate),
    h("p.muted", {}, `${words.count(candidate.decisions, "decision")} · ${words.count(candidate.faults, "fault")} · `,
      `fuel ${words.number(candidate.mean_fuel)} mean, ${words.number(candidate.most_fuel)} most · guards: ${guards.join(", ")}`),
    ...(candidate.shadow ? shadowComparison(candidate.shadow) : []),
    ...(candidate.canary ? canaryComparison(candidate.canary, hook) : []));
}

/** @param {Hook} hook @param {Snapshot} snapshot @param {Rights} rights */
function card(hook, { status, history }, rights) {
  const { active, bindings, candidate, decisions, faults, fallbacks, last_fault } = status[hook];
  const newest = history.findLast((entry) => entry.hook === hook);
  /** @param {Version} version @param {Scope} [scope] */
  function rollBack(version, scope) {
    // The same call would give up the candidate instead, and that has its own button.
    if (candidate && (!scope || words.scope(scope) === words.scope(candidate.scope))) return null;
    const subject = scope ? `the binding ${words.scope(scope)}` : `the ${hook} policy`;
    const question = `Return ${subject} from ${words.version(version)} to what ran before it?`;
    const isEnabled = rights.canRollBack && (version.number > 0 || Boolean(scope));
    return action("Roll back", isEnabled, question, `${hook}/rollback`, { revision: rights.revision, scope }, subject);
  }
  return h("article.card", { "data-key": hook, "aria-label": `${words.capitalized(hook)} hook` },
    h("div.row", { "data-key": "active" },
      status.paused_by.length ? badge("warn", "paused") : badge("good", "active"),
      h("h3", {}, h("span.muted", {}, `${words.capitalized(hook)}: `), words.version(active)),
      rollBack(active)),
    particulars(active),
    h(faults ? "p.warn" : "p.muted", {},
      [words.count(decisions, "decision"), words.count(faults, "fault"), words.count(fallbacks, "fallback")].join(" · "),
      last_fault && ` · last fault: ${last_fault}`),
    newest?.change === "withdrawn" && h("p.bad", {}, `The host ${words.change(newest)}`),
    ...bindings.map(({ scope, active }) =>
      h("div.row.binding", { "data-key": JSON.stringify(scope) },
        badge("muted", "bound"), h("code", {}, words.scope(scope)), h("strong", {}, words.version(active)),
        h("div.grow", {}, particulars(active)), rollBack(active, scope))),
    candidate && trial(hook, candidate, rights));
}

/** @param {Snapshot} snapshot */
export function drawPolicies(snapshot) {
  const { host, status: { revision, paused_by } } = snapshot;
  const canRollBack = host.access === "read-write";
  const rights = { revision, canRollBack, canChange: canRollBack && !host.follows };
  const canResume = paused_by.includes("operator") || (paused_by.length > 0 && !host.follows);
  const [verb, question] = canResume
    ? ["Resume", "Let the policies decide again?"]
    : ["Pause", "Force stock Temporal behaviour on both hooks, until someone resumes?"];
  patch(byId("controls"),
    h("button", { disabled: !canRollBack, onclick: () => confirmChange(verb, question, `policies/${verb.toLowerCase()}`, {}) }, verb),
    h("button.primary", { disabled: !rights.canChange, onclick: () => openUpload(revision) }, "Upload a policy"));
  patch(byId("notices"),
    paused_by.length > 0 && h("p.notice.warn", {}, "Paused by ",
      paused_by.map((pauser) => (pauser === "file" ? "the followed file" : "an operator")).join(" and "),
      ". Both hooks behave as stock Temporal does."),
    !canRollBack && h("p.notice.muted", {}, `The token “${host.token}” is read-only. To change anything, sign in with a read-write one.`),
    host.follows && h("p.notice.muted", {}, "This host follows ", h("code", {}, host.follows),
      ". Change its policies there; from here you can only pause, resume and roll back."));
  patch(byId("hooks"), card("poller", snapshot, rights), card("throttle", snapshot, rights));
}
