// The recent past of each fleet and stream. The host keeps none, so the page gathers it.

export const WINDOW_MS = 300_000;

/** @typedef {{at: number, values: Map<string, number>}} Sample */

export class Timelines {
  /** @type {Map<string, Sample[]>} */
  #samples = new Map();

  /** Adds a sample to each subject, and forgets those that are gone. @param {number} at @param {[string, Map<string, number>][]} subjects */
  record(at, subjects) {
    const recent = (/** @type {string} */ key) => this.get(key).filter((old) => old.at > at - WINDOW_MS && old.at < at);
    this.#samples = new Map(subjects.map(([key, values]) => [key, [...recent(key), { at, values }]]));
  }

  /** @param {string} key */
  get(key) {
    return this.#samples.get(key) ?? [];
  }
}
