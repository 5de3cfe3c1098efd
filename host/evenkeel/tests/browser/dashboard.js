// Uploads, promotes and rolls back from the dashboard, in Chromium. `need_browser` in scripts/tools.sh sets it up.
// It is CommonJS, which Node 20 runs with no package.json.

const assert = require("node:assert/strict");
const path = require("node:path");

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

const TIMEOUT_MS = 60_000;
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

/**
 * Waits until the page has been drawn again. Its second poll starts only after the first is drawn.
 * @param {Page} page
 */
async function waitForRefresh(page) {
  await page.waitForRequest("**/v1/fleets");
  await page.waitForRequest("**/v1/fleets");
}

/** @type {(parent: Page | Locator, name: string) => Locator} */
const button = (parent, name) => parent.getByRole("button", { name, exact: true });

/** @type {(page: Page, name: string) => Locator} */
const dialogButton = (page, name) => button(page.getByRole("dialog"), name);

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
  await rollBack(page, original);
}

/**
 * @param {Page} page
 * @param {string} identity
 */
async function findWorker(page, identity) {
  await page.getByLabel("Filter fleets").fill(identity);
  await page.locator("#fleets").getByText(identity, { exact: true }).first().waitFor();
  await page.locator("#fleets").getByRole("button", { name: /worker/ }).first().click();
  await page.getByRole("cell", { name: identity }).first().waitFor();
  assert.equal(await page.locator("script").count(), 1, "a name became an element");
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
 * @param {string} original The version that is to be active again.
 */
async function rollBack(page, original) {
  await button(page, "Roll back the poller policy").click();
  await dialogButton(page, "Roll back").click();

  await waitForActive(page, original);
  await waitForLogged(page, "#history", "rolled back from");
  await waitForLogged(page, "#audit", "POST /v1/policies/poller/rollback");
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

/**
 * Returns a list that gathers whatever goes wrong in the page.
 * @param {Page} page
 */
function watchForProblems(page) {
  /** @type {string[]} */
  const problems = [];
  page.on("pageerror", (error) => problems.push(`page error: ${error.stack}`));
  page.on("dialog", (dialog) => {
    problems.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  // Chromium logs each violation of the content security policy as an error.
  page.on("console", (message) => {
    if (message.type() === "error") problems.push(`console: ${message.text()}`);
  });
  return problems;
}

async function main() {
  const [url, token, policy, identity] = process.argv.slice(2);
  const { EVENKEEL_CHROMIUM, EVENKEEL_NODE_MODULES } = process.env;
  assert(identity, "usage: node dashboard.js URL TOKEN POLICY.wasm IDENTITY");
  assert(EVENKEEL_CHROMIUM && EVENKEEL_NODE_MODULES, "source scripts/tools.sh and run need_browser first");

  /** @type {typeof import("playwright-core")} */
  const { chromium } = require(path.resolve(EVENKEEL_NODE_MODULES, "playwright-core"));
  const browser = await chromium.launch({ executablePath: EVENKEEL_CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  const problems = watchForProblems(page);

  try {
    const response = await page.goto(url);
    assert.match(response?.headers()["content-security-policy"] ?? "", /script-src 'self'/);
    await operate(page, { token, policy, identity });
    await checkUnknownHook(page);
    assert.deepEqual(problems, []);
  } catch (error) {
    console.error(...problems, "\nThe page said:\n", await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
