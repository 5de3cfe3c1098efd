// Which fleets a scope covers.

/** @import { Fleet, Scope } from "./api.js" */

/**
 * @param {Scope} scope
 * @param {Fleet} fleet
 */
export function covers(scope, fleet) {
  return matches(scope.namespace, fleet.namespace) && matches(scope.queue, fleet.queue);
}

/**
 * Says whether a pattern matches, where `*` is any text and `?` is one character. It uses no regular expression, as
 * one could backtrack for very long on a pattern with many stars.
 * @param {string} pattern
 * @param {string} text
 */
function matches(pattern, text) {
  const characters = [...text];
  // At index n, this says whether the symbols so far match the first n characters.
  let matched = [true, ...characters.map(() => false)];
  for (const symbol of pattern) {
    const before = matched;
    if (symbol === "*") {
      const shortest = before.indexOf(true);
      matched = before.map((_, length) => shortest >= 0 && length >= shortest);
    } else {
      const extended = characters.map((character, index) => before[index] && (symbol === "?" || symbol === character));
      matched = [false, ...extended];
    }
  }
  return matched[characters.length];
}
