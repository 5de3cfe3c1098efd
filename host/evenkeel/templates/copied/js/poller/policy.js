// A poller policy that stops each pool from growing past a set number of pollers.

// @ts-expect-error: this module exists only inside the component.
import untypedHost from "evenkeel:policy/host@1.0.0";
import { DEFAULTS, parseSettings, shouldWithhold } from "./rule.js";

/**
 * The contract's types, as componentize-qjs presents them. `Host` has only the part used here.
 * @typedef {{ reportedTarget: number, sentSinceReport: number, weight: number }} Pool
 * @typedef {{ size: number, totalWeight: number, totalTarget: number }} Fleet
 * @typedef {{ proposed: number, pool: Pool, fleet: Fleet, nowMs: bigint }} Observation
 * @typedef {[bigint, bigint, bigint, bigint]} Words
 * @typedef {{ fleet: Words, pool: Words }} Memory
 * @typedef {{ tag: "forward" | "withhold" } | { tag: "replace", val: number }} Verdict
 * @typedef {{ verdict: Verdict, weight: number, memory: Memory }} Answer
 * @typedef {{ currentNames(): { identity: string }, log(message: string): void }} Host
 */

/** @type {Host} */
const host = untypedHost;

const NAME = "ceiling";
// Raise the number when memory changes its meaning, so that the next upload starts empty.
const MEMORY_LAYOUT = `${NAME}/1`;

// Any call may run on any instance, so all other state belongs in memory.
let settings = DEFAULTS;

export const poller = {
  describe() {
    return { name: NAME, memoryLayout: MEMORY_LAYOUT };
  },

  /** @param {string} text */
  configure(text) {
    settings = parseSettings(text);
  },

  /**
   * @param {Observation} seen
   * @param {Memory} memory
   * @returns {Answer}
   */
  decide({ proposed, pool }, memory) {
    if (!shouldWithhold(settings, proposed, pool)) {
      return { verdict: { tag: "forward" }, weight: pool.weight, memory };
    }

    const [withheld] = memory.pool;
    if (withheld === 0n) {
      host.log(`${host.currentNames().identity} has reached ${settings.pollers} pollers`);
    }
    return {
      verdict: { tag: "withhold" },
      weight: pool.weight,
      memory: { fleet: memory.fleet, pool: [withheld + 1n, 0n, 0n, 0n] },
    };
  },
};
