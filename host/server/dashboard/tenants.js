// Who is flooding, who is refused, and who waits.

import { byId, h, inputById, patch } from "./dom.js";
import { empty, paged, table } from "./widgets.js";
import * as words from "./words.js";

/** @import { Snapshot, Tenant } from "./api.js" */

const TENANTS_PER_PAGE = 10;
const HEADINGS = ["Tenant", "Calls/s", "Refused/s", "Limit/s", "Task wait", "Calls", "Refused", "Demoted"];

/** @param {Snapshot} snapshot */
export function drawTenants({ tenants }) {
  for (const id of ["tenants", "tenants-link"]) byId(id).hidden = tenants.length === 0;

  // The host has ranked them by their recent calls.
  const filter = inputById("tenant-filter").value.trim().toLowerCase();
  const found = tenants.filter(({ tenant }) => tenant.toLowerCase().includes(filter));
  const page = paged("tenants", found, TENANTS_PER_PAGE);
  patch(byId("tenant-list"),
    found.length > 0
      ? h("div.card", {}, table("Tenants", HEADINGS, page.items.map(row)), page.controls)
      : empty("No tenant matches", "Shorten the filter."));
}

/** @param {Tenant} tenant */
function row({ tenant, calls, refused, demoted, calls_per_second, refused_per_second, rate, wait_ms }) {
  const refusals = words.rate(refused_per_second);
  return [
    tenant,
    words.rate(calls_per_second),
    refusals === "0" ? refusals : h("span.warn", {}, refusals),
    words.number(rate),
    words.duration(wait_ms),
    words.number(calls),
    words.number(refused),
    words.number(demoted),
  ];
}
