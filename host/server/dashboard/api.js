// Calls to the admin API, and the parts of its types that the page reads. /openapi.json has them whole.

/**
 * @typedef {"poller" | "throttle"} Hook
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
 * @typedef {{active: Version, bindings: {scope: Scope, active: Version}[], candidate: Candidate | null,
 *   decisions: number, faults: number, fallbacks: number, last_fault: string | null}} HookStatus
 * @typedef {Record<Hook, HookStatus> & {paused_by: ("operator" | "file")[], revision: number}} Status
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
 */

const TOKEN_KEY = "evenkeel-token";
const READ_TIMEOUT_MS = 5000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class Unauthorized extends Error {}

let skewMs = 0;

/** The time by the host's clock, so that its history lines up with what the page samples. */
export const hostNow = () => Date.now() + skewMs;

/** @param {string} path @param {RequestInit} request */
async function call(path, request) {
  const secret = token.get() ?? "";
  if (!/^[!-~]+$/.test(secret)) throw new Unauthorized("a token is printable ASCII with no spaces");
  const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...request, headers }).catch(() => {
    throw new Error(request.method ? "no answer from the host; see the history before you try again" : "no answer");
  });
  // The header is in whole seconds, so only a clear difference counts.
  const skew = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
  if (Math.abs(skew - skewMs) > 3000) skewMs = skew;
  if (response.ok) return response.json();
  if (response.status === 401) throw new Unauthorized("the host does not accept this token");
  const body = await response.json().catch(() => null);
  throw new Error(body?.error ?? `HTTP status ${response.status}`);
}

/** @param {string} path @param {object} body @returns {Promise<Change[]>} */
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

/**
 * @typedef {{host: Host, status: Status, history: Change[], audit: AuditEntry[], fleets: Fleet[],
 *   replication: Replication, at: number}} Snapshot
 * @returns {Promise<Snapshot>}
 */
export async function snapshot() {
  const [host, status, history, audit, fleets, replication] = await Promise.all(
    ["host", "policies", "policies/history", "audit", "fleets", "replication"].map((path) =>
      call(path, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) }),
    ),
  );
  return { host, status, history, audit, fleets, replication, at: hostNow() };
}
