// Whatever is wrong now, worst first.

import { byNamespace, codesOf, failuresOf, isFailing, isFailure, recentCalls } from "./calls.js";
import { byId, h, patch } from "./dom.js";
import { countedTargets, fleetName, skewOf } from "./fleets.js";
import { worstFirst } from "./ranking.js";
import { troubleOf as troubleOfRelayed } from "./relay.js";
import { failingHolderOf, streamName, streamsOf } from "./replication.js";
import { isFailing as isFailingWorker } from "./tasks.js";
import { paged } from "./widgets.js";
import * as words from "./words.js";

/** @import { Snapshot } from "./api.js" */

/**
 * @typedef {object} Problem
 * @property {"bad" | "warn"} tone It is bad if work is failing now.
 * @property {string} title
 * @property {string | null} detail The cause, or the next step.
 * @property {string} [section] The id of the section that shows more.
 */

/** So that one kind of problem cannot hide the others, the rest of a kind wait until these have all had a place. */
const MAX_LEADING_OF_A_KIND = 3;
const PROBLEMS_PER_PAGE = 12;

// These are the thresholds of the shipped alerts.
const CERTIFICATE_NOTICE_MS = 7 * 24 * 3600 * 1000;
const WITHDRAWAL_NOTICE_MS = 30 * 60 * 1000;
const MAX_LAG_MS = 60_000;
const MAX_WAIT_MS = 30_000;
const MAX_SKEW = 4;
const MAX_REFUSED_SHARE = 0.5;
/** This margin on the highest target keeps small, idle fleets quiet. */
const SKEW_MARGIN = 4;

/**
 * Each of these finds the problems of one kind. Among problems of one tone, the worse kind is first.
 * @type {((snapshot: Snapshot) => Problem[])[]}
 */
const KINDS = [
  notReady,
  outOfSync,
  groupTrouble,
  sickUpstreams,
  failingNamespaces,
  failingWorkers,
  expiringCertificates,
  stuckStreams,
  relayTrouble,
  unsavedState,
  laggingStreams,
  waitingTasks,
  refusedTenants,
  withdrawals,
  guardOverrides,
  deadLetters,
  skewedFleets,
  pause,
];

/** @param {Snapshot} snapshot */
export function drawProblems(snapshot) {
  const found = KINDS.flatMap((find) =>
    find(snapshot).map((problem, index) => ({ problem, isLeading: index < MAX_LEADING_OF_A_KIND })));
  const ranked = worstFirst(found, ({ problem, isLeading }) => [isLeading, problem.tone === "bad"]);
  const page = paged("problems", ranked, PROBLEMS_PER_PAGE);

  patch(byId("problem-list"),
    ...page.items.map(({ problem }) => problemNotice(problem)),
    page.controls,
    found.length === 0 && h("p.notice.good.all-clear", {}, "The host is ready, and reports no problem."));
}

/** @param {Problem} problem */
function problemNotice({ tone, title, detail, section }) {
  return h(`p.notice.problem.${tone}`, { "data-key": title },
    h("strong", {}, section ? h("a", { href: `#${section}` }, title) : title),
    " ",
    detail && h("span", {}, detail));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function notReady({ host }) {
  return host.not_ready.map((reason) => ({ tone: "bad", title: "Not ready", detail: reason }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function outOfSync({ host: { follows, follow_status: status } }) {
  if (!status) return [];
  /** @type {Problem[]} */
  const problems = [];
  if (!status.in_sync) problems.push({ tone: "bad", title: `Out of sync with ${follows}`, detail: status.problem });
  for (const detail of status.warnings) problems.push({ tone: "warn", title: `Check ${follows}`, detail });
  return problems;
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function sickUpstreams({ traffic }) {
  const sick = (traffic.upstreams ?? []).filter(({ state }) => state !== "healthy");
  return sick.map(({ address, state, reason }) =>
    ({ tone: "bad", title: `Upstream ${address} is ${state}`, detail: reason, section: "traffic" }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function failingNamespaces({ traffic }) {
  const { seconds, methods } = recentCalls(traffic);
  // A namespace's busy polls must not hide that one of its methods always fails.
  const failing = byNamespace(methods.filter(({ recent }) => isFailing(recent)));
  return worstFirst(failing, ({ recent }) => [failuresOf(recent)]).map(({ namespace, recent }) => {
    const ownMethods = methods.filter((row) => row.namespace === namespace && isFailing(row.recent));
    const [worst, ...others] = worstFirst(ownMethods, (row) => [failuresOf(row.recent)]);
    const where = others.length > 0 ? `${worst.method} and ${words.count(others.length, "other method")}` : worst.method;
    const code = codesOf(recent).find(({ code }) => isFailure(code))?.code;
    return {
      tone: "bad",
      title: `Calls fail in namespace ${words.namespace(namespace)}`,
      detail: `${words.number(failuresOf(recent))} of ${words.number(recent.calls)} calls to ${where} ` +
        `in the last ${Math.round(seconds)} s, most often with ${code}.`,
      section: "traffic",
    };
  });
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function expiringCertificates({ host, at }) {
  return host.certificates.flatMap(({ role, expires_at_seconds }) => {
    const end = 1000 * expires_at_seconds;
    if (end - at > CERTIFICATE_NOTICE_MS) return [];
    const hasExpired = end <= at;
    return {
      tone: hasExpired ? "bad" : "warn",
      title: `The ${role} certificate ${hasExpired ? "has expired" : "expires soon"}`,
      detail: `Its end is ${words.moment(end)}. Replace its file, and the host reloads it.`,
    };
  });
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function stuckStreams(snapshot) {
  return streamsOf(snapshot).flatMap((stream) => {
    const holder = failingHolderOf(stream);
    if (stream.connected && !holder) return [];
    return {
      tone: "bad",
      title: `${streamName(stream)} ${stream.connected ? "is held by a failing task" : "is disconnected"}`,
      detail: stream.connected && holder ? holder.last_error : stream.last_error,
      section: "replication",
    };
  });
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function laggingStreams(snapshot) {
  // An isolated lane lags by design, and the low one carries no live traffic.
  const lags = streamsOf(snapshot).map((stream) =>
    ({ stream, lagMs: stream.lanes.find(({ lane }) => lane === "high")?.lag_ms ?? 0 }));
  const lagging = lags.filter(({ stream, lagMs }) => stream.connected && lagMs > MAX_LAG_MS);
  return worstFirst(lagging, ({ lagMs }) => [lagMs]).map(({ stream, lagMs }) => ({
    tone: "warn",
    title: `${streamName(stream)} lags`,
    detail: `Its live traffic is ${words.duration(lagMs)} behind.`,
    section: "replication",
  }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function failingWorkers({ fleets }) {
  return fleets.flatMap((fleet) => {
    const failing = fleet.pools.filter(isFailingWorker);
    if (failing.length === 0) return [];
    const who = failing.length === 1 ? `${failing[0].identity} fails` : `${words.count(failing.length, "worker")} fail`;
    const areOthersWell = fleet.workers > failing.length;
    return [{
      tone: "bad",
      title: `${who} every task on ${fleetName(fleet)}`,
      detail: areOthersWell
        ? "The others do not. Drain what fails, or upload least-loaded to back away from it."
        : "No worker completes one. Check the activity, and the services that it calls.",
      section: "fleets",
    }];
  });
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function waitingTasks({ fleets }) {
  const waits = fleets.map((fleet) => ({ fleet, waitMs: fleet.wait?.mean_ms ?? 0 }));
  const long = waits.filter(({ waitMs }) => waitMs > MAX_WAIT_MS);
  return worstFirst(long, ({ waitMs }) => [waitMs]).map(({ fleet, waitMs }) => ({
    tone: "warn",
    title: `Tasks wait on ${fleetName(fleet)}`,
    detail: `The mean is ${words.duration(waitMs)}. Check its workers and rate limits.`,
    section: "fleets",
  }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function skewedFleets({ fleets }) {
  const skewed = fleets.filter((fleet) => skewOf(fleet) > MAX_SKEW + SKEW_MARGIN / countedTargets(fleet)[0]);
  return worstFirst(skewed, (fleet) => [skewOf(fleet)]).map((fleet) => ({
    tone: "warn",
    title: `Workers are uneven on ${fleetName(fleet)}`,
    detail: `The highest target is ${words.number(skewOf(fleet))} times the lowest.`,
    section: "fleets",
  }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function unsavedState({ status }) {
  if (!status.unsaved) return [];
  const title = status.paused_by.length > 0 ? "Paused, but not saved" : "A withdrawal is not saved";
  return [{ tone: "bad", title, detail: `A restart would undo it: ${status.unsaved}`, section: "policies" }];
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function withdrawals({ status, history, at }) {
  return [...status.hooks.keys()].flatMap((hook) => {
    const newest = history.findLast((entry) => entry.hook === hook);
    if (newest?.change !== "withdrawn" || at - Date.parse(newest.at) > WITHDRAWAL_NOTICE_MS) return [];
    const title = `The host withdrew v${newest.from} of the ${hook} policy`;
    return { tone: "warn", title, detail: newest.reason, section: "policies" };
  });
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function guardOverrides({ fleets }) {
  const overridden = fleets.filter((fleet) => fleet.recent_guard_overrides > 0);
  return worstFirst(overridden, (fleet) => [fleet.recent_guard_overrides]).map((fleet) => ({
    tone: "warn",
    title: `The guard overrides the policy on ${fleetName(fleet)}`,
    detail: `${words.count(fleet.recent_guard_overrides, "decision")} in the last minute took the fleet too far ` +
      "from the server's suggestions. Fix the policy, or roll it back.",
    section: "fleets",
  }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function deadLetters({ replication: { dead_letters } }) {
  if (!dead_letters) return [];
  const detail = "These tasks were never applied. Retry or purge them with “evenkeel dlq”.";
  return [{ tone: "warn", title: words.count(dead_letters, "dead letter"), detail, section: "replication" }];
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function pause({ status }) {
  if (status.paused_by.length === 0) return [];
  const pausers = status.paused_by.map((pauser) => (pauser === "file" ? "the followed file" : "an operator"));
  const detail = "Every hook behaves as stock Temporal does.";
  return [{ tone: "warn", title: `Paused by ${pausers.join(" and ")}`, detail, section: "policies" }];
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function relayTrouble({ replication: { relay } }) {
  if (!relay) return [];
  /** @type {Problem[]} */
  const problems = [];
  const troubles = relay.streams.map(troubleOfRelayed).filter((trouble) => trouble !== null);
  if (troubles.length > 0) {
    const title = `${troubles.length} of ${relay.streams.length} relayed streams do not flow`;
    problems.push({ tone: "bad", title, detail: troubles[0], section: "relay" });
  }
  if (relay.is_full) {
    const detail = "Quiet tenants wait behind the flood. Raise relay.max_buffer_bytes.";
    problems.push({ tone: "warn", title: "The relay's buffer is full", detail, section: "relay" });
  }
  return problems;
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function refusedTenants({ tenants }) {
  const refused = tenants.filter(({ calls_per_second, refused_per_second }) =>
    refused_per_second >= Math.max(0.5, MAX_REFUSED_SHARE * calls_per_second));
  return refused.map(({ tenant, calls_per_second, refused_per_second }) => ({
    tone: "warn",
    title: `Most calls of tenant ${tenant} are refused`,
    detail: `${words.rate(refused_per_second)} of ${words.rate(calls_per_second)} a second. Slow it down, or change its rule.`,
    section: "tenants",
  }));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Problem[]}
 */
function groupTrouble({ host: { group } }) {
  if (!group) return [];
  if (group.store_problem) {
    const detail = `${group.store}: ${group.store_problem}. Each member goes on with its own workers and its last part of each limit.`;
    return [{ tone: "bad", title: "The group's store is away", detail, section: "group" }];
  }
  return group.members.flatMap(({ name, problem }) =>
    problem ? [{ tone: "bad", title: `${name} is out of step with the group`, detail: problem, section: "group" }] : []);
}
