// A relay's buffer, and each namespace's lag in it.

import { MAX_SERIES, chart } from "./chart.js";
import { byId, h, patch } from "./dom.js";
import { changesFor } from "./hooks.js";
import { worstFirst } from "./ranking.js";
import { Timelines } from "./timeline.js";
import { badge, empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Backlog, Relay, RelayedStream, Snapshot } from "./api.js" */

const NAMESPACES_PER_PAGE = 10;
const TIMELINE = "relay";
const MIB = 1 << 20;

const timelines = new Timelines();

/** @param {Relay} relay */
const rankNamespaces = ({ namespaces }) => worstFirst(namespaces, ({ buffered, lag_ms }) => [buffered, lag_ms]);

/**
 * The namespaces stay in the host's order, so that they keep their colours.
 * @param {Relay} relay
 */
function chartedNamespaces(relay) {
  const worst = rankNamespaces(relay).slice(0, MAX_SERIES);
  return relay.namespaces.filter((namespace) => worst.includes(namespace));
}

/**
 * Says what keeps a stream from flowing, if anything does.
 * @param {RelayedStream} stream
 */
export function troubleOf({ source_connected, target_connected, stuck_task, stuck_namespace, last_error }) {
  if (!target_connected) return "The target is not connected.";
  if (!source_connected) return words.capitalized(last_error ?? "the source has not answered yet.");
  return stuck_task === null ? null : `The target's ack has stopped at task ${stuck_task} of ${stuck_namespace}.`;
}

/** @param {Snapshot} snapshot */
export function recordRelay({ replication: { relay }, at }) {
  if (!relay) return;
  const lags = new Map(chartedNamespaces(relay).map(({ id, lag_ms }) => [id, lag_ms]));
  timelines.record(at, new Map([[TIMELINE, lags]]));
}

/** @param {Snapshot} snapshot */
export function drawRelay({ replication: { relay }, history }) {
  for (const id of ["relay", "relay-link"]) byId(id).hidden = !relay;
  // A relay serves no workers.
  for (const id of ["fleets", "fleets-link"]) byId(id).hidden = Boolean(relay);
  if (!relay) return;
  if (relay.streams.length === 0) {
    patch(byId("relay-card"), empty("No stream yet", "Give the target cluster this relay's address as its source's."));
    return;
  }

  const flowing = relay.streams.filter((stream) => troubleOf(stream) === null).length;
  const page = paged("relayed", rankNamespaces(relay), NAMESPACES_PER_PAGE);
  const rows = page.items.map((namespace) =>
    row(namespace.name ?? namespace.id, namespace, namespace.throttled ? h("span.warn", {}, "last: throttled") : "first"));
  if (relay.low.buffered + relay.low.in_flight > 0) rows.push(row("(all)", relay.low, "last: LOW priority"));

  patch(byId("relay-card"), h("article.card", {},
    h("div.row", {},
      h("h3", {}, `Buffer: ${words.rate(relay.buffer_bytes / MIB)} of ${words.number(relay.max_buffer_bytes / MIB)} MiB`),
      h("span.muted", {}, `${words.count(relay.finished, "task")} finished`),
      badge(flowing === relay.streams.length ? "good" : "bad", `${flowing} of ${relay.streams.length} streams flow`)),
    chart({
      title: "Lag",
      samples: timelines.get(TIMELINE),
      series: chartedNamespaces(relay).map(({ id, name }) => ({ key: id, label: name ?? id })),
      changes: changesFor(history, "streams"),
      minTop: 2000,
      format: words.duration,
    }),
    rows.length > 0 && table("Relayed namespaces", ["Namespace", "Buffered", "In flight", "Lag", "Goes"], rows),
    page.controls));
}

/**
 * @param {string} name
 * @param {Backlog} backlog
 * @param {import("./dom.js").Child} goes
 */
function row(name, { buffered, in_flight, lag_ms }, goes) {
  return [name, words.number(buffered), words.number(in_flight), words.duration(lag_ms), goes];
}
