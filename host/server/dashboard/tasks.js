// An activity fleet's tasks in flight, worker by worker.

import { h } from "./dom.js";
import { drainButton } from "./drains.js";
import { worstFirst } from "./ranking.js";
import { badge, paged, table } from "./widgets.js";
import * as words from "./words.js";
import { workerNamer } from "./workers.js";

/** @import { Fleet, FleetLoad, Host, Pool } from "./api.js" */

const WORKERS_PER_PAGE = 50;
/** A worker is called failing once this many of its tasks in a row have failed. */
const FAILURES_IN_A_ROW = 5;

/** @param {Pool} pool */
export const isFailing = ({ load, silent, drained }) =>
  !silent && !drained && (load?.recent_failures ?? 0) >= FAILURES_IN_A_ROW;

/** @param {FleetLoad} load */
export const inFlight = ({ in_flight, limit }) =>
  limit === null ? words.number(in_flight) : `${words.number(in_flight)} of ${words.number(limit)}`;

/**
 * @param {string} key The fleet's key.
 * @param {Fleet} fleet
 * @param {Pool[]} pools The fleet's workers that pass the filter.
 * @param {Host} host
 */
export function taskTable(key, fleet, pools, host) {
  const loaded = pools.flatMap((pool) => (pool.load ? [{ pool, load: pool.load }] : []));
  // These change seldom, so that a button stays under the pointer.
  const ranked = worstFirst(loaded, ({ pool }) => [isFailing(pool), !pool.silent]);
  const page = paged(`tasks ${key}`, ranked, WORKERS_PER_PAGE);
  const nameOf = workerNamer(fleet);

  const headings = ["Worker", "In flight", "Held polls", "Completed", "Failed", "Task time", "Service"];
  const rows = page.items.map(({ pool, load }) => [
    h("span", {}, nameOf(pool), " ", pool.drained && badge("muted", "drained"), isFailing(pool) && badge("bad", "failing")),
    inFlight(load),
    words.number(load.held_polls),
    words.number(load.completed),
    words.number(load.failed + load.timed_out),
    words.duration(load.mean_task_ms),
    drainButton(pool, host),
  ]);
  return [table("Tasks", headings, rows), page.controls];
}
