// How a candidate fares beside the active version.

import { h } from "./dom.js";
import { wordingOf } from "./hooks.js";
import { worstFirst } from "./ranking.js";
import { table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Canary, Hook, RefusalCounts, Refusals, Shadow } from "./api.js" */
/** @import { Figure } from "./hooks.js" */

const MAX_SAMPLES = 3;
const MAX_TENANTS = 5;
/** @type {Figure} */
const FAULTS = { heading: "Faults", show: (vitals) => words.number(vitals.faults) };

/** @param {Shadow} shadow */
export function shadowComparison({ agreements, disagreements, samples, dropped }) {
  const differing = Object.entries(disagreements).map(([kind, count]) => ({ kind, count }));
  differing.sort((a, b) => b.count - a.count);
  const outcomes = [{ kind: "the same", count: agreements }, ...differing];
  const total = outcomes.reduce((sum, { count }) => sum + count, 0);
  if (total === 0) return [h("p.muted", {}, "No decisions to compare yet.")];

  const outcomeRows = outcomes.map(({ kind, count }) => [
    words.capitalized(kind),
    words.number(count),
    words.share(count, total),
  ]);
  const sampleRows = samples.slice(-MAX_SAMPLES).map((sample) => [sample]);
  return [
    table("Shadow comparison", ["Beside the active version", "Decisions", "Share"], outcomeRows),
    dropped > 0 && h("p.warn", {}, `It was too slow for ${words.count(dropped, "observation")}.`),
    sampleRows.length > 0 && table("Samples", ["Recent disagreements"], sampleRows),
  ];
}

/**
 * @param {Canary} canary
 * @param {Hook} hook
 */
export function canaryComparison({ selected, selected_count, rest, rest_count }, hook) {
  const { noun, figures } = wordingOf(hook);
  const columns = [...figures, FAULTS];

  const headings = [words.capitalized(noun), ...columns.map((column) => column.heading)];
  const restRow = [h("span.muted", {}, `The rest (${rest_count}), now`), ...columns.map((column) => column.show(rest))];
  const ranked = worstFirst(selected, ({ now }) => [now.faults, now.imbalance, now.wait_ms, now.lag_ms]);
  const selectedRows = ranked.map(({ name, before, now }) => [
    name,
    ...columns.map((column) => `${column.show(before)} → ${column.show(now)}`),
  ]);
  return [
    h("p.muted", {}, `It rules ${words.count(selected_count, noun)}. Each figure is before → now.`),
    table("Canary comparison", headings, [restRow, ...selectedRows]),
  ];
}

/** @param {Refusals} refusals */
export function refusalComparison(refusals) {
  /** @type {(name: string, counts: RefusalCounts) => string[]} */
  const row = (name, { calls, by_active, by_candidate }) =>
    [name, words.number(calls), words.share(by_active, calls), words.share(by_candidate, calls)];
  const rows = refusals.tenants.slice(0, MAX_TENANTS).map((counts) => row(counts.tenant, counts));
  return table("Refusals", ["Tenant", "Calls", "Active refuses", "It refuses"], [...rows, row("(all)", refusals)]);
}
