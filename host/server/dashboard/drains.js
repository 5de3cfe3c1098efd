// The workers that are out of service, and the buttons that take them out and put them back.

import { canWrite } from "./api.js";
import { confirmChange } from "./changes.js";
import { byId, h, patch } from "./dom.js";
import { paged } from "./widgets.js";
import * as words from "./words.js";

/** @import { Drain, Host, Snapshot } from "./api.js" */

const DRAINS_PER_PAGE = 5;

/** @param {Snapshot} snapshot */
export function drawDrains({ drains, host }) {
  const page = paged("drains", drains, DRAINS_PER_PAGE);
  const notices = page.items.map((drain) =>
    h(`div.row.notice.${drain.done ? "muted" : "warn"}`, { "data-key": drain.identity },
      h("span.grow", {}, h("strong", {}, drain.identity), " ", progressOf(drain)),
      drainButton({ identity: drain.identity, drained: true }, host)));
  patch(byId("drain-list"), ...notices, page.controls);
}

/** @param {Drain} drain */
function progressOf({ workers, done, in_flight, upstream_polls }) {
  if (workers === 0) return "is drained. No worker of that name polls here.";
  if (done) return "is drained, and can be stopped.";
  return `is draining: ${words.count(in_flight, "task")} in flight, and ` +
    `${words.count(upstream_polls, "poll")} that may yet bring one.`;
}

/**
 * @param {{identity: string, drained: boolean}} worker
 * @param {Host} host
 */
export function drainButton({ identity, drained }, host) {
  const drain = {
    verb: "Drain",
    question: `Give ${identity} no new task of any kind, until someone resumes it?`,
    path: "workers/drain",
    body: { identity },
    outcome: `${identity} gets no new task.`,
  };
  const resume = {
    verb: "Resume",
    question: `Give ${identity} tasks again?`,
    path: "workers/resume",
    body: { identity },
    outcome: `${identity} gets tasks again.`,
  };
  const request = drained ? resume : drain;
  const label = `${request.verb} ${identity}`;
  const attributes = { "aria-label": label, disabled: !canWrite(host), onclick: () => confirmChange(request) };
  return h("button.small", attributes, request.verb);
}
