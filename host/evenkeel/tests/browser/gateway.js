// What the dashboard of a real gateway shows. dashboard.rs brings about each state, and names it.

const assert = require("node:assert/strict");

const { button, card, cell, checkLayout, problemTitles, runScript } = require("./browser.js");

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

const ABOVE_ZERO = /[1-9]/;

/** @type {(page: Page, title: string, text: string) => Locator} */
const row = (page, title, text) => card(page, title).locator("tbody tr").filter({ hasText: text }).first();

/** @type {(target: Locator, text: string | RegExp) => Promise<void>} */
const waitForText = (target, text) => target.filter({ hasText: text }).first().waitFor();

/**
 * Real workers take tasks, one upstream address is broken, and a client's queries are refused.
 * @param {Page} page
 * @param {string[]} addresses
 */
async function serving(page, [good, broken]) {
  await waitForText(problemTitles(page), "Calls fail in namespace default");
  await waitForText(problemTitles(page).first(), `Upstream ${broken} is`);
  await waitForText(card(page, "Upstream addresses").locator("tbody tr").first(), broken);
  await waitForText(cell(row(page, "Upstream addresses", good), "State"), "healthy");

  await waitForText(cell(row(page, "Namespaces", "default"), "Calls/s"), ABOVE_ZERO);
  const worst = card(page, "Calls").locator("tbody tr").first();
  await waitForText(worst, /CountWorkflowExecutions.*100.0 %.*INVALID_ARGUMENT/);
  await waitForText(cell(row(page, "Calls", "RespondActivityTaskCompleted"), "Latency p99"), /≤ \d/);
  await waitForText(cell(row(page, "Long polls", "PollActivityTaskQueue"), "Wait p50"), /≤ \d/);

  const fleet = page.locator("#fleets").getByRole("article", { name: / activity$/ });
  await waitForText(fleet, /[1-9][\d.]* tasks\/s · wait [\d.]+ m?s mean/);
  await button(fleet, "2 workers").click();
  await waitForText(cell(fleet, "Open polls"), ABOVE_ZERO);
  assert(!(await page.locator("#replication").isVisible()), "a gateway has no replication to show");
  await checkLayout(page, "gateway");

  await page.getByLabel("Filter traffic").fill("pollactivity");
  assert.equal(await card(page, "Calls").count(), 0, "a long poll is among the other calls");
}

/**
 * Temporal has stopped.
 * @param {Page} page
 */
async function cutOff(page) {
  await waitForText(page.locator(".problem").first(), /^Not ready .*upstream/);
  await checkLayout(page, "cut-off");
}

/**
 * The followed file is absent, and the listener's certificate has days left.
 * @param {Page} page
 */
async function neglected(page) {
  await waitForText(page.locator(".problem"), /^Out of sync with .*absent.toml .*cannot read/);
  await waitForText(problemTitles(page), "The listener certificate expires soon");
  await checkLayout(page, "neglected");
}

/** @type {Record<string, (page: Page, details: string[]) => Promise<void>>} */
const STATES = { serving, cutOff, neglected };

runScript(async (page) => {
  const [url, token, state, ...details] = process.argv.slice(2);
  assert(state in STATES, "usage: node gateway.js URL TOKEN STATE [DETAIL...]");
  await page.goto(`${url}#token=${token}`);
  await STATES[state](page, details);
});
