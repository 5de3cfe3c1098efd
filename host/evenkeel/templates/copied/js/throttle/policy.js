// A throttle policy that lists each namespace with too many pending tasks, until it has calmed down.

import { DEFAULTS, parseSettings, tick } from "./rule.js";

/**
 * The contract's types, as componentize-qjs presents them. `Observation` has only the part used here.
 * @typedef {{ namespaces: import("./rule.js").Namespace[] }} Observation
 * @typedef {{ shared: Uint8Array, namespaces: Uint8Array[] }} Memory
 * @typedef {{ listed: string[], memory: Memory }} Answer
 */

const NAME = "long-queue";
// Raise the number when memory changes its meaning, so that the next upload starts empty.
const MEMORY_LAYOUT = `${NAME}/1`;

// Any call may run on any instance, so all other state belongs in memory.
let settings = DEFAULTS;

export const throttle = {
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
  decide(seen, memory) {
    const { listed, updated } = tick(settings, seen.namespaces, memory.namespaces);
    return { listed, memory: { shared: memory.shared, namespaces: updated } };
  },
};
