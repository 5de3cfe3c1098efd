// Each fleet's load and poller targets.

import { MAX_SERIES, chart } from "./chart.js";
import { byId, h, inputById, patch } from "./dom.js";
import { changesFor } from "./hooks.js";
import { worstFirst } from "./ranking.js";
import { covers } from "./scope.js";
import { inFlight, isFailing, taskTable } from "./tasks.js";
import { Timelines } from "./timeline.js";
import { badge, disclosure, empty, paged } from "./widgets.js";
import * as words from "./words.js";
import { leftOutAs, leftOutNotes, workerNamer, workerTable } from "./workers.js";

/** @import { Change, Fleet, Host, Pool, Snapshot } from "./api.js" */

/** A large fleet whose workers would go past this keeps only its band. */
const MAX_WORKERS_TRACED = 1000;
const FLEETS_PER_PAGE = 8;
/** From this max/min on, a fleet is called skewed, as `evenkeel fleet` calls it. */
const SKEWED = 1.5;
/** Tasks that wait less than this on average do not move a fleet up the list. */
const MIN_NOTABLE_WAIT_MS = 1000;
/** The name under which a fleet's timeline has its skew. */
const SKEW = "skew";
const QUANTILES = { lowest: 0, p10: 0.1, median: 0.5, p90: 0.9, highest: 1 };
/** The series for a fleet that has too many workers for a line each. */
const BAND = [
  { key: "median", label: "median" },
  { key: "highest", label: "highest" },
  { key: "lowest", label: "lowest" },
  { key: "p90", floor: "p10", label: "middle 80 %" },
];

const timelines = new Timelines();

/** @param {Fleet} fleet */
const fleetKey = ({ namespace, queue, kind, deployment }) => JSON.stringify([namespace, queue, kind, deployment]);

/** @param {Fleet} fleet */
export const fleetName = (fleet) => `${words.scope(fleet)} ${fleet.kind} ${fleet.deployment ?? ""}`.trim();

/** @param {Pool} pool */
const poolKey = ({ identity, instance_key }) => JSON.stringify([identity, instance_key]);

/**
 * A sticky pool serves its own worker's cache, so its size differs for good reasons.
 * @param {Fleet} fleet
 */
export const skewOf = (fleet) => (fleet.kind === "sticky" ? 1 : (maxOverMin(fleet) ?? 1));

/** @param {Snapshot} snapshot */
export function recordFleets({ fleets, at }) {
  const valuesByFleet = new Map();
  let workersInLargeFleets = 0;
  for (const fleet of fleets) {
    const isLarge = fleet.pools.length > MAX_SERIES;
    if (isLarge) workersInLargeFleets += fleet.pools.length;

    const values = quantilesOf(fleet);
    values.set(SKEW, skewOf(fleet));
    if (!isLarge || workersInLargeFleets <= MAX_WORKERS_TRACED) {
      for (const pool of fleet.pools) {
        if (pool.target && !pool.silent) values.set(poolKey(pool), pool.target);
      }
    }
    valuesByFleet.set(fleetKey(fleet), values);
  }
  timelines.record(at, valuesByFleet);
}

/** @param {Snapshot} snapshot */
export function drawFleets({ fleets, history, host }) {
  const found = filterFleets(fleets, inputById("fleet-filter").value.trim().toLowerCase());
  const page = paged("fleets", worstFirst(found, ({ fleet }) => troubleOf(fleet)), FLEETS_PER_PAGE);

  const changes = changesFor(history, "fleets");
  patch(byId("fleet-list"),
    ...page.items.map(({ fleet, pools }) => fleetCard(fleet, pools, changes, host)),
    page.controls,
    found.length === 0 && nothingFound(fleets));
}

/**
 * Fleets with no trouble go by size, which seldom changes, so their cards keep their places.
 * @param {Fleet} fleet
 */
function troubleOf(fleet) {
  const skew = timelines.peak(fleetKey(fleet), SKEW);
  return [
    fleet.pools.some(isFailing),
    fleet.recent_guard_overrides > 0,
    skew >= SKEWED ? skew : 0,
    Math.max(fleet.wait?.mean_ms ?? 0, MIN_NOTABLE_WAIT_MS),
    fleet.workers === 0,
    fleet.pools.length,
  ];
}

/**
 * Keeps a whole fleet if its name contains the filter, and otherwise those of its workers whose names, or reasons for
 * being left out, do.
 * @param {Fleet[]} fleets
 * @param {string} filter
 */
function filterFleets(fleets, filter) {
  const passes = (/** @type {string} */ name) => name.toLowerCase().includes(filter);
  return fleets.flatMap((fleet) => {
    if (passes(fleetName(fleet))) return [{ fleet, pools: fleet.pools }];
    const pools = fleet.pools.filter((pool) => passes(pool.identity) || passes(leftOutAs(pool) ?? ""));
    return pools.length > 0 ? [{ fleet, pools }] : [];
  });
}

/** @param {Fleet[]} fleets */
function nothingFound(fleets) {
  if (fleets.length > 0) return empty("No fleet or worker matches", "Shorten the filter.");
  return empty("No workers yet",
    "Point a Temporal worker at this host's ", h("code", {}, "--listen"),
    " address, or try ", h("code", {}, "evenkeel demo --stay"), ".");
}

/**
 * @param {Fleet} fleet
 * @param {Pool[]} pools The fleet's workers that pass the filter.
 * @param {Change[]} changes
 * @param {Host} host
 */
function fleetCard(fleet, pools, changes, host) {
  const key = fleetKey(fleet);
  const subtitle = [fleet.kind, fleet.deployment].filter(Boolean).join(" · ");
  const workers = disclosure(`open ${key}`, workersLabel(pools), () => workerTable(key, fleet, pools, host));
  const tasks = fleet.load && disclosure(`tasks ${key}`, "Tasks", () => taskTable(key, fleet, pools, host));
  return h("article.card", { "data-key": key, "aria-label": fleetName(fleet) },
    h("div.row", {},
      h("h3", {}, words.scope(fleet), " ", h("span.muted", {}, subtitle)),
      !fleet.steered && badge("muted", "only observed"),
      fleet.workers === 0 && badge("warn", "none polling"),
      overridesBadge(fleet),
      imbalanceBadge(fleet),
      tasks?.button,
      workers.button),
    loadFigures(fleet),
    targetChart(fleet, pools, changes),
    ...leftOutNotes(fleet),
    ...(tasks?.content ?? []),
    ...workers.content);
}

/** @param {Pool[]} pools */
function workersLabel(pools) {
  const silent = pools.filter((pool) => pool.silent).length;
  const polling = words.count(pools.length - silent, "worker");
  return silent > 0 ? `${polling}, ${words.number(silent)} silent` : polling;
}

/** @param {Fleet} fleet */
function loadFigures({ tasks_per_second, wait, open_polls, load }) {
  const figures = [
    `${words.rate(tasks_per_second)} tasks/s`,
    wait && `wait ${words.duration(wait.mean_ms)} mean, ${words.duration(wait.max_ms)} most`,
    words.count(open_polls, "open poll"),
    load && `${inFlight(load)} in flight`,
  ];
  const isSlow = wait !== null && wait.mean_ms > MIN_NOTABLE_WAIT_MS;
  return h(isSlow ? "p.warn" : "p.muted", {}, figures.filter(Boolean).join(" · "));
}

/** @param {Fleet} fleet */
function overridesBadge({ guard_overrides, recent_guard_overrides }) {
  if (guard_overrides === 0) return null;
  return badge(recent_guard_overrides > 0 ? "warn" : "muted", words.count(guard_overrides, "override"));
}

/** @param {Fleet} fleet */
function imbalanceBadge(fleet) {
  const ratio = maxOverMin(fleet);
  if (ratio === null) return null;
  const tone = skewOf(fleet) >= SKEWED ? "warn" : "good";
  return badge(fleet.kind === "sticky" ? "muted" : tone, `max/min ${ratio.toFixed(2)}`);
}

/**
 * @param {Fleet} fleet
 * @param {Pool[]} pools
 * @param {Change[]} changes
 */
function targetChart(fleet, pools, changes) {
  const samples = timelines.get(fleetKey(fleet));
  const newest = samples[samples.length - 1];
  if (fleet.pools.every((pool) => !pool.target)) return null;

  const isTraced = (/** @type {Pool} */ pool) => !pool.target || pool.silent || newest.values.has(poolKey(pool));
  const hasLineForEach = pools.length <= MAX_SERIES && pools.every(isTraced);
  const nameOf = workerNamer(fleet);
  return chart({
    title: "Target",
    samples,
    series: hasLineForEach ? pools.map((pool) => ({ key: poolKey(pool), label: nameOf(pool) })) : BAND,
    changes: changes.filter((change) => covers(change.scope, fleet)),
    minTop: 4,
    format: words.number,
  });
}

/** @param {Fleet} fleet */
function maxOverMin(fleet) {
  const targets = countedTargets(fleet);
  return targets.length < 2 ? null : targets[targets.length - 1] / targets[0];
}

/** @param {Fleet} fleet */
function quantilesOf(fleet) {
  /** @type {Map<string, number>} */
  const quantiles = new Map();
  const targets = countedTargets(fleet);
  if (targets.length === 0) return quantiles;

  for (const [name, share] of Object.entries(QUANTILES)) {
    quantiles.set(name, targets[Math.round(share * (targets.length - 1))]);
  }
  return quantiles;
}

/**
 * Returns the targets that count towards the fleet's figures, lowest first.
 * @param {Fleet} fleet
 */
export function countedTargets({ pools }) {
  const counted = pools.filter((pool) => pool.target && !pool.left_out);
  return counted.map((pool) => pool.target).sort((a, b) => a - b);
}
