import assert from "node:assert/strict";
import { test } from "node:test";

import { parseSettings, shouldWithhold } from "./rule.js";

/**
 * @param {number} proposed
 * @param {{ reported: number, sent?: number }} pool
 */
function withholds(proposed, { reported, sent = 0 }) {
  return shouldWithhold({ pollers: 10 }, proposed, { reportedTarget: reported, sentSinceReport: sent });
}

test("a pool grows up to the limit", () => {
  assert.equal(withholds(+1, { reported: 9 }), false);
  assert.equal(withholds(+1, { reported: 10 }), true);
});

test("deltas sent since the report count", () => {
  assert.equal(withholds(+1, { reported: 8, sent: 2 }), true);
  assert.equal(withholds(+1, { reported: 10, sent: -1 }), false);
});

test("only growth is withheld", () => {
  assert.equal(withholds(0, { reported: 20 }), false);
  assert.equal(withholds(-1, { reported: 20 }), false);
});

test("a setting overrides its default", () => {
  assert.deepEqual(parseSettings("{}"), { pollers: 50 });
  assert.deepEqual(parseSettings('{"pollers": 8}'), { pollers: 8 });
});

test("an unknown key is named", () => {
  assert.throws(() => parseSettings('{"polers": 8}'), /unknown setting `polers`/);
});

test("a bad value is named", () => {
  for (const value of ["0", "1.5", "4294967296", '"8"', "true", "null"]) {
    assert.throws(() => parseSettings(`{"pollers": ${value}}`), new RegExp(`\`pollers\` must be .*, not ${value}`));
  }
});
