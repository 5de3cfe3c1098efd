// A host whose answers a test makes up, for states that are slow or hard to bring about in a real one.

const { once } = require("node:events");
const fs = require("node:fs/promises");
const http = require("node:http");
const path = require("node:path");

/** @typedef {import("playwright-core").Page} Page */

const FILES = path.join(__dirname, "../../../server/dashboard");
/** @type {Record<string, string>} */
const CONTENT_TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };
const EVERY_FLEET = { namespace: "*", queue: "*" };

/** @type {(name: string, number: number) => object} */
const version = (name, number) =>
  ({ name, number, digest: `sha256:${"5e".repeat(32)}`, settings: {}, source: null, builtin: true });

/** @type {(name: string) => object} */
const hook = (name) => ({
  active: version(name, 0),
  previous: null,
  bindings: [],
  candidate: null,
  decisions: 0,
  faults: 0,
  fallbacks: 0,
  last_fault: null,
});

/** @type {(kind: string, more?: object) => object} */
const change = (kind, more) => ({
  at: new Date().toISOString(),
  hook: "poller",
  scope: EVERY_FLEET,
  by: "admin",
  active: version("fair-share", 0),
  change: kind,
  ...more,
});

/** @type {(identity: string, target: number, more?: object) => object} */
const pool = (identity, target, more) => ({
  identity,
  instance_key: "",
  target,
  open_polls: target,
  left_out: null,
  silent: false,
  estimated: false,
  drained: false,
  load: null,
  counts: { tasks: 100 * target, forwarded: 5, withheld: 3, replaced: 1 },
  ...more,
});

/** @type {(in_flight: number, more?: object) => object} */
const load = (in_flight, more) => ({
  in_flight,
  held_polls: 4,
  limit: null,
  completed: 1200,
  failed: 0,
  timed_out: 0,
  recent_failures: 0,
  mean_task_ms: 410,
  ...more,
});

/** @type {(queue: string, targets: number[], more?: object) => object} */
const fleet = (queue, targets, more) => ({
  namespace: "shop",
  queue,
  kind: "activity",
  deployment: null,
  steered: true,
  workers: targets.length,
  open_polls: targets.reduce((sum, target) => sum + target, 0),
  tasks_per_second: 41.2,
  wait: { mean_ms: 12, max_ms: 840 },
  guard_overrides: 0,
  recent_guard_overrides: 0,
  load: null,
  pools: targets.map((target, index) => pool(`worker-${index}`, target)),
  ...more,
});

/** @type {(name: string | object, lag_ms: number) => object} */
const lane = (name, lag_ms) => ({ lane: name, acked: 100, lag_ms, pending: 1, paused: null, retiring: false });

/** @type {(shard: number, more?: object) => object} */
const stream = (shard, more) => ({
  source_cluster: 1,
  source_shard: shard,
  local_shard: shard,
  connected: true,
  pending: 0,
  applied: 500,
  dead_letters: 0,
  last_error: null,
  throttled: [],
  lanes: [lane("high", 20), lane("low", 0)],
  held_by: null,
  ...more,
});

/** @type {(namespace: string, name: string, buckets: number[], more?: object) => object} */
const method = (namespace, name, buckets, more) => ({
  namespace,
  method: name,
  long_poll: false,
  calls: buckets.reduce((sum, count) => sum + count, 0),
  failures: {},
  latency: { buckets },
  ...more,
});

/** @type {(address: string, state: string, reason?: string) => object} */
const upstream = (address, state, reason) => ({ address, state, reason: reason ?? null, connections: 4, open_calls: 12 });

class MockHost {
  /**
   * The answer to each read, by its route after `/v1/`.
   * @type {Record<string, any>}
   */
  reads = {
    host: {
      version: "0.0.0",
      token: "admin",
      access: "read-write",
      follows: null,
      follow_status: null,
      not_ready: [],
      certificates: [],
    },
    policies: {
      poller: hook("fair-share"),
      throttle: hook("noisy-neighbor"),
      dispatch: hook("pass-through"),
      admission: hook("pass-through"),
      paused_by: [],
      revision: 0,
      unsaved: null,
    },
    "policies/history": [],
    audit: [],
    fleets: [],
    "workers/drains": [],
    tenants: [],
    replication: { receiving: [], sending: [], dead_letters: null },
    traffic: {
      uptime_seconds: 10,
      client_connections: 3,
      bucket_bounds_seconds: [0.01, 0.1, 60],
      methods: [],
      upstreams: [],
    },
  };

  /**
   * What answers each change, by its route after `/v1/`.
   * @type {Record<string, () => Promise<object>>}
   */
  changes = {};

  /**
   * Opens the dashboard, and returns once it is drawn.
   * @param {Page} page
   */
  async open(page) {
    const server = http.createServer((request, response) => this.#answer(request, response));
    await once(server.listen(0, "127.0.0.1"), "listening");
    page.on("close", () => server.close());

    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    await page.goto(`http://127.0.0.1:${port}/index.html#token=secret`);
    await page.getByRole("main").waitFor();
  }

  /**
   * @param {http.IncomingMessage} request
   * @param {http.ServerResponse} response
   */
  async #answer({ method, url = "" }, response) {
    if (!url.startsWith("/v1/")) {
      response.setHeader("content-type", CONTENT_TYPES[path.extname(url)]);
      response.end(await fs.readFile(path.join(FILES, path.basename(url))));
      return;
    }

    const route = url.slice("/v1/".length);
    const body = method === "POST" ? await this.changes[route]() : this.reads[route];
    response.statusCode = body === undefined ? 503 : 200;
    response.end(JSON.stringify(body));
  }
}

module.exports = { EVERY_FLEET, MockHost, change, fleet, lane, load, method, pool, stream, upstream, version };
