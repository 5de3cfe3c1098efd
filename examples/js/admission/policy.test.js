import assert from "node:assert/strict";
import { test } from "node:test";

import { parseSettings, tenantOf } from "./rule.js";

test("the header names the tenant, or else the namespace does", () => {
  assert.equal(tenantOf("Billing", "shop"), "billing");
  assert.equal(tenantOf(null, "shop"), "shop");
});

test("a setting overrides its default", () => {
  assert.deepEqual(parseSettings("{}"), { rate: 50 });
  assert.deepEqual(parseSettings('{"rate": 8}'), { rate: 8 });
});

test("an unknown key is named", () => {
  assert.throws(() => parseSettings('{"rat": 8}'), /unknown setting `rat`/);
});

test("a bad value is named", () => {
  for (const value of ["0", "1.5", "4294967296", '"8"', "true", "null"]) {
    assert.throws(() => parseSettings(`{"rate": ${value}}`), new RegExp(`\`rate\` must be .*, not ${value}`));
  }
});
