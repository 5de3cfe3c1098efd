// Each replication stream's lanes and lag.

import { MAX_SERIES, chart } from "./chart.js";
import { byId, h, inputById, patch } from "./dom.js";
import { Timelines } from "./timeline.js";
import { badge, empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Change, LaneStatus, Receiving, Sending, Snapshot } from "./api.js" */
/** @typedef {Receiving | Sending} Stream */

const timelines = new Timelines();

/** @param {Stream} stream */
const nameOf = (stream) =>
  "local_shard" in stream
    ? `Receiving ${stream.source_cluster}/${stream.source_shard}>${stream.local_shard}`
    : `Sending ${stream.source_shard}>${stream.cluster}/${stream.shard}`;

/** @param {LaneStatus} lane */
const laneKey = ({ lane }) => JSON.stringify(lane);

/** @param {LaneStatus} lane */
const laneName = ({ lane, namespace }) =>
  typeof lane === "string" ? `shared ${lane}` : `isolated: ${namespace ?? lane.isolated}`;

/** @param {Stream} stream */
const isTroubled = (stream) => !stream.connected || ("held_by" in stream && Boolean(stream.held_by?.failures));

/** @param {Snapshot} snapshot @returns {Stream[]} */
const streamsOf = ({ replication }) => [...replication.receiving, ...replication.sending];

/** @param {Snapshot} snapshot */
export function recordStreams(snapshot) {
  timelines.record(snapshot.at, streamsOf(snapshot).map((stream) =>
    [nameOf(stream), new Map(stream.lanes.slice(0, MAX_SERIES).map((lane) => [laneKey(lane), lane.lag_ms]))]));
}

/** @param {Receiving} stream */
function receiving({ lanes, held_by: held, throttled }) {
  const rows = lanes.map((lane) => [
    laneName(lane), words.duration(lane.lag_ms), words.number(lane.pending), String(lane.acked),
    lane.paused ? h("span.warn", {}, `paused: ${lane.paused}`) : lane.retiring ? "retiring" : "flowing",
  ]);
  return [
    rows.length > 0 && table("Lanes", ["Lane", "Lag", "Pending", "Acked", "State"], rows),
    throttled.length > 0 && h("p.warn", {}, `Throttled: ${throttled.map(({ id, name }) => name ?? id).join(", ")}`),
    h(held?.failures ? "p.bad" : "p.muted", {},
      held ? `The ack waits for task ${held.task} of ${held.namespace ?? held.namespace_id}` : "Nothing holds the ack",
      held?.failures ? `, which has failed ${words.count(held.failures, "time")}: ${held.last_error}` : "."),
  ];
}

/** @param {Sending} stream */
function sending({ lanes, ready_through }) {
  const rows = lanes.map((lane) => [
    laneName(lane), words.duration(lane.lag_ms), words.number(lane.behind), String(lane.acked),
    h(lane.state === "paused" ? "span.warn" : "span", {}, lane.state.replace("-", " ")),
  ]);
  return [
    rows.length > 0 && table("Lanes", ["Lane", "Lag", "Behind", "Acked", "State"], rows),
    ready_through !== null && h("p.muted", {}, `The receiver has every live task through ${ready_through}.`),
  ];
}

/** @param {Stream} stream @param {Change[]} changes */
function card(stream, changes) {
  const name = nameOf(stream);
  const isReceiving = "local_shard" in stream;
  return h("article.card", { "data-key": name, "aria-label": name },
    h("div.row", {},
      h("h3", {}, name),
      isReceiving && h("span.muted", {}, `${words.number(stream.applied)} applied`),
      isReceiving && stream.dead_letters > 0 && badge("bad", words.count(stream.dead_letters, "dead letter")),
      stream.connected ? badge("good", "connected") : badge("bad", "disconnected")),
    stream.last_error && h(stream.connected ? "p.muted" : "p.bad", {}, `Last error: ${stream.last_error}`),
    chart({
      title: "Lag",
      samples: timelines.get(name),
      series: stream.lanes.slice(0, MAX_SERIES).map((lane) => ({ key: laneKey(lane), label: laneName(lane) })),
      changes: isReceiving ? changes : [],
      least: 100,
      format: words.duration,
    }),
    ...(isReceiving ? receiving(stream) : sending(stream)));
}

/** @param {Snapshot} snapshot */
export function drawStreams(snapshot) {
  const [streams, filter] = [streamsOf(snapshot), inputById("stream-filter").value.trim().toLowerCase()];
  const found = streams.filter((stream) =>
    [nameOf(stream), ...stream.lanes.map(laneName)].some((name) => name.toLowerCase().includes(filter)));
  const [shown, more] = paged("streams", found.sort((a, b) => Number(isTroubled(b)) - Number(isTroubled(a))), 6);
  const changes = snapshot.history.filter((entry) => entry.hook === "throttle");
  patch(byId("stream-list"),
    ...shown.map((stream) => card(stream, changes)),
    more,
    !found.length && (streams.length
      ? empty("No stream matches", "Shorten the filter.")
      : empty("No replication streams", "To receive from another cluster, start this host with ",
        h("code", {}, "--replicate-from"), ".")));
}
