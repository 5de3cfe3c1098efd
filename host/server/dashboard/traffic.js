// The upstream addresses, and the calls of each namespace and method.

import { bucketOfQuantile, byNamespace, codesOf, failuresOf, isFailing, isFailure, recentCalls } from "./calls.js";
import { byId, h, inputById, patch } from "./dom.js";
import { worstFirst } from "./ranking.js";
import { badge, empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Host, Snapshot, Traffic, Upstream } from "./api.js" */
/** @import { MethodCalls, Tally } from "./calls.js" */
/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Period What it takes to read a tally of recent calls.
 * @property {number} seconds
 * @property {number[]} bounds The upper bounds of the host's buckets, in seconds.
 */

const ROWS_PER_PAGE = 10;

/** @param {Snapshot} snapshot */
export function drawTraffic({ host, traffic }) {
  const { seconds, methods } = recentCalls(traffic);
  const period = { seconds, bounds: traffic.bucket_bounds_seconds };
  const filter = inputById("traffic-filter").value.trim().toLowerCase();
  const found = methods.filter((row) =>
    `${words.namespace(row.namespace)} ${row.method}`.toLowerCase().includes(filter));

  patch(byId("traffic-summary"), summary(host, traffic, seconds));
  patch(byId("traffic-list"),
    upstreamsCard(traffic.upstreams ?? []),
    namespacesCard(found, period),
    methodsCard("Calls", found.filter((row) => !row.long_poll), period),
    methodsCard("Long polls", found.filter((row) => row.long_poll), period),
    found.length === 0 && nothingFound(methods));
}

/**
 * @param {Host} host
 * @param {Traffic} traffic
 * @param {number} seconds
 */
function summary({ certificates }, { client_connections }, seconds) {
  const expiries = certificates.map(({ role, expires_at_seconds }) =>
    `the ${role} certificate ends ${words.moment(1000 * expires_at_seconds)}`);
  const parts = [`Over the last ${Math.round(seconds)} s`, words.count(client_connections, "client connection")];
  return [...parts, ...expiries].join(" · ");
}

/** @param {MethodCalls[]} methods */
function nothingFound(methods) {
  if (methods.length > 0) return empty("No namespace or method matches", "Shorten the filter.");
  return empty("No calls counted", "None has ended yet, or ", h("code", {}, "listener.call_metrics"), " is off.");
}

/** @param {Upstream[]} upstreams */
function upstreamsCard(upstreams) {
  const ranked = worstFirst(upstreams, ({ state }) => [state !== "healthy"]);
  return card("Upstream addresses", ["Address", "State", "Connections", "Open calls"], ranked, (upstream) => [
    upstream.address,
    h("span", {}, badge(upstream.state === "healthy" ? "good" : "bad", upstream.state), " ", upstream.reason),
    words.number(upstream.connections),
    words.number(upstream.open_calls),
  ]);
}

/**
 * @param {MethodCalls[]} methods
 * @param {Period} period
 */
function namespacesCard(methods, period) {
  const headings = ["Namespace", "Calls/s", "Failed", "Since start"];
  return card("Namespaces", headings, worstFirst(byNamespace(methods), troubleOf), ({ namespace, recent, total }) => [
    words.namespace(namespace),
    rateCell(recent, period),
    failedCell(recent),
    totalCell(total),
  ]);
}

/**
 * @param {"Calls" | "Long polls"} title
 * @param {MethodCalls[]} methods
 * @param {Period} period
 */
function methodsCard(title, methods, period) {
  // A long poll is meant to take long, so its time is no latency.
  const time = title === "Calls" ? "Latency" : "Wait";
  const headings = ["Method", "Namespace", "Calls/s", "Failed", "Not OK", `${time} p50`, `${time} p99`, "Since start"];
  return card(title, headings, worstFirst(methods, troubleOf), ({ method, namespace, recent, total }) => [
    method,
    words.namespace(namespace),
    rateCell(recent, period),
    failedCell(recent),
    codesCell(recent),
    quantileCell(recent, 0.5, period),
    quantileCell(recent, 0.99, period),
    totalCell(total),
  ]);
}

/**
 * Rows with no failure go by their calls since the start, so they keep their places.
 * @param {{recent: Tally, total: Tally}} row
 */
function troubleOf({ recent, total }) {
  return [isFailing(recent), failuresOf(recent), recent.calls > 0, total.calls];
}

/**
 * Builds a card with a table, or nothing if there are no items.
 * @template T
 * @param {string} title
 * @param {string[]} headings
 * @param {T[]} items
 * @param {(item: T) => Child[]} cellsOf
 */
function card(title, headings, items, cellsOf) {
  if (items.length === 0) return null;
  const page = paged(`traffic ${title}`, items, ROWS_PER_PAGE);
  return h("article.card", { "data-key": title, "aria-label": title },
    h("h3", {}, title),
    table(title, headings, page.items.map(cellsOf)),
    page.controls);
}

/**
 * @param {Tally} tally
 * @param {Period} period
 */
function rateCell({ calls }, { seconds }) {
  return seconds > 0 ? words.rate(calls / seconds) : "–";
}

/** @param {Tally} tally */
function failedCell(tally) {
  return h(isFailing(tally) ? "strong.bad" : "span", {}, words.share(failuresOf(tally), tally.calls));
}

/** @param {Tally} tally */
function codesCell(tally) {
  const codes = codesOf(tally).map(({ code, count }) =>
    badge(isFailure(code) ? "bad" : "muted", `${words.number(count)} ${code}`));
  return codes.length > 0 && h("span", {}, ...codes.flatMap((code) => [code, " "]));
}

/**
 * @param {Tally} tally
 * @param {number} share
 * @param {Period} period
 */
function quantileCell(tally, share, { bounds }) {
  const bucket = bucketOfQuantile(tally, share);
  if (bucket === null) return "–";
  if (bucket === bounds.length) return `> ${words.duration(1000 * bounds[bucket - 1])}`;
  return `≤ ${words.duration(1000 * bounds[bucket])}`;
}

/** @param {Tally} total */
function totalCell(total) {
  return `${words.count(total.calls, "call")}, ${words.number(failuresOf(total))} failed`;
}
