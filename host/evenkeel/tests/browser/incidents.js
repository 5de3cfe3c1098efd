// The dashboard in incidents that a mock host plays.

const assert = require("node:assert/strict");
const { after, test } = require("node:test");

const { PHONE, button, card, cell, checkLayout, dialogButton, inPage, launch, problemTitles, waitForRefresh } =
  require("./browser.js");
const { EVERY_FLEET, MockHost, change, fleet, lane, load, method, pool, stream, upstream, version } =
  require("./mock-host.js");

/** @typedef {import("playwright-core").Page} Page */

const MARKUP = "<img src=x onerror=alert(1)>";
const DAY_SECONDS = 24 * 3600;

const browser = launch();
after(async () => (await browser).close());

/**
 * @param {string} name
 * @param {(page: Page, host: InstanceType<typeof MockHost>) => Promise<void>} steps
 */
function incident(name, steps) {
  test(name, async () => inPage(await browser, (page) => steps(page, new MockHost())));
}

/** @type {<T>(count: number, make: (number: number) => T) => T[]} */
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index + 1));

/** @type {(page: Page, section: string) => Promise<string | null>} */
const firstCard = (page, section) => page.locator(`#${section} article`).first().getAttribute("aria-label");

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
const rowsOf = (page, name) => card(page, name).locator("tbody tr");

/** @param {number} days */
const inDays = (days) => ({ expires_at_seconds: Math.round(Date.now() / 1000) + days * DAY_SECONDS });

incident("the flooded last of 8 shards comes first, with its worst lane charted", async (page, host) => {
  const isolated = times(7, (number) => lane({ isolated: `tenant-${number}` }, 1000 * number));
  const flooded = stream(8, { lanes: [lane("high", 20), lane("low", 0), ...isolated] });
  host.reads.replication.receiving = [...times(7, stream), flooded];
  await host.open(page);

  assert.equal(await firstCard(page, "replication"), "Receiving 1/8>8");
  assert.match(await card(page, "Receiving 1/8>8").locator(".legend").innerText(), /shared high.*tenant-7/s);
  assert.match(await rowsOf(page, "Receiving 1/8>8").nth(2).innerText(), /tenant-7/);
});

incident("the smallest of 33 queues comes first when it is the most uneven", async (page, host) => {
  const sticky = fleet("cache", [1, 50], { kind: "sticky" });
  host.reads.fleets = [...times(31, (number) => fleet(`queue-${number}`, [5, 5, 15])), sticky, fleet("small", [2, 40])];
  await host.open(page);
  assert.equal(await firstCard(page, "fleets"), "shop/small activity");
});

incident("a canary's worst fleet comes first", async (page, host) => {
  const vitals = (/** @type {number} */ imbalance) => ({ faults: 0, imbalance, wait_ms: null, lag_ms: null });
  const selected = times(20, (number) => ({ name: `queue-${number}`, before: vitals(1), now: vitals(number) }));
  const canary = { selected, selected_count: 20, rest: vitals(1), rest_count: 9 };
  const counts = { decisions: 0, faults: 0, mean_fuel: 0, most_fuel: 0 };
  host.reads.policies.poller.candidate =
    { ...version("mine", 1), ...counts, scope: EVERY_FLEET, stage: { canary: 50 }, guards: { max_faults: 0 }, canary };
  await host.open(page);
  assert.match(await rowsOf(page, "Poller hook").nth(1).innerText(), /^queue-20/);
  await checkLayout(page, "canary");
});

incident("the filter finds a throttled namespace that has no lane", async (page, host) => {
  host.reads.replication.receiving = [stream(1), stream(2, { throttled: [{ id: "4f2a", name: "Noisy" }] })];
  await host.open(page);
  for (const filter of ["noisy", "4f2a"]) {
    await page.getByLabel("Filter streams").fill(filter);
    assert.deepEqual(await page.locator("#replication h3").allInnerTexts(), ["Receiving 1/2>2"]);
  }
});

incident("a pause is pending while the host hangs, and yields to a resume that overtakes it", async (page, host) => {
  let answer = () => {};
  const answered = new Promise((resolve) => (answer = () => resolve(null)));
  host.changes["policies/pause"] = async () => {
    await answered;
    host.reads["policies/history"] = [change("paused"), change("resumed")];
    return [host.reads["policies/history"][0]];
  };
  await host.open(page);
  await button(page, "Pause").click();
  await dialogButton(page, "Pause").click();

  const pending = page.getByText(/^\d\d:\d\d:\d\d Pause is pending/);
  await waitForRefresh(page);
  assert(await pending.isVisible());
  answer();
  await pending.waitFor({ state: "detached" });
  await waitForRefresh(page);
  assert.equal(await page.locator("#outcome").innerText(), "");
});

incident("a rollback of a binding says where its fleets go", async (page, host) => {
  const binding = (/** @type {string} */ queue, /** @type {object | null} */ previous) =>
    ({ scope: { namespace: "shop", queue }, active: version("mine", 4), previous });
  host.reads.policies.poller.bindings = [binding("a", version("older", 2)), binding("b", null)];
  await host.open(page);

  await button(page, "Roll back the binding shop/a").click();
  assert.match(await page.getByRole("dialog").innerText(), /from mine v4 to older v2/);
  await dialogButton(page, "Cancel").click();
  await button(page, "Roll back the binding shop/b").click();
  assert.match(await page.getByRole("dialog").innerText(), /Give up mine v4, and end the binding/);
});

incident("workers that have gone are not counted, and being left out is explained", async (page, host) => {
  const gone = times(7, (number) => pool(`gone-${number}`, 5, { silent: true, left_out: "fixed", open_polls: 0 }));
  const twins = [pool("twin", 4, { instance_key: "aaaa" }), pool("twin", 2, { instance_key: "bbbb", left_out: "capped" })];
  const idle = { pools: gone, tasks_per_second: 0, wait: null };
  host.reads.fleets = [fleet("weighted", [4, 2], { pools: twins }), fleet("deserted", [], idle)];
  await host.open(page);

  assert.equal(await firstCard(page, "fleets"), "shop/deserted activity");
  assert(await button(card(page, "shop/deserted activity"), "0 workers, 7 silent").isVisible());
  const weighted = card(page, "shop/weighted activity");
  assert.match(await weighted.innerText(), /41 tasks\/s · wait 12 ms mean, 840 ms most · 6 open polls/);
  assert.match(await weighted.innerText(), /1 capped The policy gave it weight 0. If a weight rule/);

  await button(weighted, "2 workers").click();
  const cells = await rowsOf(page, "shop/weighted activity").first().locator("td").allInnerTexts();
  assert.deepEqual(cells.map((text) => text.trim()), ["twin (aaaa) Drain", "4", "4", "400", "66.7 %", "5", "3", "1"]);
  await checkLayout(page, "workers");
});

incident("the logs and the charts' labels can be read whole on a phone", async (page, host) => {
  const candidate = version("a-policy-with-quite-a-long-name", 12);
  host.reads["policies/history"] = [
    change("withdrawn", { from: 11, reason: "it faulted 20 times in a row: wasm trap: unreachable" }),
    change("staged", { candidate, stage: { canary: 10 } }),
  ];
  const outcome = `poller */*: uploaded; active: fair-share version 3 sha256:${"5e".repeat(32)}`;
  const at = new Date().toISOString();
  host.reads.audit = times(3, () => ({ at, token: "admin", call: "POST /v1/policies", status: 200, outcome }));
  host.reads.fleets = [fleet("orders", [4, 5])];
  host.reads.replication.receiving = [stream(1, { lanes: [lane("high", 50_000_000)] })];
  await host.open(page);
  await checkLayout(page, "logs");

  await page.setViewportSize(PHONE);
  const caption = card(page, "shop/orders activity").locator(".legend").last();
  assert.match(await caption.innerText(), /started a-policy-with-quite-a-long-name v12 as a canary at 10 %/);
  for (const sentence of [cell(page.locator("#history"), "Change").last(), cell(page.locator("#audit"), "Outcome").last()]) {
    const box = await sentence.boundingBox();
    assert(box && box.width > PHONE.width / 2, `a sentence is squeezed into ${box?.width} px`);
  }
});

incident("every problem is at the top, worst first, and as text", async (page, host) => {
  const { reads } = host;
  reads.host.not_ready = [`no upstream answers ${MARKUP}`];
  reads.host.follows = "/etc/policies.toml";
  reads.host.follow_status = { in_sync: false, problem: `cannot read it ${MARKUP}`, warnings: [] };
  reads.policies.paused_by = ["operator"];
  reads.policies.unsaved = "no space left on device";
  reads["policies/history"] = [change("withdrawn", { from: 3, reason: MARKUP })];
  reads.fleets = [
    fleet("slow", [1, 5, 9], { wait: { mean_ms: 90_000, max_ms: 200_000 } }),
    fleet(MARKUP, [80, 90], { guard_overrides: 90, recent_guard_overrides: 9 }),
  ];
  const receiving = [stream(1, { connected: false, last_error: MARKUP }), stream(2, { lanes: [lane("high", 70_000)] })];
  reads.replication = { receiving, sending: [], dead_letters: 2 };
  reads.traffic.upstreams = [upstream("10.0.0.1:7233", "healthy"), upstream("10.0.0.2:7233", "ejected", MARKUP)];
  reads.host.certificates = [{ role: "listener", ...inDays(3) }, { role: "admin", ...inDays(90) }];
  reads.traffic.methods = [
    method("shop", "PollActivityTaskQueue", [0, 0, 900, 0], { long_poll: true, failures: { CANCELLED: 300 } }),
    method(MARKUP, "PollActivityTaskQueue", [0, 0, 900, 0], { long_poll: true }),
    method(MARKUP, "StartWorkflowExecution", [10, 0, 0, 0], { failures: { RESOURCE_EXHAUSTED: 8, ALREADY_EXISTS: 2 } }),
  ];
  await host.open(page);
  await button(page, "Show more").click();

  assert.deepEqual(await problemTitles(page).allInnerTexts(), [
    "Not ready",
    "Out of sync with /etc/policies.toml",
    "Upstream 10.0.0.2:7233 is ejected",
    `Calls fail in namespace ${MARKUP}`,
    "Receiving 1/1>1 is disconnected",
    "Paused, but not saved",
    "The listener certificate expires soon",
    "Receiving 1/2>2 lags",
    "Tasks wait on shop/slow activity",
    "The host withdrew v3 of the poller policy",
    `The guard overrides the policy on shop/${MARKUP} activity`,
    "2 dead letters",
    "Workers are uneven on shop/slow activity",
    "Paused by an operator",
  ]);
  const text = await page.locator("#problem-list").innerText();
  assert(text.includes(`no upstream answers ${MARKUP}`) && text.includes(`cannot read it ${MARKUP}`));
  assert.match(text, /8 of 10 calls to StartWorkflowExecution in the last 10 s, most often with RESOURCE_EXHAUSTED/);
  assert.match(await rowsOf(page, "Upstream addresses").first().innerText(), /^10.0.0.2:7233/);
  await checkLayout(page, "problems");
});

incident("many problems of one kind do not hide another kind", async (page, host) => {
  host.reads.replication = { receiving: times(40, (shard) => stream(shard, { connected: false })), sending: [], dead_letters: 1 };
  await host.open(page);
  assert.equal(await problemTitles(page).nth(3).innerText(), "1 dead letter");
});

incident("a host that does not answer is not called well", async (page, host) => {
  await host.open(page);
  const allClear = page.getByText("reports no problem");
  assert(await allClear.isVisible());
  assert.equal(await card(page, "Upstream addresses").count(), 0);
  assert(!(await page.locator("#replication").isVisible()));

  delete host.reads.host;
  await page.getByText("Cannot reach the host").waitFor();
  assert(!(await allClear.isVisible()));
});

incident("traffic is that of the last minute, with long polls apart, and survives a restart", async (page, host) => {
  /** @type {(uptime_seconds: number, buckets: number[], unavailable: number) => void} */
  const count = (uptime_seconds, buckets, unavailable) => {
    const start = method("shop", "StartWorkflowExecution", buckets, { failures: { UNAVAILABLE: unavailable } });
    const poll = method("shop", "PollActivityTaskQueue", [0, 0, 0, uptime_seconds], { long_poll: true });
    Object.assign(host.reads.traffic, { uptime_seconds, methods: [poll, start] });
  };
  /** @type {(title: string) => Promise<string[]>} */
  const figures = async (title) => (await rowsOf(page, title).locator("td").allInnerTexts()).map((text) => text.trim());

  count(1000, [0, 0, 500, 0], 500);
  await host.open(page);
  assert.equal(await problemTitles(page).count(), 0, "old failures count as a problem");

  count(1010, [90, 10, 500, 0], 520);
  await page.getByText("Over the last 10 s").waitFor();
  assert.deepEqual(await figures("Calls"),
    ["StartWorkflowExecution", "shop", "10", "20.0 %", "20 UNAVAILABLE", "≤ 10 ms", "≤ 100 ms", "600 calls, 520 failed"]);
  assert.deepEqual(await figures("Long polls"),
    ["PollActivityTaskQueue", "shop", "1", "0.0 %", "", "> 60 s", "> 60 s", "1,010 calls, 0 failed"]);
  assert.deepEqual(await figures("Namespaces"), ["shop", "11", "18.2 %", "1,610 calls, 520 failed"]);
  assert.equal(await problemTitles(page).count(), 1);

  count(1070, [150, 10, 500, 0], 520);
  await page.getByText("Over the last 60 s").waitFor();
  assert.equal(await problemTitles(page).count(), 0);

  count(100, [7, 0, 0, 0], 0);
  await page.getByText("Over the last 0 s").waitFor();
  count(102, [11, 0, 0, 0], 0);
  await page.getByText("Over the last 2 s").waitFor();
  assert.equal(await cell(rowsOf(page, "Calls"), "Calls/s").innerText(), "2");
});

incident("a failing worker comes first, and is drained and resumed", async (page, host) => {
  const pools = [
    pool("steady", 5, { load: load(1, { limit: 2 }) }),
    pool("java", 5, { estimated: true, load: load(2, { limit: 2 }) }),
    pool(MARKUP, 5, { load: load(0, { limit: 0, failed: 30, timed_out: 1, recent_failures: 31 }) }),
  ];
  host.reads.fleets = [fleet("emails", [5, 5, 5, 5]), fleet("orders", [5, 5, 5], { pools, load: load(3) })];
  const drain = { identity: MARKUP, workers: 1, upstream_polls: 2, in_flight: 1, done: false };
  /** @type {(drains: object[]) => () => Promise<object>} */
  const leaving = (drains) => async () => {
    host.reads["workers/drains"] = drains;
    return {};
  };
  host.changes = { "workers/drain": leaving([drain]), "workers/resume": leaving([]) };

  await host.open(page);
  assert.deepEqual(await problemTitles(page).allInnerTexts(), [`${MARKUP} fails every task on shop/orders activity`]);
  assert.equal(await firstCard(page, "fleets"), "shop/orders activity");
  await button(page, "Tasks").click();
  const rows = rowsOf(page, "shop/orders activity");
  assert.deepEqual(await cell(rows, "Failed").allInnerTexts(), ["31", "0", "0"]);
  assert.deepEqual(await cell(rows, "In flight").allInnerTexts(), ["0 of 0", "1 of 2", "2 of 2"]);

  await button(page, `Drain ${MARKUP}`).click();
  await dialogButton(page, "Drain").click();
  await page.getByText("is draining: 1 task in flight, and 2 polls").waitFor();
  await button(page, "3 workers").click();
  await page.getByText("5 (est.)").waitFor();
  await checkLayout(page, "drain");

  await button(page, `Resume ${MARKUP}`).click();
  await dialogButton(page, "Resume").click();
  await page.getByText("is draining").waitFor({ state: "detached" });
});

incident("a group with a member out of step, a refused tenant and a full relay", async (page, host) => {
  /** @type {(name: string, problem: string | null) => object} */
  const member = (name, problem) =>
    ({ name, is_self: name === "gateway-1", version: "0.2.0", revision: problem ? 6 : 7, in_sync: !problem, problem });
  const members = [member("gateway-1", null), member(MARKUP, "version 3 of the dispatch hook is not signed by a trusted key")];
  host.reads.host.group = { name: "production", store: "valkey:6379", store_problem: null, members };

  /** @type {(name: string, calls: number, refused: number) => object} */
  const tenant = (name, calls, refused) => ({
    tenant: name, calls: calls * 60, refused: refused * 60, demoted: 0,
    calls_per_second: calls, refused_per_second: refused, rate: 5, wait_ms: 40,
  });
  host.reads.tenants = [tenant(MARKUP, 20, 15), tenant("billing", 1, 0)];

  const namespaces = [
    { id: "4f2a", name: "noisy", throttled: true, buffered: 110_000, in_flight: 90, lag_ms: 840_000 },
    { id: "9c1b", name: "quiet", throttled: false, buffered: 0, in_flight: 10, lag_ms: 900 },
  ];
  const low = { buffered: 0, in_flight: 0, lag_ms: 0 };
  const streams = [{
    source_cluster: 1, source_shard: 1, local_shard: 1, source_connected: true, target_connected: true,
    stuck_task: null, stuck_namespace: null, last_error: null,
  }];
  host.reads.replication.relay =
    { buffer_bytes: 950 << 20, max_buffer_bytes: 1 << 30, is_full: true, finished: 52_000, low, namespaces, streams };

  await host.open(page);
  const titles = (await problemTitles(page).allInnerTexts()).join("\n");
  assert(titles.includes(`${MARKUP} is out of step with the group`) && titles.includes("buffer is full"), titles);
  assert.deepEqual(await cell(page.locator("#group tbody tr"), "Policies").allInnerTexts(), ["In sync", "Behind"]);
  assert.deepEqual(await cell(page.locator("#tenants tbody tr"), "Refused/s").allInnerTexts(), ["15", "0"]);
  assert.equal(await page.locator("#relay tbody tr").count(), 2);
  await checkLayout(page, "group");
});
