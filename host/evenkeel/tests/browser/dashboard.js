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

/** The second poll starts only after the first is drawn. @param {Page} page */
async function refreshed(page) {
  await page.waitForRequest("**/v1/fleets");
  await page.waitForRequest("**/v1/fleets");
}

/** @param {Page} page @param {string} token @param {string} policy @param {string} identity */
async function operate(page, token, policy, identity) {
  const button = (/** @type {string} */ name) => page.getByRole("button", { name, exact: true });
  const confirm = (/** @type {string} */ name) => page.getByRole("dialog").getByRole("button", { name, exact: true });
  const hook = page.getByRole("article", { name: "Poller hook" });
  const active = (/** @type {string} */ version) => hook.getByRole("heading", { name: `Poller: ${version}`, exact: true });
  const logged = (/** @type {string} */ log, /** @type {string} */ text) => page.locator(log).getByText(text).first().waitFor();

  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByLabel("Filter fleets").fill(identity);
  await page.locator("#fleets").getByText(identity, { exact: true }).first().waitFor();
  await page.locator("#fleets").getByRole("button", { name: /worker/ }).first().click();
  await page.getByRole("cell", { name: identity }).first().waitFor();
  assert.equal(await page.locator("script").count(), 1, "a name became an element");
  const before = (await hook.getByRole("heading").innerText()).replace("Poller: ", "");

  await button("Upload a policy").click();
  await page.getByLabel("Component file").setInputFiles(policy);
  await page.getByRole("combobox", { name: "Hook" }).selectOption("poller");
  await page.getByRole("radio", { name: "Shadow" }).check();
  await refreshed(page);
  await confirm("Upload").click();
  await hook.getByText("shadow", { exact: true }).waitFor();
  const candidate = await hook.locator(".candidate strong").innerText();
  await active(before).waitFor();
  await logged("#history", `started ${candidate} as a shadow`);

  const promote = button("Promote the poller candidate");
  await tabTo(promote);
  await refreshed(page);
  assert(await hasFocus(promote), "a refresh took the focus");
  await page.keyboard.press("Enter");
  await tabTo(confirm("Promote"));
  await page.keyboard.press("Enter");
  await active(candidate).waitFor();
  assert.equal(await promote.count(), 0, "the candidate is still shown");
  await logged("#history", `promoted ${candidate}`);

  await button("Roll back the poller policy").click();
  await confirm("Roll back").click();
  await active(before).waitFor();
  await logged("#history", "rolled back from");
  await logged("#audit", "POST /v1/policies/poller/rollback");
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
  /** @type {string[]} */
  const problems = [];
  try {
    page.setDefaultTimeout(TIMEOUT_MS);
    page.on("pageerror", (error) => problems.push(`page error: ${error.stack}`));
    page.on("dialog", (dialog) => {
      problems.push(`dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    // Chromium logs each violation of the content security policy as an error.
    page.on("console", (message) => message.type() === "error" && problems.push(`console: ${message.text()}`));
    const response = await page.goto(url);
    assert.match(response?.headers()["content-security-policy"] ?? "", /script-src 'self'/);
    await operate(page, token, policy, identity);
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
