// The recent past of each fleet and stream. The host keeps none, so the page gathers it.

export const WINDOW_MS = 300_000;
/** Cards are ranked by their worst figure of this long, so that they do not change places at every reading. */
const PEAK_MS = 10_000;

/** @typedef {{at: number, values: Map<string, number>}} Sample */

export class Timelines {
  /** @type {Map<string, Sample[]>} */
  #samples = new Map();

  /**
   * Adds a sample to each of the given timelines, and forgets all others.
   * @param {number} at
   * @param {Map<string, Map<string, number>>} valuesByKey
   */
  record(at, valuesByKey) {
    const samples = new Map();
    for (const [key, values] of valuesByKey) {
      const recent = this.get(key).filter((old) => old.at > at - WINDOW_MS && old.at < at);
      samples.set(key, [...recent, { at, values }]);
    }
    this.#samples = samples;
  }

  /** @param {string} key */
  get(key) {
    return this.#samples.get(key) ?? [];
  }

  /**
   * Returns the highest recent value of this name, or 0.
   * @param {string} key
   * @param {string} name
   */
  peak(key, name) {
    const samples = this.get(key);
    const recent = samples.filter((sample) => sample.at > samples[samples.length - 1].at - PEAK_MS);
    return Math.max(0, ...recent.map((sample) => sample.values.get(name) ?? 0));
  }
}
