// The policy's logic. It imports nothing from the host, so it runs and is tested anywhere.

/**
 * @typedef {object} Settings
 * @property {number} pending How many waiting tasks get a namespace listed.
 * @property {number} calm_ticks How many ticks in a row under that limit release it.
 */

/**
 * The fields read here. The contract's `namespace` record has more.
 * @typedef {{ id: string, pending: number }} Namespace
 */

/** @type {Readonly<Settings>} */
export const DEFAULTS = { pending: 100, calm_ticks: 5 };

const EMPTY = new Uint8Array();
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
 * Returns the ids to list, worst first, and each namespace's next memory.
 * @param {Settings} settings
 * @param {Namespace[]} namespaces
 * @param {Uint8Array[]} memory
 * @returns {{ listed: string[], updated: Uint8Array[] }}
 */
export function tick(settings, namespaces, memory) {
  // A lone namespace has nobody to yield to.
  if (namespaces.length < 2) {
    return { listed: [], updated: namespaces.map(() => EMPTY) };
  }

  const updated = namespaces.map(({ pending }, index) => nextMemory(settings, pending, memory[index]));
  const listed = namespaces
    .filter((_, index) => updated[index].length > 0)
    .sort((a, b) => b.pending - a.pending)
    .map(({ id }) => id);
  return { listed, updated };
}

/**
 * A listed namespace remembers its calm ticks in a row. Any other has empty memory.
 * @param {Settings} settings
 * @param {number} pending
 * @param {Uint8Array} memory
 * @returns {Uint8Array}
 */
function nextMemory(settings, pending, memory) {
  if (pending >= settings.pending) {
    return encode(0);
  }
  if (memory.length === 0) {
    return EMPTY;
  }
  const calm = decode(memory) + 1;
  return calm < settings.calm_ticks ? encode(calm) : EMPTY;
}

/** @param {number} calm */
function encode(calm) {
  const memory = new Uint8Array(4);
  new DataView(memory.buffer).setUint32(0, calm);
  return memory;
}

/** @param {Uint8Array} memory */
function decode(memory) {
  return new DataView(memory.buffer, memory.byteOffset).getUint32(0);
}
