// What the page knows about each hook. A hook that the table lacks is still drawn, in general words.

import * as words from "./words.js";

/** @import { Change, Hook, Vitals } from "./api.js" */

/**
 * @typedef {object} Figure A column of a canary's comparison.
 * @property {string} heading
 * @property {(vitals: Vitals) => string} show
 */

/**
 * @typedef {object} HookWording
 * @property {string} title The hook's name in a heading.
 * @property {string} noun What the hook decides for, and so what a canary is given a share of.
 * @property {Figure[]} figures What a canary is compared by, apart from its faults.
 * @property {string[]} builtins The built-in policies that are for this hook alone.
 * @property {"fleets" | "streams" | null} charts The charts on which the hook's changes are marked.
 */

/** @type {Figure} */
const IMBALANCE = { heading: "Max/min", show: (vitals) => words.number(vitals.imbalance) };
/** @type {Figure} */
const WAIT = { heading: "Wait", show: (vitals) => words.duration(vitals.wait_ms) };
/** @type {Figure} */
const LAG = { heading: "Lag", show: (vitals) => words.duration(vitals.lag_ms) };

/** @type {Record<Hook, HookWording | undefined>} */
const HOOKS = {
  poller: { title: "Poller", noun: "fleet", figures: [IMBALANCE, WAIT], builtins: ["fair-share"], charts: "fleets" },
  throttle: { title: "Throttle", noun: "stream", figures: [LAG], builtins: ["noisy-neighbor"], charts: "streams" },
  dispatch: { title: "Dispatch", noun: "fleet", figures: [WAIT], builtins: ["least-loaded"], charts: "fleets" },
  admission: { title: "Admission", noun: "tenant", figures: [], builtins: ["fair-tenants"], charts: null },
};

/**
 * @param {Hook} hook
 * @returns {HookWording}
 */
export function wordingOf(hook) {
  const general = {
    title: words.capitalized(hook),
    noun: "subject",
    figures: [IMBALANCE, WAIT, LAG],
    builtins: [],
    charts: null,
  };
  return HOOKS[hook] ?? general;
}

/**
 * Returns the changes to mark on one kind of chart.
 * @param {Change[]} history
 * @param {"fleets" | "streams"} charts
 */
export function changesFor(history, charts) {
  return history.filter((entry) => wordingOf(entry.hook).charts === charts);
}
