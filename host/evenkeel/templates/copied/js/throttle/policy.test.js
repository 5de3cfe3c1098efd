import assert from "node:assert/strict";
import { test } from "node:test";

import { parseSettings, tick } from "./rule.js";

/**
 * Returns each tick's list, given its pending counts. Carries memory along as the host does.
 * @param {...Record<string, number>} ticks
 */
function run(...ticks) {
  /** @type {Uint8Array[]} */
  let memory = Object.keys(ticks[0]).map(() => new Uint8Array());
  return ticks.map((counts) => {
    const namespaces = Object.entries(counts).map(([id, pending]) => ({ id, pending }));
    const { listed, updated } = tick({ pending: 10, calm_ticks: 2 }, namespaces, memory);
    memory = updated;
    return listed;
  });
}

const FLOOD = { a: 10, b: 0 };
const CALM = { a: 9, b: 0 };

test("those at the limit are listed worst first", () => {
  assert.deepEqual(run({ a: 10, b: 9, c: 30 }), [["c", "a"]]);
});

test("a lone namespace is not listed", () => {
  assert.deepEqual(run({ a: 1000 }), [[]]);
});

test("calm ticks release a namespace", () => {
  assert.deepEqual(run(FLOOD, CALM, CALM, CALM), [["a"], ["a"], [], []]);
});

test("a relapse restarts the count", () => {
  assert.deepEqual(run(FLOOD, CALM, FLOOD, CALM, CALM), [["a"], ["a"], ["a"], ["a"], []]);
});

test("a setting overrides its default", () => {
  assert.deepEqual(parseSettings("{}"), { pending: 100, calm_ticks: 5 });
  assert.deepEqual(parseSettings('{"calm_ticks": 8}'), { pending: 100, calm_ticks: 8 });
});

test("an unknown key is named", () => {
  assert.throws(() => parseSettings('{"calm": 8}'), /unknown setting `calm`/);
});

test("a bad value is named", () => {
  for (const value of ["0", "1.5", "4294967296", '"8"', "true", "null"]) {
    assert.throws(() => parseSettings(`{"pending": ${value}}`), new RegExp(`\`pending\` must be .*, not ${value}`));
  }
});
