// The members of the host's group, and which of them have its policies.

import { byId, h, patch } from "./dom.js";
import { paged, table } from "./widgets.js";

/** @import { Member, Snapshot } from "./api.js" */

const MEMBERS_PER_PAGE = 10;
const HEADINGS = ["Member", "Version", "Revision", "Policies"];

/** @param {Snapshot} snapshot */
export function drawGroup({ host: { group } }) {
  for (const id of ["group", "group-link"]) byId(id).hidden = !group;
  if (!group) return;

  const page = paged("members", group.members, MEMBERS_PER_PAGE);
  const scope = group.store_problem
    ? "The store is away, so this page shows one member. These are the last members that it knew."
    : "Fleets, tenants and drains are those of all members. Traffic, charts of policies and the audit log are this member's.";
  patch(byId("member-list"),
    h("p.muted", {}, h("code", {}, group.name), " through ", h("code", {}, group.store), ". ", scope),
    h("div.card", {}, table("Members", HEADINGS, page.items.map(row)), page.controls));
}

/** @param {Member} member */
function row({ name, is_self, version, revision, in_sync }) {
  return [is_self ? `${name} (this one)` : name, version, String(revision), in_sync ? "In sync" : h("span.warn", {}, "Behind")];
}
