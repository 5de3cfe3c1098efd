// Calls to the admin API, and the parts of its types that the page reads. /openapi.json has them whole.

/**
 * @typedef {string} Hook
 * @typedef {{namespace: string, queue: string}} Scope
 * @typedef {"shadow" | {canary: number}} Stage
 * @typedef {{version: string, token: string, access: "read-only" | "read-write", follows: string | null,
 *   follow_status: {in_sync: boolean, problem: string | null, warnings: string[]} | null, not_ready: string[],
 *   certificates: {role: string, expires_at_seconds: number}[],
 *   group: {name: string, store: string, store_problem: string | null, members: Member[]} | null}} Host
 * @typedef {{name: string, is_self: boolean, version: string, revision: number, in_sync: boolean,
 *   problem: string | null}} Member
 * @typedef {{number: number, name: string, digest: string, settings: object, source: string | null,
 *   builtin: boolean}} Version
 * @typedef {{faults: number, imbalance: number | null, wait_ms: number | null, lag_ms: number | null}} Vitals
 * @typedef {{agreements: number, disagreements: Record<string, number>, samples: string[], dropped: number}} Shadow
 * @typedef {{selected: {name: string, before: Vitals, now: Vitals}[], selected_count: number, rest: Vitals,
 *   rest_count: number}} Canary
 * @typedef {{calls: number, by_active: number, by_candidate: number}} RefusalCounts
 * @typedef {RefusalCounts & {tenants: (RefusalCounts & {tenant: string})[]}} Refusals
 * @typedef {Version & {scope: Scope, stage: Stage, guards: Record<string, number | string | null>, decisions: number,
 *   faults: number, mean_fuel: number, most_fuel: number, shadow: Shadow | null, canary: Canary | null,
 *   refusals?: Refusals | null}} Candidate
 * @typedef {{scope: Scope, active: Version, previous: Version | null}} Binding
 * @typedef {{active: Version, previous: Version | null, bindings: Binding[], candidate: Candidate | null,
 *   decisions: number, faults: number, fallbacks: number, last_fault: string | null}} HookStatus
 * @typedef {{hooks: Map<Hook, HookStatus>, paused_by: ("operator" | "file")[], revision: number,
 *   unsaved: string | null}} Status
 * @typedef {{at: string, hook: Hook, scope: Scope, by: string | null, active: Version} & (
 *   {change: "uploaded" | "promoted" | "unbound" | "paused" | "resumed"} |
 *   {change: "staged", candidate: Version, stage: Stage} |
 *   {change: "rolled_back" | "superseded", from: number} |
 *   {change: "unbarred", digest: string} |
 *   {change: "withdrawn", from: number, reason: string})} Change
 * @typedef {{at: string, token: string, call: string, status: number | null, outcome: string}} AuditEntry
 * @typedef {{tasks: number, forwarded: number, withheld: number, replaced: number}} Counts
 * @typedef {{in_flight: number, held_polls: number, limit: number | null}} FleetLoad
 * @typedef {FleetLoad & {completed: number, failed: number, timed_out: number, recent_failures: number,
 *   mean_task_ms: number | null}} Load
 * @typedef {{identity: string, workers: number, upstream_polls: number, in_flight: number, done: boolean}} Drain
 * @typedef {{identity: string, instance_key: string, target: number, estimated: boolean, open_polls: number,
 *   left_out: string | null, silent: boolean, drained: boolean, counts: Counts, load: Load | null}} Pool
 * @typedef {{namespace: string, queue: string, kind: string, deployment: string | null, steered: boolean,
 *   workers: number, open_polls: number, tasks_per_second: number, wait: {mean_ms: number, max_ms: number} | null,
 *   guard_overrides: number, recent_guard_overrides: number, load: FleetLoad | null, pools: Pool[]}} Fleet
 * @typedef {"high" | "low" | {isolated: string}} Lane
 * @typedef {{lane: Lane, namespace?: string | null, acked: number, lag_ms: number}} LaneStatus
 * @typedef {{source_cluster: number, source_shard: number, local_shard: number, connected: boolean, pending: number,
 *   applied: number, dead_letters: number, last_error: string | null, throttled: {id: string, name: string | null}[],
 *   lanes: (LaneStatus & {pending: number, paused: string | null, retiring: boolean})[],
 *   held_by: {task: number, namespace_id: string, namespace: string | null, failures: number,
 *     last_error: string | null} | null}} Receiving
 * @typedef {{source_shard: number, cluster: number, shard: number, connected: boolean, ready_through: number | null,
 *   last_error: string | null, lanes: (LaneStatus & {behind: number, state: string})[]}} Sending
 * @typedef {{buffered: number, in_flight: number, lag_ms: number}} Backlog
 * @typedef {{source_cluster: number, source_shard: number, local_shard: number, source_connected: boolean,
 *   target_connected: boolean, stuck_task: number | null, stuck_namespace: string | null,
 *   last_error: string | null}} RelayedStream
 * @typedef {{buffer_bytes: number, max_buffer_bytes: number, is_full: boolean, finished: number, low: Backlog,
 *   namespaces: (Backlog & {id: string, name: string | null, throttled: boolean})[], streams: RelayedStream[]}} Relay
 * @typedef {{receiving: Receiving[], sending: Sending[], dead_letters: number | null, relay?: Relay | null}} Replication
 * @typedef {{tenant: string, calls: number, refused: number, demoted: number,
 *   calls_per_second: number, refused_per_second: number,
 *   rate: number | null, wait_ms: number | null}} Tenant
 * @typedef {{namespace: string, method: string, long_poll: boolean, calls: number, failures: Record<string, number>,
 *   latency: {buckets: number[]}}} MethodTraffic
 * @typedef {{address: string, state: string, reason: string | null, connections: number, open_calls: number}} Upstream
 * @typedef {{uptime_seconds: number, client_connections: number, bucket_bounds_seconds: number[],
 *   methods: MethodTraffic[], upstreams?: Upstream[]}} Traffic
 * @typedef {{host: Host, status: Status, history: Change[], audit: AuditEntry[], fleets: Fleet[],
 *   drains: Drain[], tenants: Tenant[], replication: Replication, traffic: Traffic, at: number}} Snapshot
 */

const TOKEN_KEY = "evenkeel-token";
const READ_TIMEOUT_MS = 5000;
/** The `Date` header is in whole seconds, so only a change of more than this in the host's clock counts. */
const MIN_SKEW_CHANGE_MS = 3000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class Unauthorized extends Error {}

/** The change does not fit the host as it is now. */
export class Conflict extends Error {}

/** The change is in effect, but a restart would undo it. */
export class NotSaved extends Error {}

/** How far the host's clock is ahead of the browser's. */
let skewMs = 0;

/** @param {Host} host */
export const canWrite = (host) => host.access === "read-write";

/** Times are by the host's clock, so that the host's history lines up with what the page samples. */
export const hostTime = () => Date.now() + skewMs;

/**
 * Reads all that the page shows.
 * @returns {Promise<Snapshot>}
 */
export async function readSnapshot() {
  const [host, policies, history, audit, fleets, drains, tenants, replication, traffic] = await Promise.all([
    get("host"),
    get("policies"),
    get("policies/history"),
    get("audit"),
    get("fleets"),
    get("workers/drains"),
    get("tenants"),
    get("replication"),
    get("traffic"),
  ]);
  const status = parseStatus(policies);
  return { host, status, history, audit, fleets, drains, tenants, replication, traffic, at: hostTime() };
}

export async function readRevision() {
  return parseStatus(await get("policies")).revision;
}

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<Change[]>}
 */
export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body) });
}

/** @param {string} path */
function get(path) {
  return call(path, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
}

/**
 * The host puts each hook's status under the hook's name, beside the keys that are about all of them.
 * @param {Record<string, any>} body
 * @returns {Status}
 */
function parseStatus(body) {
  const hooks = Object.entries(body).filter(([, value]) => value?.active !== undefined);
  return { hooks: new Map(hooks), paused_by: body.paused_by, revision: body.revision, unsaved: body.unsaved };
}

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function call(path, request) {
  const secret = token.get() ?? "";
  if (!/^[!-~]+$/.test(secret)) throw new Unauthorized("a token is printable ASCII with no spaces");

  const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...request, headers }).catch(() => {
    const isChange = request.method === "POST";
    throw new Error(isChange ? "no answer from the host; see the history before you try again" : "no answer");
  });
  updateSkew(response);

  if (response.ok) return response.json();
  if (response.status === 401) throw new Unauthorized("the host does not accept this token");
  const body = await response.json().catch(() => null);
  const message = body?.error ?? `HTTP status ${response.status}`;
  if (body?.in_effect) throw new NotSaved(message);
  throw response.status === 409 ? new Conflict(message) : new Error(message);
}

/** @param {Response} response */
function updateSkew(response) {
  const middleOfHostSecond = Date.parse(response.headers.get("date") ?? "") + 500;
  const measuredMs = middleOfHostSecond - Date.now();
  if (Math.abs(measuredMs - skewMs) > MIN_SKEW_CHANGE_MS) skewMs = measuredMs;
}
