// The policy's logic. It imports nothing from the host, so it runs and is tested anywhere.

/**
 * @typedef {object} Settings
 * @property {number} pollers The target at which a pool stops growing.
 */

/** @type {Readonly<Settings>} */
export const DEFAULTS = { pollers: 50 };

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

/**
 * @param {Settings} settings
 * @param {number} proposed
 * @param {{ reportedTarget: number, sentSinceReport: number }} pool
 * @returns {boolean}
 */
export function shouldWithhold(settings, proposed, pool) {
  // A report lags, so a burst would overshoot unless the deltas sent since then count too.
  return proposed > 0 && pool.reportedTarget + pool.sentSinceReport >= settings.pollers;
}
