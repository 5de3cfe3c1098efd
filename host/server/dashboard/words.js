// How figures and changes are written.

/** @import { Change, Scope, Stage, Version } from "./api.js" */

const SHORT_DIGEST_LENGTH = "sha256:".length + 12;
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** @param {number | null} value */
export const number = (value) => (value === null ? "–" : NUMBER.format(value));

/** @param {string} noun */
export const plural = (noun) => `${noun}s`;

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${value === 1 ? noun : plural(noun)}`;

/** @param {number} perSecond */
export const rate = (perSecond) => number(perSecond < 10 ? perSecond : Math.round(perSecond));

/**
 * @param {number} part
 * @param {number} whole
 */
export const share = (part, whole) => (whole === 0 ? "–" : `${((100 * part) / whole).toFixed(1)} %`);

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return "–";
  if (ms < 10) return `${number(ms)} ms`;
  if (ms < 1000) return `${number(Math.round(ms))} ms`;
  if (ms < 120_000) return `${number(Math.round(ms / 10) / 100)} s`;
  return `${number(Math.round(ms / 6000) / 10)} min`;
}

/** @param {number} at */
export const clock = (at) => CLOCK.format(at);

/** @param {number} at */
export const moment = (at) => `${DAY.format(at)} ${clock(at)}`;

/** @param {string} digest */
export const shortDigest = (digest) => digest.slice(0, SHORT_DIGEST_LENGTH);

/** @param {Version} version */
export const version = ({ name, number }) => `${name} v${number}`;

/** @param {string} name The name is empty for a call that names no namespace. */
export const namespace = (name) => name || "(none)";

/** @param {Scope} scope */
export const scope = ({ namespace, queue }) => `${namespace}/${queue}`;

/** @param {Stage} stage */
export const stage = (stage) => (stage === "shadow" ? "shadow" : `canary at ${stage.canary} %`);

/** @param {Change} entry */
export function change(entry) {
  switch (entry.change) {
    case "uploaded":
    case "promoted":
      return `${entry.change} ${version(entry.active)}`;
    case "staged":
      return `started ${version(entry.candidate)} as a ${stage(entry.stage)}`;
    case "rolled_back":
      return `rolled back v${entry.from}, leaving ${version(entry.active)} active`;
    case "withdrawn":
      return `withdrew v${entry.from}: ${entry.reason}`;
    case "superseded":
      return `dropped the candidate, v${entry.from}`;
    case "unbarred":
      return `unbarred ${shortDigest(entry.digest)}`;
    case "unbound":
      return "ended the binding";
    default:
      return entry.change;
  }
}

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export const failure = (error) => (error instanceof Error ? error.message : String(error));
