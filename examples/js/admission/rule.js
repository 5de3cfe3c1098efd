// The policy's logic. It imports nothing from the host, so it runs and is tested anywhere.

/**
 * @typedef {object} Settings
 * @property {number} rate The calls that add work, for each tenant and second.
 */

/** @type {Readonly<Settings>} */
export const DEFAULTS = { rate: 50 };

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
 * A call that names no team belongs to its namespace, so leaving the header out escapes no limit.
 * @param {string | null} team
 * @param {string} namespace
 */
export function tenantOf(team, namespace) {
  return team ? team.toLowerCase() : namespace;
}
