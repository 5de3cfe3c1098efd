// What the browser tests share. `need_browser` in scripts/tools.sh sets up Chromium and Playwright.
// They are CommonJS, which Node 20 runs with no package.json.

const assert = require("node:assert/strict");
const path = require("node:path");

/** @typedef {import("playwright-core").Browser} Browser */
/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

const TIMEOUT_MS = 60_000;
const DESKTOP = { width: 1280, height: 900 };
const PHONE = { width: 390, height: 844 };

function launch() {
  const { EVENKEEL_CHROMIUM, EVENKEEL_NODE_MODULES } = process.env;
  assert(EVENKEEL_CHROMIUM && EVENKEEL_NODE_MODULES, "source scripts/tools.sh and run need_browser first");

  /** @type {typeof import("playwright-core")} */
  const { chromium } = require(path.resolve(EVENKEEL_NODE_MODULES, "playwright-core"));
  return chromium.launch({ executablePath: EVENKEEL_CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Runs steps in a new page, and fails if anything goes wrong in it.
 * @param {Browser} browser
 * @param {(page: Page) => Promise<void>} steps
 */
async function inPage(browser, steps) {
  const page = await browser.newPage({ viewport: DESKTOP });
  page.setDefaultTimeout(TIMEOUT_MS);
  const problems = watchForProblems(page);
  try {
    await steps(page);
    assert.equal(await page.locator("script, img").count(), 1, "a name became an element");
    assert.deepEqual(problems, []);
  } catch (error) {
    console.error(...problems, "\nThe page said:\n", await page.locator("body").innerText());
    throw error;
  } finally {
    await page.close();
  }
}

/**
 * Runs a script's steps in a browser of their own. A failure ends the process with an error.
 * @param {(page: Page) => Promise<void>} steps
 */
async function runScript(steps) {
  const browser = await launch();
  try {
    await inPage(browser, steps);
  } finally {
    await browser.close();
  }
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
  // Chromium logs as an error each violation of the content security policy, and each call that the API refuses.
  page.on("console", (message) => {
    const isRefusedCall = message.location().url.includes("/v1/");
    if (message.type() === "error" && !isRefusedCall) problems.push(`console: ${message.text()}`);
  });
  return problems;
}

/**
 * Waits until the page has been drawn again. Its second poll starts only after the first is drawn.
 * @param {Page} page
 */
async function waitForRefresh(page) {
  await page.waitForRequest("**/v1/fleets");
  await page.waitForRequest("**/v1/fleets");
}

/**
 * Checks that no text is cut off or needs scrolling sideways, on a desktop and on a phone. If EVENKEEL_SCREENSHOTS
 * names a directory, it also saves a picture of each there.
 * @param {Page} page
 * @param {string} name
 */
async function checkLayout(page, name) {
  for (const size of [PHONE, DESKTOP]) {
    await page.setViewportSize(size);
    const directory = process.env.EVENKEEL_SCREENSHOTS;
    if (directory) await page.screenshot({ path: path.join(directory, `${name}-${size.width}.png`), fullPage: true });
    assert.deepEqual(await page.evaluate(findCutText), [], `cut off at ${size.width} px`);
  }
}

/** This runs in the page. */
function findCutText() {
  const { document } = globalThis;
  const parts = Array.from(document.querySelectorAll("main :is(td, text, p, button, input, .legend > span)"));
  const isCut = (/** @type {Element} */ part) => {
    const box = part.getBoundingClientRect();
    const frame = (part.closest(".card") ?? document.body).getBoundingClientRect();
    return box.width > 0 && (box.left < frame.left || box.right > frame.right);
  };
  return parts.filter(isCut).map((part) => part.textContent);
}

/** @type {(parent: Page | Locator, name: string) => Locator} */
const button = (parent, name) => parent.getByRole("button", { name, exact: true });

/** @type {(page: Page, name: string) => Locator} */
const dialogButton = (page, name) => button(page.getByRole("dialog"), name);

/** @type {(page: Page, name: string) => Locator} */
const card = (page, name) => page.getByRole("article", { name, exact: true });

/** @param {Page} page */
const problemTitles = (page) => page.locator(".problem > strong");

/** @type {(row: Locator, heading: string) => Locator} */
const cell = (row, heading) => row.locator(`td[data-heading="${heading}"]`);

module.exports = {
  PHONE,
  button,
  card,
  cell,
  checkLayout,
  dialogButton,
  inPage,
  launch,
  problemTitles,
  runScript,
  waitForRefresh,
};
