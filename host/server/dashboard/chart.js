// A time chart, with policy changes marked.

import { h } from "./dom.js";
import { WINDOW_MS } from "./timeline.js";
import * as words from "./words.js";

/** @import { Change } from "./api.js" */
/** @import { Sample } from "./timeline.js" */

/**
 * @typedef {object} Series
 * @property {string} key The name of the series' value in each sample.
 * @property {string} label
 * @property {string} [floor] With this, the series is a band from the value of this key up to that of `key`.
 */

/** @typedef {(value: number) => string} Format */

/**
 * @typedef {object} Scale
 * @property {number} end The time at the right edge.
 * @property {number} span The milliseconds between the edges.
 * @property {number} top The value at the upper edge.
 */

/** The style sheet has this many colours. */
export const MAX_SERIES = 6;
const MIN_SPAN_MS = 30_000;
/** A longer time with no sample breaks the line. */
const MAX_GAP_MS = 5000;
/** Older changes keep their lines, and are in the history. */
const MAX_CHANGES_NAMED = 4;
/** The numbers of two changes would overlap if they were closer than this share of the width. */
const MIN_NUMBER_GAP = 0.03;

// These are in pixels.
const TOP = 20;
const HEIGHT = 120;

// Lines are drawn in a box of this size, which is stretched to fit.
const BOX_WIDTH = 1000;
const BOX_HEIGHT = 100;

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {Sample[]} chart.samples
 * @param {Series[]} chart.series
 * @param {Change[]} chart.changes
 * @param {number} chart.minTop The scale reaches at least this value.
 * @param {Format} chart.format
 */
export function chart({ title, samples, series, changes, minTop, format }) {
  const newest = samples[samples.length - 1];
  const values = samples.flatMap((sample) => series.map(({ key }) => sample.values.get(key) ?? 0));
  const scale = {
    end: newest.at,
    span: Math.min(WINDOW_MS, Math.max(MIN_SPAN_MS, newest.at - samples[0].at)),
    top: roundUp(Math.max(minTop, ...values)),
  };

  const box = {
    y: TOP,
    width: "100%",
    height: HEIGHT,
    viewBox: `0 0 ${BOX_WIDTH} ${BOX_HEIGHT}`,
    preserveAspectRatio: "none",
    overflow: "visible",
  };
  const paths = series.map((one, index) => h(`path.${classesOf(one, index)}`, { d: outline(one, samples, scale) }));
  const legend = series.map((one, index) =>
    samples.some((sample) => sample.values.has(one.key)) && h("span", {},
      h(`span.swatch.${classesOf(one, index)}`),
      h("span", {}, one.label),
      " ",
      h("strong", {}, valueText(one, newest, format))));

  const inView = changes.filter((change) => shareOfWidth(Date.parse(change.at), scale) >= 0);
  const named = inView.slice(-MAX_CHANGES_NAMED);

  return h("div", { "data-key": "chart" },
    h("svg.chart", { role: "img", "aria-label": `${title} over time` },
      ...valueAxis(scale, format),
      ...timeAxis(scale),
      ...changeMarks(inView, named, scale),
      h("svg", box, ...paths)),
    h("div.row.legend", {}, h("span.muted", {}, title), ...legend),
    named.length > 0 && h("div.row.legend", {}, ...named.map(changeCaption)));
}

/**
 * Rounds up to a number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  const step = [1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10;
  return step * unit;
}

/**
 * Returns where a time is, from 0 at the left edge to 1 at the right.
 * @param {number} at
 * @param {Scale} scale
 */
function shareOfWidth(at, { end, span }) {
  return 1 - (end - at) / span;
}

/**
 * @param {Series} series
 * @param {number} index
 */
function classesOf({ floor }, index) {
  return floor ? `s${index}.band` : `s${index}`;
}

/**
 * @param {Series} series
 * @param {Sample} sample
 * @param {Format} format
 */
function valueText({ key, floor }, sample, format) {
  const values = (floor ? [floor, key] : [key]).map((name) => sample.values.get(name));
  return values.filter((value) => value !== undefined).map(format).join("–");
}

/**
 * Returns the SVG path of a series.
 * @param {Series} series
 * @param {Sample[]} samples
 * @param {Scale} scale
 */
function outline({ key, floor }, samples, scale) {
  const pieces = unbrokenStretches(samples, key).map((stretch) => {
    const upper = stretch.map((sample) => point(sample, key, scale));
    // The closing `h0` lets a single sample show as a dot.
    if (!floor) return `M${upper}h0`;
    const lower = stretch.map((sample) => point(sample, floor, scale));
    return `M${upper} ${lower.reverse()}Z`;
  });
  return pieces.join("");
}

/**
 * @param {Sample} sample
 * @param {string} key
 * @param {Scale} scale
 */
function point({ at, values }, key, scale) {
  const x = BOX_WIDTH * shareOfWidth(at, scale);
  const y = BOX_HEIGHT - (BOX_HEIGHT * (values.get(key) ?? 0)) / scale.top;
  return `${x.toFixed(1)},${y.toFixed(1)}`;
}

/**
 * Groups the samples that have this key into stretches with no gap.
 * @param {Sample[]} samples
 * @param {string} key
 */
function unbrokenStretches(samples, key) {
  /** @type {Sample[][]} */
  const stretches = [];
  for (const [index, sample] of samples.entries()) {
    if (!sample.values.has(key)) continue;
    const before = samples[index - 1];
    const continuesStretch = before?.values.has(key) && sample.at - before.at <= MAX_GAP_MS;
    if (continuesStretch) stretches[stretches.length - 1].push(sample);
    else stretches.push([sample]);
  }
  return stretches;
}

/**
 * @param {Scale} scale
 * @param {Format} format
 */
function valueAxis({ top }, format) {
  return [0, 0.5, 1].flatMap((share) => {
    const y = TOP + HEIGHT * (1 - share);
    return [
      h("line", { x1: 0, x2: "100%", y1: y, y2: y }),
      h("text", { x: -6, y: y + 4, "text-anchor": "end" }, format(top * share)),
    ];
  });
}

/** @param {Scale} scale */
function timeAxis({ end, span }) {
  return ["start", "middle", "end"].map((anchor, index) => {
    const share = index / 2;
    const place = { x: `${100 * share}%`, y: TOP + HEIGHT + 17, "text-anchor": anchor };
    return h("text", place, words.clock(end - span * (1 - share)));
  });
}

/**
 * Draws a line at each change, with the number of its caption. Where numbers would collide, the newer one stays.
 * @param {Change[]} changes
 * @param {Change[]} named The changes that have a caption.
 * @param {Scale} scale
 */
function changeMarks(changes, named, scale) {
  const marks = [];
  let newerNumberAt = Infinity;
  for (const change of changes.toReversed()) {
    const at = Date.parse(change.at);
    const share = Math.min(1, shareOfWidth(at, scale));
    const hasNumber = named.includes(change) && newerNumberAt - share >= MIN_NUMBER_GAP;
    if (hasNumber) newerNumberAt = share;

    const x = `${100 * share}%`;
    marks.push(h("g.mark", {},
      h("title", {}, `${words.clock(at)} ${words.change(change)}`),
      h("line", { x1: x, x2: x, y1: TOP - 4, y2: TOP + HEIGHT + 4 }),
      hasNumber && h("text", { x, y: TOP - 8, "text-anchor": "middle" }, String(named.indexOf(change) + 1))));
  }
  return marks;
}

/**
 * A change is named below the chart, where its text can wrap.
 * @param {Change} change
 * @param {number} index
 */
function changeCaption(change, index) {
  return h("span", {},
    h("span.badge.muted", {}, String(index + 1)),
    h("span.muted", {}, ` ${words.clock(Date.parse(change.at))} `),
    words.change(change));
}
