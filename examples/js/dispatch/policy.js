// A dispatch policy that gives each task to the worker that has the fewest, up to a set number.

// @ts-expect-error: this module exists only inside the component.
import untypedHost from "evenkeel:dispatch/host@1.0.0";
import { DEFAULTS, nextFloor, parseSettings, rank } from "./rule.js";

/**
 * The parts of the contract's types that are used here, as componentize-qjs presents them.
 * @typedef {{ tag: "started", val: { taskWaitMs: number, pollWaitMs: number } }} Started
 * @typedef {Started | { tag: "poll" | "ended" | "tick" | "left" }} Event
 * @typedef {{ inFlight: number, recentFailures: number }} Worker
 * @typedef {{ event: Event, worker: Worker, fleet: { floor: number } }} Observation
 * @typedef {{ fleet: Uint8Array, worker: Uint8Array }} Memory
 * @typedef {{ rank: number, rankStep: number, limit: number | null, fleetLimit: number | null, floor: number }} Decision
 * @typedef {{ currentNames(): { identity: string }, log(message: string): void }} Host
 */

/** @type {Host} */
const host = untypedHost;

const NAME = "fewest-tasks";
// Raise the number when memory changes its meaning, so that the next upload starts empty.
const MEMORY_LAYOUT = `${NAME}/1`;

// Any call may run on any instance, so all other state belongs in memory.
let settings = DEFAULTS;

export const dispatch = {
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
   * @returns {{ decision: Decision, memory: Memory }}
   */
  decide({ event, worker, fleet }, memory) {
    const isFirstAtLimit = worker.inFlight >= settings.tasks && memory.worker.length === 0;
    if (isFirstAtLimit) {
      host.log(`${host.currentNames().identity} has reached ${settings.tasks} tasks`);
    }

    const floor = event.tag === "started" ? nextFloor(fleet.floor, event.val) : fleet.floor;
    return {
      decision: { rank: rank(worker), rankStep: 1, limit: settings.tasks, fleetLimit: null, floor },
      memory: isFirstAtLimit ? { fleet: memory.fleet, worker: Uint8Array.of(1) } : memory,
    };
  },
};
