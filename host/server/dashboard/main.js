// Signs in, and polls the host.

import { Unauthorized, readSnapshot, token } from "./api.js";
import { recordCalls } from "./calls.js";
import { CHANGED } from "./changes.js";
import { byId, h, inputById, patch } from "./dom.js";
import { drawDrains } from "./drains.js";
import { drawFleets, recordFleets } from "./fleets.js";
import { drawLogs } from "./logs.js";
import { clearOutcome, clearOutdatedOutcome } from "./outcome.js";
import { drawPolicies } from "./policies.js";
import { drawProblems } from "./problems.js";
import { drawRelay, recordRelay } from "./relay.js";
import { drawStreams, recordStreams } from "./replication.js";
import { drawGroup } from "./group.js";
import { drawTenants } from "./tenants.js";
import { drawTraffic } from "./traffic.js";
import { REDRAW, showNotice } from "./widgets.js";
import * as words from "./words.js";

const POLL_MS = 1000;

/** @type {import("./api.js").Snapshot | undefined} */
let latest;
/** This counts polls, so that a slow answer cannot replace a newer one. */
let round = 0;
let timer = 0;

/** @param {boolean} isSignedIn */
function showSignedIn(isSignedIn) {
  byId("sign-in").hidden = isSignedIn;
  for (const part of document.querySelectorAll(".signed-in")) part.toggleAttribute("hidden", !isSignedIn);
}

/** @param {string} problem */
function setUnreachable(problem) {
  showNotice("unreachable", "bad", problem);
  document.querySelector("main")?.classList.toggle("stale", problem !== "");
}

function signOut(reason = "") {
  token.forget();
  round += 1;
  latest = undefined;
  clearTimeout(timer);

  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  setUnreachable("");
  clearOutcome();
  showNotice("sign-in-error", "bad", reason);
  showSignedIn(false);
  byId("token").focus();
}

function draw() {
  if (!latest) return;
  const { version, token, access } = latest.host;
  patch(byId("session"),
    h("span.muted", {}, `v${version} · ${token} (${access})`),
    h("button", { onclick: () => signOut() }, "Sign out"));
  drawProblems(latest);
  drawPolicies(latest);
  drawTraffic(latest);
  drawDrains(latest);
  drawFleets(latest);
  drawStreams(latest);
  drawRelay(latest);
  drawTenants(latest);
  drawGroup(latest);
  drawLogs(latest);
  showSignedIn(true);
}

async function poll() {
  clearTimeout(timer);
  round += 1;
  const ownRound = round;
  const result = await readSnapshot().catch((error) => (error instanceof Error ? error : new Error(String(error))));
  if (ownRound !== round) return;

  if (result instanceof Unauthorized) {
    signOut(`${words.capitalized(result.message)}.`);
    return;
  }

  timer = setTimeout(poll, POLL_MS);
  if (result instanceof Error) {
    const age = latest ? ` The figures below are from ${words.clock(latest.at)}.` : "";
    setUnreachable(`Cannot reach the host (${result.message}). Still trying.${age}`);
    return;
  }

  latest = result;
  clearOutdatedOutcome(latest);
  recordCalls(latest.traffic);
  recordFleets(latest);
  recordStreams(latest);
  recordRelay(latest);
  setUnreachable("");
  draw();
}

/** Takes a token out of the address, and says whether there was one. */
function takeTokenFromAddress() {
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
for (const filter of document.querySelectorAll("input[type=search]")) filter.addEventListener("input", draw);
addEventListener(REDRAW, draw);
addEventListener(CHANGED, () => {
  if (token.get()) poll();
});
addEventListener("hashchange", () => {
  const hasNewToken = takeTokenFromAddress();
  if (hasNewToken) poll();
});

takeTokenFromAddress();
if (token.get()) poll();
else signOut();
