// Each replication stream's lanes and lag.

import { MAX_SERIES, chart } from "./chart.js";
import { byId, h, inputById, patch } from "./dom.js";
import { changesFor } from "./hooks.js";
import { worstFirst } from "./ranking.js";
import { Timelines } from "./timeline.js";
import { badge, empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Change, LaneStatus, Receiving, Sending, Snapshot } from "./api.js" */
/** @typedef {Receiving | Sending} Stream */

const STREAMS_PER_PAGE = 6;
/** A lag under this is usual, and does not move a stream up the list. */
const MIN_NOTABLE_LAG_MS = 1000;
/** The name under which a stream's timeline has the lag of its slowest lane. */
const WORST_LAG = "worst";

const timelines = new Timelines();

/** @param {Stream} stream */
export const streamName = (stream) =>
  "local_shard" in stream
    ? `Receiving ${stream.source_cluster}/${stream.source_shard}>${stream.local_shard}`
    : `Sending ${stream.source_shard}>${stream.cluster}/${stream.shard}`;

/** @param {LaneStatus} lane */
const laneKey = ({ lane }) => JSON.stringify(lane);

/** @param {LaneStatus} lane */
const laneName = ({ lane, namespace }) =>
  typeof lane === "string" ? `shared ${lane}` : `isolated: ${namespace ?? lane.isolated}`;

/** @param {Stream} stream */
const throttledOf = (stream) => ("throttled" in stream ? stream.throttled : []);

/** @param {Stream} stream */
export const failingHolderOf = (stream) => ("held_by" in stream && stream.held_by?.failures ? stream.held_by : null);

/**
 * The shared lanes come first, as they carry every other namespace.
 * @template {LaneStatus} T
 * @param {T[]} lanes
 */
const rankLanes = (lanes) => worstFirst(lanes, ({ lane, lag_ms }) => [lane === "high", lane === "low", lag_ms]);

/**
 * The lanes stay in the host's order, so that they keep their colours.
 * @param {{lanes: LaneStatus[]}} stream
 */
function chartedLanes({ lanes }) {
  const worst = rankLanes(lanes).slice(0, MAX_SERIES);
  return lanes.filter((lane) => worst.includes(lane));
}

/**
 * @param {Snapshot} snapshot
 * @returns {Stream[]}
 */
export const streamsOf = ({ replication }) => [...replication.receiving, ...replication.sending];

/** @param {Snapshot} snapshot */
export function recordStreams(snapshot) {
  const lagsByStream = new Map();
  for (const stream of streamsOf(snapshot)) {
    const lagByLane = new Map(chartedLanes(stream).map((lane) => [laneKey(lane), lane.lag_ms]));
    lagByLane.set(WORST_LAG, Math.max(0, ...lagByLane.values()));
    lagsByStream.set(streamName(stream), lagByLane);
  }
  timelines.record(snapshot.at, lagsByStream);
}

/** @param {Snapshot} snapshot */
export function drawStreams(snapshot) {
  const streams = streamsOf(snapshot);
  for (const id of ["replication", "replication-link"]) byId(id).hidden = streams.length === 0;

  const filter = inputById("stream-filter").value.trim().toLowerCase();
  const found = streams.filter((stream) => namesIn(stream).some((name) => name?.toLowerCase().includes(filter)));
  const page = paged("streams", worstFirst(found, troubleOf), STREAMS_PER_PAGE);

  const changes = changesFor(snapshot.history, "streams");
  patch(byId("stream-list"),
    ...page.items.map((stream) => streamCard(stream, changes)),
    page.controls,
    found.length === 0 && empty("No stream matches", "Shorten the filter."));
}

/**
 * Returns every name by which the filter finds a stream.
 * @param {Stream} stream
 */
function namesIn(stream) {
  const holder = "held_by" in stream ? stream.held_by : null;
  return [
    streamName(stream),
    ...stream.lanes.flatMap((lane) => [laneName(lane), typeof lane.lane === "string" ? null : lane.lane.isolated]),
    ...throttledOf(stream).flatMap(({ id, name }) => [id, name]),
    holder?.namespace,
    holder?.namespace_id,
  ];
}

/** @param {Stream} stream */
function troubleOf(stream) {
  const lagMs = timelines.peak(streamName(stream), WORST_LAG);
  return [
    !stream.connected,
    failingHolderOf(stream) !== null,
    Math.max(lagMs, MIN_NOTABLE_LAG_MS),
    throttledOf(stream).length,
  ];
}

/**
 * @param {Stream} stream
 * @param {Change[]} changes
 */
function streamCard(stream, changes) {
  const name = streamName(stream);
  const isReceiving = "local_shard" in stream;
  return h("article.card", { "data-key": name, "aria-label": name },
    h("div.row", {},
      h("h3", {}, name),
      isReceiving && h("span.muted", {}, `${words.number(stream.applied)} applied`),
      isReceiving && stream.dead_letters > 0 && badge("warn", `${words.number(stream.dead_letters)} set aside`),
      stream.connected ? badge("good", "connected") : badge("bad", "disconnected")),
    stream.last_error && h(stream.connected ? "p.muted" : "p.bad", {}, `Last error: ${stream.last_error}`),
    chart({
      title: "Lag",
      samples: timelines.get(name),
      series: chartedLanes(stream).map((lane) => ({ key: laneKey(lane), label: laneName(lane) })),
      changes: isReceiving ? changes : [],
      minTop: 100,
      format: words.duration,
    }),
    ...(isReceiving ? receivingDetails(stream) : sendingDetails(stream)));
}

/** @param {Receiving} stream */
function receivingDetails(stream) {
  const rows = rankLanes(stream.lanes).map((lane) => [
    laneName(lane),
    words.duration(lane.lag_ms),
    words.number(lane.pending),
    String(lane.acked),
    receivingLaneState(lane),
  ]);
  const throttled = stream.throttled.map(({ id, name }) => name ?? id);
  return [
    rows.length > 0 && table("Lanes", ["Lane", "Lag", "Pending", "Acked", "State"], rows),
    throttled.length > 0 && h("p.warn", {}, `Throttled: ${throttled.join(", ")}`),
    whatHoldsTheAck(stream),
  ];
}

/** @param {{paused: string | null, retiring: boolean}} lane */
function receivingLaneState({ paused, retiring }) {
  if (paused) return h("span.warn", {}, `paused: ${paused}`);
  return retiring ? "retiring" : "flowing";
}

/** @param {Receiving} stream */
function whatHoldsTheAck({ held_by: holder }) {
  if (!holder) return h("p.muted", {}, "Nothing holds the ack.");
  const waiting = `The ack waits for task ${holder.task} of ${holder.namespace ?? holder.namespace_id}`;
  if (!holder.failures) return h("p.muted", {}, `${waiting}.`);
  return h("p.bad", {}, `${waiting}, which has failed ${words.count(holder.failures, "time")}: ${holder.last_error}`);
}

/** @param {Sending} stream */
function sendingDetails({ lanes, ready_through }) {
  const rows = rankLanes(lanes).map((lane) => [
    laneName(lane),
    words.duration(lane.lag_ms),
    words.number(lane.behind),
    String(lane.acked),
    h(lane.state === "paused" ? "span.warn" : "span", {}, lane.state.replace("-", " ")),
  ]);
  return [
    rows.length > 0 && table("Lanes", ["Lane", "Lag", "Behind", "Acked", "State"], rows),
    ready_through !== null && h("p.muted", {}, `The receiver has every live task through ${ready_through}.`),
  ];
}
