// Each fleet's poller targets.

import { MAX_SERIES, chart } from "./chart.js";
import { byId, h, inputById, patch } from "./dom.js";
import { Timelines } from "./timeline.js";
import { badge, disclosure, empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Change, Fleet, Pool, Snapshot } from "./api.js" */

/** A large fleet whose workers would go past this keeps only its band. */
const MAX_WORKERS_TRACED = 1000;
const QUANTILES = { lowest: 0, p10: 0.1, median: 0.5, p90: 0.9, highest: 1 };
const BAND = [
  { key: "median", label: "median" },
  { key: "highest", label: "highest" },
  { key: "lowest", label: "lowest" },
  { key: "p90", floor: "p10", label: "middle 80 %" },
];

const timelines = new Timelines();

/** @param {Fleet} fleet */
const keyOf = ({ namespace, queue, kind, deployment }) => JSON.stringify([namespace, queue, kind, deployment]);

/** @param {Fleet} fleet */
const nameOf = (fleet) => `${words.scope(fleet)} ${fleet.kind} ${fleet.deployment ?? ""}`.trim();

/** @param {Pool} pool */
const poolKey = ({ identity, instance_key }) => JSON.stringify([identity, instance_key]);

/** Those that count towards the fleet's figures, in order. @param {Fleet} fleet */
const targetsOf = ({ pools }) =>
  pools.filter((pool) => pool.target && !pool.left_out).map((pool) => pool.target).sort((a, b) => a - b);

/** @param {Snapshot} snapshot */
export function recordFleets({ fleets, at }) {
  let room = MAX_WORKERS_TRACED;
  timelines.record(at, fleets.map((fleet) => {
    const targets = targetsOf(fleet);
    const isTraced = fleet.pools.length <= MAX_SERIES || (room -= fleet.pools.length) >= 0;
    const values = new Map();
    for (const [name, share] of targets.length ? Object.entries(QUANTILES) : []) {
      values.set(name, targets[Math.round(share * (targets.length - 1))]);
    }
    for (const pool of isTraced ? fleet.pools : []) if (pool.target) values.set(poolKey(pool), pool.target);
    return [keyOf(fleet), values];
  }));
}

/** @param {string} pattern @param {string} text */
function fits(pattern, text) {
  // A regular expression could backtrack for very long on a pattern with many stars.
  const characters = [...text];
  let reached = [true, ...characters.map(() => false)];
  for (const symbol of pattern) {
    const [before, first] = [reached, reached.indexOf(true)];
    reached = before.map((_, end) =>
      symbol === "*" ? first >= 0 && end >= first : end > 0 && before[end - 1] && (symbol === "?" || symbol === characters[end - 1]));
  }
  return reached[characters.length];
}

/** @param {Fleet} fleet @param {Pool[]} pools */
function workers(fleet, pools) {
  const [shown, more] = paged(`workers ${keyOf(fleet)}`, pools.toSorted((a, b) => b.target - a.target), 50);
  const rows = shown.map(({ identity, target, open_polls, left_out, counts }) => [
    h("span", {}, identity, " ", left_out && badge("muted", left_out.replace("_", " "))),
    ...[target || null, open_polls, counts.tasks, counts.forwarded, counts.withheld, counts.replaced].map(words.number),
  ]);
  return [table("Workers", ["Worker", "Target", "Polls", "Tasks", "Forwarded", "Withheld", "Replaced"], rows), more];
}

/** @param {Fleet} fleet @param {Pool[]} pools Those that pass the filter. @param {Change[]} changes */
function card(fleet, pools, changes) {
  const [key, targets] = [keyOf(fleet), targetsOf(fleet)];
  const samples = timelines.get(key);
  const ratio = targets[targets.length - 1] / targets[0];
  const hasLines = pools.length <= MAX_SERIES &&
    pools.every((pool) => !pool.target || samples[samples.length - 1].values.has(poolKey(pool)));
  const list = disclosure(`open ${key}`, words.count(pools.length, "worker"), () => workers(fleet, pools));
  return h("article.card", { "data-key": key, "aria-label": nameOf(fleet) },
    h("div.row", {},
      h("h3", {}, words.scope(fleet), " ", h("span.muted", {}, [fleet.kind, fleet.deployment].filter(Boolean).join(" · "))),
      !fleet.steered && badge("muted", "only observed"),
      fleet.guard_overrides > 0 && badge("warn", words.count(fleet.guard_overrides, "override")),
      targets.length > 1 && badge(ratio > 2 ? "warn" : "good", `max/min ${ratio.toFixed(2)}`),
      list.button),
    chart({
      title: "Target",
      samples,
      series: hasLines ? pools.map((pool) => ({ key: poolKey(pool), label: pool.identity })) : BAND,
      changes: changes.filter(({ scope }) => fits(scope.namespace, fleet.namespace) && fits(scope.queue, fleet.queue)),
      least: 4,
      format: words.number,
    }),
    !fleet.pools.some((pool) => pool.target) &&
      h("p.muted", {}, "No worker here has reported a target. That needs poller autoscaling and a recent SDK."),
    ...list.content);
}

/** @param {Snapshot} snapshot */
export function drawFleets({ fleets, history }) {
  const filter = inputById("fleet-filter");
  const passes = (/** @type {string} */ name) => name.toLowerCase().includes(filter.value.trim().toLowerCase());
  const found = fleets.flatMap((fleet) => {
    if (passes(nameOf(fleet))) return [{ fleet, pools: fleet.pools }];
    const pools = fleet.pools.filter((pool) => passes(pool.identity));
    return pools.length ? [{ fleet, pools }] : [];
  });
  // By size, which seldom changes, so that the cards keep their places.
  const [shown, more] = paged("fleets", found.sort((a, b) => b.fleet.pools.length - a.fleet.pools.length), 8);
  const changes = history.filter((entry) => entry.hook === "poller");
  patch(byId("fleet-list"),
    ...shown.map(({ fleet, pools }) => card(fleet, pools, changes)),
    more,
    !found.length && (fleets.length
      ? empty("No fleet or worker matches", "Shorten the filter.")
      : empty("No workers yet", "Point a Temporal worker at this host's ", h("code", {}, "--listen"), " address, or try ",
        h("code", {}, "evenkeel demo --stay"), ".")));
}
