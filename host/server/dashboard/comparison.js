// How a candidate fares beside the active version.

import { h } from "./dom.js";
import { table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Canary, Hook, Shadow, Vitals } from "./api.js" */

/** @param {Shadow} shadow */
export function shadowComparison({ agreements, disagreements, samples, dropped }) {
  const kinds = Object.entries(disagreements).sort((a, b) => b[1] - a[1]);
  const total = kinds.reduce((sum, [, count]) => sum + count, agreements);
  if (!total) return [h("p.muted", {}, "No decisions to compare yet.")];
  const row = (/** @type {[string, number]} */ [kind, count]) =>
    [words.capitalized(kind), words.number(count), `${((100 * count) / total).toFixed(1)} %`];
  return [
    table("Shadow comparison", ["Beside the active version", "Decisions", "Share"], [row(["the same", agreements]), ...kinds.map(row)]),
    dropped > 0 && h("p.warn", {}, `It was too slow for ${words.count(dropped, "observation")}.`),
    samples.length > 0 && table("Samples", ["Recent disagreements"], samples.slice(-3).map((sample) => [sample])),
  ];
}

/** @param {Canary} canary @param {Hook} hook */
export function canaryComparison({ selected, selected_count, rest, rest_count }, hook) {
  /** @type {Record<string, (vitals: Vitals) => string>} */
  const figures = hook === "poller"
    ? { "Max/min": (vitals) => words.number(vitals.imbalance), Wait: (vitals) => words.duration(vitals.wait_ms) }
    : { Lag: (vitals) => words.duration(vitals.lag_ms) };
  figures.Faults = (vitals) => words.number(vitals.faults);
  const [columns, noun] = [Object.values(figures), hook === "poller" ? "fleet" : "stream"];
  return [
    h("p.muted", {}, `It rules ${words.count(selected_count, noun)}. Each figure is before → now.`),
    table("Canary comparison", [words.capitalized(noun), ...Object.keys(figures)], [
      [h("span.muted", {}, `The rest (${rest_count}), now`), ...columns.map((figure) => figure(rest))],
      ...selected.map(({ name, before, now }) => [name, ...columns.map((figure) => `${figure(before)} → ${figure(now)}`)]),
    ]),
  ];
}
