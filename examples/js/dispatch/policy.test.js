import assert from "node:assert/strict";
import { test } from "node:test";

import { nextFloor, parseSettings, rank } from "./rule.js";

test("a worker that fails ranks behind a busy one", () => {
  assert.ok(rank({ inFlight: 1, recentFailures: 0 }) < rank({ inFlight: 0, recentFailures: 2 }));
});

test("the floor rises while tasks wait for polls", () => {
  assert.equal(nextFloor(4, { taskWaitMs: 900, pollWaitMs: 5 }), 5);
  assert.equal(nextFloor(4, { taskWaitMs: 5, pollWaitMs: 900 }), 2);
});

test("a setting overrides its default", () => {
  assert.deepEqual(parseSettings("{}"), { tasks: 50 });
  assert.deepEqual(parseSettings('{"tasks": 8}'), { tasks: 8 });
});

test("an unknown key is named", () => {
  assert.throws(() => parseSettings('{"taks": 8}'), /unknown setting `taks`/);
});

test("a bad value is named", () => {
  for (const value of ["0", "1.5", "4294967296", '"8"', "true", "null"]) {
    assert.throws(() => parseSettings(`{"tasks": ${value}}`), new RegExp(`\`tasks\` must be .*, not ${value}`));
  }
});
