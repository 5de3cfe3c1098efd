// The last minute's calls. The host counts from its start, so the page takes differences.

/** @import { MethodTraffic, Traffic } from "./api.js" */

/**
 * @typedef {object} Tally Some calls, counted.
 * @property {number} calls
 * @property {Record<string, number>} codes How many ended with each code other than OK.
 * @property {number[]} buckets How many took a time in each of the host's buckets.
 */

/** @typedef {{namespace: string, method: string, long_poll: boolean, recent: Tally, total: Tally}} MethodCalls */

const WINDOW_SECONDS = 60;
/** Readings are kept this far apart, which bounds their number. */
const STEP_SECONDS = 5;
/** Working programs get these answers all the time, as when they start a workflow twice, end a poll or try a feature. */
const USUAL_CODES = new Set(["CANCELLED", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "UNIMPLEMENTED"]);
/** A method or a namespace is failing once this share of its calls fail, and at least `MIN_FAILURES` do. */
const FAILING_SHARE = 0.05;
const MIN_FAILURES = 3;

/** @type {Tally} */
const NO_CALLS = { calls: 0, codes: {}, buckets: [] };

/**
 * The earlier readings, oldest first.
 * @type {Traffic[]}
 */
let readings = [];

/** @param {MethodTraffic} row */
const rowKey = ({ namespace, method, long_poll }) => JSON.stringify([namespace, method, long_poll]);

/**
 * @param {MethodTraffic} row
 * @returns {Tally}
 */
const tallyOf = ({ calls, failures, latency }) => ({ calls, codes: failures, buckets: latency.buckets });

/** @param {Traffic} traffic */
export function recordCalls(traffic) {
  const now = traffic.uptime_seconds;
  const hasRestarted = readings.some((reading) => reading.uptime_seconds > now);
  if (hasRestarted) readings = [];

  // The newest reading that is a whole window old is the oldest one needed.
  const oldestNeeded = readings.findLastIndex((reading) => reading.uptime_seconds <= now - WINDOW_SECONDS);
  readings = readings.slice(Math.max(0, oldestNeeded));

  const newest = readings.at(-1);
  if (!newest || now - newest.uptime_seconds >= STEP_SECONDS) readings.push(traffic);
}

/**
 * Returns each method's calls, and how many seconds the recent ones cover.
 * @param {Traffic} traffic The reading that was recorded last.
 * @returns {{seconds: number, methods: MethodCalls[]}}
 */
export function recentCalls(traffic) {
  const isYoung = traffic.uptime_seconds <= WINDOW_SECONDS;
  const baseline = isYoung ? { uptime_seconds: 0, methods: [] } : readings[0];
  const before = new Map(baseline.methods.map((row) => [rowKey(row), tallyOf(row)]));

  const methods = traffic.methods.map((row) => {
    const total = tallyOf(row);
    return { ...row, total, recent: combine(total, before.get(rowKey(row)) ?? NO_CALLS, -1) };
  });
  return { seconds: traffic.uptime_seconds - baseline.uptime_seconds, methods };
}

/**
 * @param {MethodCalls[]} methods
 * @returns {{namespace: string, recent: Tally, total: Tally}[]}
 */
export function byNamespace(methods) {
  const sums = new Map();
  for (const { namespace, recent, total } of methods) {
    const sum = sums.get(namespace) ?? { recent: NO_CALLS, total: NO_CALLS };
    sums.set(namespace, { namespace, recent: combine(sum.recent, recent, 1), total: combine(sum.total, total, 1) });
  }
  return [...sums.values()];
}

/**
 * Adds one tally to another, or takes it away.
 * @param {Tally} one
 * @param {Tally} other
 * @param {1 | -1} sign
 * @returns {Tally}
 */
function combine(one, other, sign) {
  const codes = { ...one.codes };
  for (const [code, count] of Object.entries(other.codes)) codes[code] = (codes[code] ?? 0) + sign * count;

  const length = Math.max(one.buckets.length, other.buckets.length);
  const buckets = Array.from({ length }, (_, index) => (one.buckets[index] ?? 0) + sign * (other.buckets[index] ?? 0));
  return { calls: one.calls + sign * other.calls, codes, buckets };
}

/** @param {string} code */
export const isFailure = (code) => !USUAL_CODES.has(code);

/**
 * Returns the codes that some call ended with, the most frequent first.
 * @param {Tally} tally
 */
export function codesOf({ codes }) {
  const seen = Object.entries(codes).filter(([, count]) => count > 0);
  return seen.map(([code, count]) => ({ code, count })).sort((a, b) => b.count - a.count);
}

/** @param {Tally} tally */
export function failuresOf(tally) {
  return codesOf(tally).reduce((sum, { code, count }) => (isFailure(code) ? sum + count : sum), 0);
}

/** @param {Tally} tally */
export function isFailing(tally) {
  return failuresOf(tally) >= Math.max(MIN_FAILURES, FAILING_SHARE * tally.calls);
}

/**
 * Returns the index of the bucket within which this share of the calls had ended, or `null` if there were none.
 * @param {Tally} tally
 * @param {number} share
 */
export function bucketOfQuantile({ buckets }, share) {
  let left = share * buckets.reduce((sum, count) => sum + count, 0);
  for (const [index, count] of buckets.entries()) {
    left -= count;
    if (count > 0 && left <= 0) return index;
  }
  return null;
}
