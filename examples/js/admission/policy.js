// An admission policy that gives each team its turn, and limits how fast it adds work.

// @ts-expect-error: this module exists only inside the component.
import untypedHost from "evenkeel:admission/host@1.0.0";
import { DEFAULTS, parseSettings, tenantOf } from "./rule.js";

/**
 * The parts of the contract's types that are used here, as componentize-qjs presents them.
 * @typedef {{ kind: "start" | "signal" | "update" | "query" | "list", namespace: string }} Observation
 * @typedef {{ rate: number, burst: number, cost: number, bucket: number }} Limit
 * @typedef {{ tag: "refuse" } | { tag: "refuse-with", val: string } | { tag: "demote", val: number }} OverLimit
 * @typedef {{ tenant: string, limit: Limit | null, overLimit: OverLimit, priority: number | null,
 *   fairnessKey: string | null, fairnessWeight: number | null }} Admitted
 * @typedef {{ tag: "pass" } | { tag: "admit", val: Admitted }} Decision
 * @typedef {{ currentHeader(name: string): string | null }} Host
 */

/** @type {Host} */
const host = untypedHost;

const NAME = "team-rates";

// Any call may run on any instance, so there must be no other state.
let settings = DEFAULTS;

export const admission = {
  describe() {
    return { name: NAME };
  },

  /** @param {string} text */
  configure(text) {
    settings = parseSettings(text);
  },

  /**
   * @param {Observation} seen
   * @returns {Decision}
   */
  decide({ kind, namespace }) {
    if (kind === "query" || kind === "list") return { tag: "pass" };

    const tenant = tenantOf(host.currentHeader("x-team"), namespace);
    const limit = { rate: settings.rate, burst: settings.rate, cost: 1, bucket: 0 };
    return {
      tag: "admit",
      val: { tenant, limit, overLimit: { tag: "refuse" }, priority: null, fairnessKey: tenant, fairnessWeight: null },
    };
  },
};
