// Signs in, and polls the host.

import { Unauthorized, snapshot, token } from "./api.js";
import { CHANGED } from "./changes.js";
import { byId, h, inputById, patch } from "./dom.js";
import { drawFleets, recordFleets } from "./fleets.js";
import { drawLogs } from "./logs.js";
import { drawPolicies } from "./policies.js";
import { drawStreams, recordStreams } from "./replication.js";
import { REDRAW, say } from "./widgets.js";
import * as words from "./words.js";

const POLL_MS = 1000;

/** @type {import("./api.js").Snapshot | undefined} */
let latest;
/** Counts polls, so that a slow answer cannot replace a newer one. */
let round = 0;
let timer = 0;

/** @param {boolean} isSignedIn */
function show(isSignedIn) {
  byId("sign-in").hidden = isSignedIn;
  for (const part of document.querySelectorAll(".signed-in")) part.toggleAttribute("hidden", !isSignedIn);
}

/** @param {string} problem */
function setUnreachable(problem) {
  say("unreachable", "bad", problem);
  document.querySelector("main")?.classList.toggle("stale", problem !== "");
}

function signOut(reason = "") {
  token.forget();
  round += 1;
  latest = undefined;
  clearTimeout(timer);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  setUnreachable("");
  say("outcome", "muted", "");
  say("sign-in-error", "bad", reason);
  show(false);
  byId("token").focus();
}

function draw() {
  if (!latest) return;
  const { version, token, access } = latest.host;
  patch(byId("session"),
    h("span.muted", {}, `v${version} · ${token} (${access})`),
    h("button", { onclick: () => signOut() }, "Sign out"));
  for (const section of [drawPolicies, drawFleets, drawStreams, drawLogs]) section(latest);
  show(true);
}

async function poll() {
  clearTimeout(timer);
  const own = ++round;
  const result = await snapshot().catch((error) => (error instanceof Error ? error : new Error(String(error))));
  if (own !== round) return;
  if (result instanceof Unauthorized) return signOut(`${words.capitalized(result.message)}.`);
  timer = setTimeout(poll, POLL_MS);
  if (result instanceof Error) {
    const age = latest ? ` The figures below are from ${words.clock(latest.at)}.` : "";
    return setUnreachable(`Cannot reach the host (${result.message}). Still trying.${age}`);
  }
  latest = result;
  recordFleets(latest);
  recordStreams(latest);
  setUnreachable("");
  draw();
}

/** Takes a token out of the address, and says whether there was one. */
function takeToken() {
  // A plus in a token is not a space.
  const secret = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (secret === null) return false;
  token.set(secret);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(inputById("token").value.trim());
  inputById("token").value = "";
  poll();
});
for (const id of ["fleet-filter", "stream-filter"]) byId(id).addEventListener("input", draw);
addEventListener(REDRAW, draw);
addEventListener(CHANGED, () => token.get() && poll());
addEventListener("hashchange", () => takeToken() && poll());

takeToken();
if (token.get()) poll();
else signOut();
