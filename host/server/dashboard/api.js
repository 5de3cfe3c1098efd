// Calls to the admin API, and the parts of its types that the page reads. /openapi.json has them whole.

/**
 * @typedef {string} Hook
 * @typedef {{namespace: string, queue: string}} Scope
 * @typedef {"shadow" | {canary: number}} Stage
 * @typedef {{version: string, token: string, access: "read-only" | "read-write", follows: string | null}} Host
 * @typedef {{number: number, name: string, digest: string, settings: object, source: string | null,
 *   builtin: boolean}} Version
 * @typedef {{faults: number, imbalance: number | null, wait_ms: number | null, lag_ms: number | null}} Vitals
 * @typedef {{agreements: number, disagreements: Record<string, number>, samples: string[], dropped: number}} Shadow
 * @typedef {{selected: {name: string, before: Vitals, now: Vitals}[], selected_count: number, rest: Vitals,
 *   rest_count: number}} Canary
 * @typedef {Version & {scope: Scope, stage: Stage, guards: Record<string, number | string | null>, decisions: number,
 *   faults: number, mean_fuel: number, most_fuel: number, shadow: Shadow | null, canary: Canary | null}} Candidate
 * @typedef {{scope: Scope, active: Version}} Binding
 * @typedef {{active: Version, bindings: Binding[], candidate: Candidate | null,
 *   decisions: number, faults: number, fallbacks: number, last_fault: string | null}} HookStatus
 * @typedef {{hooks: Map<Hook, HookStatus>, paused_by: ("operator" | "file")[], revision: number}} Status
 * @typedef {{at: string, hook: Hook, scope: Scope, by: string | null, active: Version} & (
 *   {change: "uploaded" | "promoted" | "unbound" | "paused" | "resumed"} |
 *   {change: "staged", candidate: Version, stage: Stage} |
 *   {change: "rolled_back" | "superseded", from: number} |
 *   {change: "withdrawn", from: number, reason: string})} Change
 * @typedef {{at: string, token: string, call: string, status: number | null, outcome: string}} AuditEntry
 * @typedef {{tasks: number, forwarded: number, withheld: number, replaced: number}} Counts
 * @typedef {{identity: string, instance_key: string, target: number, open_polls: number, left_out: string | null,
 *   counts: Counts}} Pool
 * @typedef {{namespace: string, queue: string, kind: string, deployment: string | null, steered: boolean,
 *   guard_overrides: number, pools: Pool[]}} Fleet
 * @typedef {"high" | "low" | {isolated: string}} Lane
 * @typedef {{lane: Lane, namespace?: string | null, acked: number, lag_ms: number}} LaneStatus
 * @typedef {{source_cluster: number, source_shard: number, local_shard: number, connected: boolean, pending: number,
 *   applied: number, dead_letters: number, last_error: string | null, throttled: {id: string, name: string | null}[],
 *   lanes: (LaneStatus & {pending: number, paused: string | null, retiring: boolean})[],
 *   held_by: {task: number, namespace_id: string, namespace: string | null, failures: number,
 *     last_error: string | null} | null}} Receiving
 * @typedef {{source_shard: number, cluster: number, shard: number, connected: boolean, ready_through: number | null,
 *   last_error: string | null, lanes: (LaneStatus & {behind: number, state: string})[]}} Sending
 * @typedef {{receiving: Receiving[], sending: Sending[]}} Replication
 * @typedef {{host: Host, status: Status, history: Change[], audit: AuditEntry[], fleets: Fleet[],
 *   replication: Replication, at: number}} Snapshot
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

/** How far the host's clock is ahead of the browser's. */
let skewMs = 0;

/**
 * Reads all that the page shows.
 * @returns {Promise<Snapshot>}
 */
export async function readSnapshot() {
  const [host, policies, history, audit, fleets, replication] = await Promise.all([
    get("host"),
    get("policies"),
    get("policies/history"),
    get("audit"),
    get("fleets"),
    get("replication"),
  ]);
  // The time is by the host's clock, so that the host's history lines up with what the page samples.
  const at = Date.now() + skewMs;
  return { host, status: parseStatus(policies), history, audit, fleets, replication, at };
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
  return { hooks: new Map(hooks), paused_by: body.paused_by, revision: body.revision };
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
  throw new Error(body?.error ?? `HTTP status ${response.status}`);
}

/** @param {Response} response */
function updateSkew(response) {
  const middleOfHostSecond = Date.parse(response.headers.get("date") ?? "") + 500;
  const measuredMs = middleOfHostSecond - Date.now();
  if (Math.abs(measuredMs - skewMs) > MIN_SKEW_CHANGE_MS) skewMs = measuredMs;
}
