// An operator changes the policies of a real host from the dashboard.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");

const { button, checkLayout, dialogButton, problemTitles, runScript, waitForRefresh } = require("./browser.js");

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */
/** @typedef {(route: string, body?: object) => Promise<void>} Post Changes the host behind the page's back. */

const WEIGHTS = '{"weights":[{"identity":"*","weight":3}]}';
const MAX_TABS = 60;

/** @param {Locator} target */
const hasFocus = async (target) => (await target.and(target.page().locator(":focus")).count()) === 1;

/** @param {Locator} target */
async function tabTo(target) {
  await target.waitFor();
  for (let presses = 0; !(await hasFocus(target)); presses += 1) {
    assert(presses < MAX_TABS, `the keyboard cannot reach ${target}`);
    await target.page().keyboard.press("Tab");
  }
}

/** @param {Page} page */
const pollerCard = (page) => page.getByRole("article", { name: "Poller hook" });

/** @type {(page: Page, version: string) => Promise<void>} */
const waitForActive = (page, version) =>
  pollerCard(page).getByRole("heading", { name: `Poller: ${version}`, exact: true }).waitFor();

/** @type {(page: Page, log: string, text: string) => Promise<void>} */
const waitForLogged = (page, log, text) => page.locator(log).getByText(text).first().waitFor();

/**
 * @param {Page} page
 * @param {{token: string, policy: string, identity: string}} inputs
 */
async function operate(page, { token, policy, identity }) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await findWorker(page, identity);

  const heading = await pollerCard(page).getByRole("heading").innerText();
  const original = heading.replace("Poller: ", "");
  const candidate = await uploadShadow(page, policy);
  await waitForActive(page, original);
  await waitForLogged(page, "#history", `started ${candidate} as a shadow`);

  await promoteByKeyboard(page, candidate);
  await rollBack(page, candidate, original);
}

/**
 * @param {Page} page
 * @param {string} identity
 */
async function findWorker(page, identity) {
  await page.getByLabel("Filter fleets").fill(identity);
  await page.locator("#fleets").getByText(`${identity} (large)`, { exact: true }).first().waitFor();
  await page.locator("#fleets").getByRole("button", { name: /worker/ }).first().click();
  await page.getByRole("cell", { name: identity }).first().waitFor();
}

/**
 * Returns the name and number of the new candidate.
 * @param {Page} page
 * @param {string} policy
 */
async function uploadShadow(page, policy) {
  await button(page, "Upload a policy").click();
  for (const name of ["Policy", "Hook"]) {
    assert.equal(await page.getByRole("combobox", { name }).inputValue(), "", `the ${name} list starts with a choice`);
  }
  await page.getByLabel("Component file").setInputFiles(policy);
  await page.getByRole("combobox", { name: "Hook" }).selectOption("poller");
  await page.getByRole("radio", { name: "Shadow" }).check();
  await waitForRefresh(page);
  await dialogButton(page, "Upload").click();

  await pollerCard(page).getByText("shadow", { exact: true }).waitFor();
  return pollerCard(page).locator(".candidate strong").innerText();
}

/**
 * @param {Page} page
 * @param {string} candidate
 */
async function promoteByKeyboard(page, candidate) {
  const promote = button(page, "Promote the poller candidate");
  await tabTo(promote);
  await waitForRefresh(page);
  assert(await hasFocus(promote), "a refresh took the focus");
  await page.keyboard.press("Enter");
  await tabTo(dialogButton(page, "Promote"));
  await page.keyboard.press("Enter");

  await waitForActive(page, candidate);
  assert.equal(await promote.count(), 0, "the candidate is still shown");
  await waitForLogged(page, "#history", `promoted ${candidate}`);
}

/**
 * @param {Page} page
 * @param {string} active
 * @param {string} original The version that is to be active again.
 */
async function rollBack(page, active, original) {
  await button(page, "Roll back the poller policy").click();
  await page.getByRole("dialog").getByText(`from ${active} to the built-in default, v0?`).waitFor();
  await dialogButton(page, "Roll back").click();

  await waitForActive(page, original);
  await waitForLogged(page, "#history", `leaving ${original} active`);
  await waitForLogged(page, "#audit", "POST /v1/policies/poller/rollback");
}

/**
 * @param {Page} page
 * @param {Post} post
 */
async function uploadWeightsPastAConflict(page, post) {
  const dialog = page.getByRole("dialog");
  await button(page, "Upload a policy").click();
  await dialog.getByRole("combobox", { name: "Policy" }).selectOption("fair-share");
  await dialog.getByLabel("Settings").fill("[]");
  await dialogButton(page, "Upload").click();
  await dialog.getByText("the settings must be a JSON object").waitFor();

  await post("policies", { builtin: "fair-share" });
  await dialog.getByLabel("Settings").fill(WEIGHTS);
  await dialogButton(page, "Upload").click();
  await dialog.getByText("has changed meanwhile").waitFor();
  await dialogButton(page, "Upload").click();

  await page.getByRole("group", { name: "Samples" }).getByText(/weight 1, shadow .* weight 3/).first().waitFor();
  await checkLayout(page, "shadow");
}

/** @param {Page} page */
async function turnShadowIntoCanary(page) {
  await button(page, "Start canary of the poller candidate").click();
  await page.getByLabel("Share, in percent").fill("100");
  await dialogButton(page, "Start canary").click();

  const candidate = pollerCard(page).locator(".candidate");
  await candidate.getByText("canary at 100 %").waitFor();
  assert((await candidate.innerText()).includes(WEIGHTS), "the settings are lost");
}

/**
 * @param {Page} page
 * @param {Post} post
 */
async function pauseAndBeResumed(page, post) {
  await button(page, "Pause").click();
  await dialogButton(page, "Pause").click();
  await button(page, "Resume").waitFor();
  await waitForRefresh(page);
  assert.match(await page.locator("#outcome").innerText(), /^\d\d:\d\d:\d\d Poller: paused/);

  await post("policies/resume");
  await button(page, "Pause").waitFor();
  assert.equal(await page.locator("#outcome").innerText(), "");
}

/**
 * @param {Page} page
 * @param {string} store
 */
async function pauseWithoutAStore(page, store) {
  // Permissions do not stop root, but a file where the directory was does.
  const aside = path.join(path.dirname(store), "aside");
  fs.renameSync(store, aside);
  fs.writeFileSync(store, "");

  await button(page, "Pause").click();
  await dialogButton(page, "Pause").click();
  await page.locator("#outcome").getByText(/^\d\d:\d\d:\d\d Paused, but not saved/).waitFor();
  const problem = problemTitles(page).getByText("Paused, but not saved");
  await problem.waitFor();

  fs.rmSync(store);
  fs.renameSync(aside, store);
  await problem.waitFor({ state: "detached" });
  assert.equal(await page.locator("#outcome").innerText(), "");
}

/**
 * Adds a hook with a canary to the host's status, and checks that the page draws it with no wording of its own.
 * @param {Page} page
 */
async function checkUnknownHook(page) {
  await page.route("**/v1/policies", async (route) => {
    const response = await route.fetch();
    const status = await response.json();
    const vitals = { faults: 0, imbalance: null, wait_ms: null, lag_ms: 5 };
    const canary = { selected: [{ name: "one", before: vitals, now: vitals }], selected_count: 1, rest: vitals, rest_count: 9 };
    const counts = { decisions: 0, faults: 0, mean_fuel: 0, most_fuel: 0 };
    const scope = { namespace: "*", queue: "*" };
    const candidate = { ...status.poller.active, ...counts, scope, stage: { canary: 10 }, guards: {}, canary };
    await route.fulfill({ response, json: { ...status, novel: { ...status.poller, candidate } } });
  });

  const card = page.getByRole("article", { name: "Novel hook" });
  await button(card, "Promote the novel candidate").waitFor();
  await card.getByText("It rules 1 subject.").waitFor();
  await card.getByRole("cell", { name: "5 ms → 5 ms" }).waitFor();

  await button(page, "Upload a policy").click();
  const choices = await page.getByRole("combobox", { name: "Hook" }).getByRole("option").allTextContents();
  assert.equal(choices.at(-1), "Novel");
  await page.unrouteAll({ behavior: "wait" });
}

runScript(async (page) => {
  const [url, token, policy, identity, store] = process.argv.slice(2);
  assert(store, "usage: node dashboard.js URL TOKEN POLICY.wasm IDENTITY STORE_DIRECTORY");
  /** @type {Post} */
  const post = async (route, data = {}) => {
    const response = await page.request.post(`${url}v1/${route}`, { data, headers: { authorization: `Bearer ${token}` } });
    assert(response.ok(), await response.text());
  };

  const response = await page.goto(url);
  assert.match(response?.headers()["content-security-policy"] ?? "", /script-src 'self'/);
  await operate(page, { token, policy, identity });
  await uploadWeightsPastAConflict(page, post);
  await turnShadowIntoCanary(page);
  await pauseAndBeResumed(page, post);
  await pauseWithoutAStore(page, store);
  await checkUnknownHook(page);
});
