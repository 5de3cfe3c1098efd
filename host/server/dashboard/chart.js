// A time chart, with policy changes marked.

import { h } from "./dom.js";
import { WINDOW_MS } from "./timeline.js";
import * as words from "./words.js";

/** @import { Change } from "./api.js" */
/** @import { Sample } from "./timeline.js" */
/** @typedef {{key: string, label: string, floor?: string}} Series With `floor`, a band from that key up to `key`. */

/** One for each colour. */
export const MAX_SERIES = 6;
const MIN_SPAN_MS = 30_000;
/** A longer time with no sample breaks the line. */
const MAX_GAP_MS = 5000;
const [TOP, HEIGHT] = [20, 120];
/** In percent of the width. */
const [LEFT, WIDTH, LABEL_WIDTH] = [8, 92, 32];

/** A round number that halves well. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** The unbroken stretches that have this key. @param {Sample[]} samples @param {string} key */
function runs(samples, key) {
  /** @type {Sample[][]} */
  const found = [];
  samples.forEach((sample, index) => {
    if (!sample.values.has(key)) return;
    const before = samples[index - 1];
    if (before?.values.has(key) && sample.at - before.at <= MAX_GAP_MS) found[found.length - 1].push(sample);
    else found.push([sample]);
  });
  return found;
}

/** Where labels would collide, the newer wins. @param {Change[]} changes @param {(at: number) => number} fraction */
function marks(changes, fraction) {
  let free = Infinity;
  return changes.filter(({ at }) => fraction(Date.parse(at)) >= 0).reverse().map((change) => {
    const x = LEFT + WIDTH * Math.min(1, fraction(Date.parse(change.at)));
    const text = words.change(change);
    const isLeftward = x + LABEL_WIDTH > Math.min(free, 100);
    const hasRoom = x <= free && (!isLeftward || x > LABEL_WIDTH);
    if (hasRoom) free = isLeftward ? x - LABEL_WIDTH : x;
    const label = text.length > 26 ? `${text.slice(0, 25)}…` : text;
    const place = { x: `${x}%`, dx: isLeftward ? 3 : -3, y: TOP - 8, "text-anchor": isLeftward ? "end" : "start" };
    return h("g.mark", {},
      h("title", {}, `${words.clock(Date.parse(change.at))} ${text}`),
      h("line", { x1: `${x}%`, x2: `${x}%`, y1: TOP - 4, y2: TOP + HEIGHT + 4 }),
      hasRoom && h("text", place, isLeftward ? `${label} ▾` : `▾ ${label}`));
  });
}

/**
 * @param {{title: string, samples: Sample[], series: Series[], changes: Change[], least: number,
 *   format: (value: number) => string}} chart `least` is the lowest top of the scale.
 */
export function chart({ title, samples, series, changes, least, format }) {
  const last = samples[samples.length - 1];
  const span = Math.min(WINDOW_MS, Math.max(MIN_SPAN_MS, last.at - samples[0].at));
  const fraction = (/** @type {number} */ at) => 1 - (last.at - at) / span;
  const top = ceiling(Math.max(least, ...samples.flatMap(({ values }) => series.map(({ key }) => values.get(key) ?? 0))));
  const points = (/** @type {Sample[]} */ run, /** @type {string} */ key) =>
    run.map(({ at, values }) => `${(1000 * fraction(at)).toFixed(1)},${(100 - (100 * (values.get(key) ?? 0)) / top).toFixed(1)}`);

  const paths = series.map(({ key, floor }, index) => {
    const outline = (/** @type {Sample[]} */ run) =>
      floor ? `M${points(run, key)} ${points(run, floor).reverse()}Z` : `M${points(run, key)}h0`;
    return h(`path.s${index}.${floor ? "band" : ""}`, { d: runs(samples, key).map(outline).join("") });
  });
  const levels = [0, 0.5, 1].flatMap((share) => {
    const y = TOP + HEIGHT * (1 - share);
    return [
      h("line", { x1: `${LEFT}%`, x2: "100%", y1: y, y2: y }),
      h("text", { x: `${LEFT}%`, dx: -6, y: y + 4, "text-anchor": "end" }, format(top * share)),
    ];
  });
  const times = ["start", "middle", "end"].map((anchor, index) =>
    h("text", { x: `${LEFT + (WIDTH * index) / 2}%`, y: TOP + HEIGHT + 17, "text-anchor": anchor },
      words.clock(last.at - span * (1 - index / 2))));
  const legend = series.map(({ key, label, floor }, index) => {
    const now = [floor, key].map((name) => last.values.get(name ?? "")).flatMap((value) => (value === undefined ? [] : [format(value)]));
    return h("span", {}, h(`span.swatch.s${index}.${floor ? "band" : ""}`), h("span", {}, label), " ", h("strong", {}, now.join("–")));
  });
  const plot = { x: `${LEFT}%`, y: TOP, width: `${WIDTH}%`, height: HEIGHT, viewBox: "0 0 1000 100", preserveAspectRatio: "none", overflow: "visible" };
  return h("div", { "data-key": "chart" },
    h("svg.chart", { role: "img", "aria-label": `${title} over time` },
      ...levels, ...times, ...marks(changes, fraction), h("svg", plot, ...paths)),
    h("div.row.legend", {}, h("span.muted", {}, title), ...legend));
}
