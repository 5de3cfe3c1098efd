// A fleet's workers, and why some are left out of the levelling.

import { h } from "./dom.js";
import { drainButton } from "./drains.js";
import { worstFirst } from "./ranking.js";
import { badge, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Fleet, Host, Pool } from "./api.js" */

const WORKERS_PER_PAGE = 50;
/** This much of an instance key tells apart the workers of one process. */
const SHORT_KEY_LENGTH = 8;

/** @type {Record<string, string | undefined>} */
const REMEDIES = {
  fixed: "It ignores suggestions. Give the worker an autoscaling poller behaviour.",
  "no target": "Its SDK reports none. Upgrade the SDK.",
  capped: "The policy gave it weight 0. If a weight rule in the settings did that, change the rule. " +
    "If not, it did not grow when told to: widen its autoscaling range, or add slots.",
  silent: "It has no open poll. Check that it runs and has a free slot.",
};

/** @param {Pool} pool */
export const leftOutAs = ({ silent, left_out }) => (silent ? "silent" : left_out?.replace("_", " "));

/**
 * Returns a function that names a worker. The workers of one process share an identity, so theirs add the start of
 * their instance keys.
 * @param {Fleet} fleet
 * @returns {(pool: Pool) => string}
 */
export function workerNamer({ pools }) {
  const seen = new Set();
  const shared = new Set();
  for (const { identity } of pools) {
    if (seen.has(identity)) shared.add(identity);
    seen.add(identity);
  }
  return ({ identity, instance_key }) =>
    shared.has(identity) ? `${identity} (${instance_key.slice(0, SHORT_KEY_LENGTH)})` : identity;
}

/**
 * Says how many workers are left out for each reason, and what to do about it.
 * @param {Fleet} fleet
 */
export function leftOutNotes({ pools }) {
  const reasons = pools.flatMap((pool) => leftOutAs(pool) ?? []);
  return [...new Set(reasons)].sort().map((reason) => {
    const count = reasons.filter((other) => other === reason).length;
    return h("p.muted", {}, badge("muted", `${words.number(count)} ${reason}`), " ", REMEDIES[reason]);
  });
}

/**
 * @param {string} key The fleet's key.
 * @param {Fleet} fleet
 * @param {Pool[]} pools The fleet's workers that pass the filter.
 * @param {Host} host
 */
export function workerTable(key, fleet, pools, host) {
  const ranked = worstFirst(pools, (pool) => [!pool.silent, pool.target, pool.open_polls]);
  const page = paged(`workers ${key}`, ranked, WORKERS_PER_PAGE);
  const nameOf = workerNamer(fleet);
  const fleetTasks = fleet.pools.reduce((sum, pool) => sum + pool.counts.tasks, 0);

  const headings = ["Worker", "Target", "Open polls", "Tasks", "Share", "Forwarded", "Withheld", "Replaced"];
  const rows = page.items.map((pool) => {
    const reason = leftOutAs(pool);
    return [
      // An activity worker has its button beside its tasks.
      h("span", {}, nameOf(pool), " ", reason && badge("muted", reason), " ", !pool.load && drainButton(pool, host)),
      `${words.number(pool.target || null)}${pool.estimated ? " (est.)" : ""}`,
      words.number(pool.open_polls),
      words.number(pool.counts.tasks),
      words.share(pool.counts.tasks, fleetTasks),
      words.number(pool.counts.forwarded),
      words.number(pool.counts.withheld),
      words.number(pool.counts.replaced),
    ];
  });
  return [table("Workers", headings, rows), page.controls];
}
