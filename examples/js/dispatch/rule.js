// The policy's logic. It imports nothing from the host, so it runs and is tested anywhere.

/**
 * @typedef {object} Settings
 * @property {number} tasks The most tasks that a worker runs at once.
 */

/** @type {Readonly<Settings>} */
export const DEFAULTS = { tasks: 50 };

const LARGEST_SETTING = 2 ** 32 - 1;

/**
 * Reads a JSON object. Throws an error that names the first bad setting.
 * @param {string} text
 * @returns {Settings}
 */
export function parseSettings(text) {
  const given = JSON.parse(text);
  const known = Object.keys(DEFAULTS);
  for (const [key, value] of Object.entries(given)) {
    if (!known.includes(key)) {
      throw new Error(`unknown setting \`${key}\`, expected one of: ${known.join(", ")}`);
    }
    if (!Number.isInteger(value) || value < 1 || value > LARGEST_SETTING) {
      throw new Error(`\`${key}\` must be a whole number from 1 to ${LARGEST_SETTING}, not ${JSON.stringify(value)}`);
    }
  }
  return { ...DEFAULTS, ...given };
}

/** @param {{ inFlight: number, recentFailures: number }} worker */
export function rank(worker) {
  // A worker that fails at once would look idle, so its failures count as load.
  return worker.inFlight + Math.min(worker.recentFailures, 3);
}

/**
 * A task that waited longer than its poll shows that too few polls are upstream.
 * @param {number} floor
 * @param {{ taskWaitMs: number, pollWaitMs: number }} task
 */
export function nextFloor(floor, task) {
  return task.taskWaitMs > task.pollWaitMs ? Math.min(floor + 1, LARGEST_SETTING) : Math.floor(floor / 2);
}
