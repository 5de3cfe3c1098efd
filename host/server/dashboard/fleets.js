// Each fleet's poller targets.

import { MAX_SERIES, chart } from "./chart.js";
import { byId, h, inputById, patch } from "./dom.js";
import { changesFor } from "./hooks.js";
import { covers } from "./scope.js";
import { Timelines } from "./timeline.js";
import { badge, disclosure, empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Change, Fleet, Pool, Snapshot } from "./api.js" */

/** A large fleet whose workers would go past this keeps only its band. */
const MAX_WORKERS_TRACED = 1000;
const FLEETS_PER_PAGE = 8;
const WORKERS_PER_PAGE = 50;
/** A fleet whose highest target is more than this many times its lowest is flagged. */
const MAX_LEVEL_RATIO = 2;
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
const fleetName = (fleet) => `${words.scope(fleet)} ${fleet.kind} ${fleet.deployment ?? ""}`.trim();

/** @param {Pool} pool */
const poolKey = ({ identity, instance_key }) => JSON.stringify([identity, instance_key]);

/** @param {Snapshot} snapshot */
export function recordFleets({ fleets, at }) {
  const valuesByFleet = new Map();
  let workersInLargeFleets = 0;
  for (const fleet of fleets) {
    const isLarge = fleet.pools.length > MAX_SERIES;
    if (isLarge) workersInLargeFleets += fleet.pools.length;

    const values = quantilesOf(fleet);
    if (!isLarge || workersInLargeFleets <= MAX_WORKERS_TRACED) {
      for (const pool of fleet.pools) {
        if (pool.target) values.set(poolKey(pool), pool.target);
      }
    }
    valuesByFleet.set(fleetKey(fleet), values);
  }
  timelines.record(at, valuesByFleet);
}

/** @param {Snapshot} snapshot */
export function drawFleets({ fleets, history }) {
  const found = filterFleets(fleets, inputById("fleet-filter").value.trim().toLowerCase());
  // A fleet's size seldom changes, so in this order the cards keep their places.
  found.sort((a, b) => b.fleet.pools.length - a.fleet.pools.length);
  const page = paged("fleets", found, FLEETS_PER_PAGE);

  const changes = changesFor(history, "fleets");
  patch(byId("fleet-list"),
    ...page.items.map(({ fleet, pools }) => fleetCard(fleet, pools, changes)),
    page.controls,
    found.length === 0 && nothingFound(fleets));
}

/**
 * Keeps a whole fleet if its name contains the filter, and otherwise those of its workers whose names do.
 * @param {Fleet[]} fleets
 * @param {string} filter
 */
function filterFleets(fleets, filter) {
  const passes = (/** @type {string} */ name) => name.toLowerCase().includes(filter);
  return fleets.flatMap((fleet) => {
    if (passes(fleetName(fleet))) return [{ fleet, pools: fleet.pools }];
    const pools = fleet.pools.filter((pool) => passes(pool.identity));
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
 */
function fleetCard(fleet, pools, changes) {
  const key = fleetKey(fleet);
  const subtitle = [fleet.kind, fleet.deployment].filter(Boolean).join(" · ");
  const workers = disclosure(`open ${key}`, words.count(pools.length, "worker"), () => workerTable(fleet, pools));
  const hasTargets = fleet.pools.some((pool) => pool.target);
  return h("article.card", { "data-key": key, "aria-label": fleetName(fleet) },
    h("div.row", {},
      h("h3", {}, words.scope(fleet), " ", h("span.muted", {}, subtitle)),
      !fleet.steered && badge("muted", "only observed"),
      fleet.guard_overrides > 0 && badge("warn", words.count(fleet.guard_overrides, "override")),
      imbalanceBadge(fleet),
      workers.button),
    targetChart(fleet, pools, changes),
    !hasTargets &&
      h("p.muted", {}, "No worker here has reported a target. That needs poller autoscaling and a recent SDK."),
    ...workers.content);
}

/** @param {Fleet} fleet */
function imbalanceBadge(fleet) {
  const targets = countedTargets(fleet);
  if (targets.length < 2) return null;
  const ratio = targets[targets.length - 1] / targets[0];
  return badge(ratio > MAX_LEVEL_RATIO ? "warn" : "good", `max/min ${ratio.toFixed(2)}`);
}

/**
 * @param {Fleet} fleet
 * @param {Pool[]} pools
 * @param {Change[]} changes
 */
function targetChart(fleet, pools, changes) {
  const samples = timelines.get(fleetKey(fleet));
  const newest = samples[samples.length - 1];
  const isTraced = (/** @type {Pool} */ pool) => !pool.target || newest.values.has(poolKey(pool));
  const hasLineForEach = pools.length <= MAX_SERIES && pools.every(isTraced);
  return chart({
    title: "Target",
    samples,
    series: hasLineForEach ? pools.map((pool) => ({ key: poolKey(pool), label: pool.identity })) : BAND,
    changes: changes.filter((change) => covers(change.scope, fleet)),
    minTop: 4,
    format: words.number,
  });
}

/**
 * @param {Fleet} fleet
 * @param {Pool[]} pools
 */
function workerTable(fleet, pools) {
  const highestFirst = pools.toSorted((a, b) => b.target - a.target);
  const page = paged(`workers ${fleetKey(fleet)}`, highestFirst, WORKERS_PER_PAGE);
  const headings = ["Worker", "Target", "Polls", "Tasks", "Forwarded", "Withheld", "Replaced"];
  const rows = page.items.map(({ identity, target, open_polls, left_out, counts }) => [
    h("span", {}, identity, " ", left_out && badge("muted", left_out.replace("_", " "))),
    words.number(target || null),
    words.number(open_polls),
    words.number(counts.tasks),
    words.number(counts.forwarded),
    words.number(counts.withheld),
    words.number(counts.replaced),
  ]);
  return [table("Workers", headings, rows), page.controls];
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
function countedTargets({ pools }) {
  const counted = pools.filter((pool) => pool.target && !pool.left_out);
  return counted.map((pool) => pool.target).sort((a, b) => a - b);
}
