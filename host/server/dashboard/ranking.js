// Puts the worst first.

/**
 * Sorts by the first of each item's figures, highest first, and then by the next. Equal items keep their order.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => (number | boolean | null)[]} figuresOf
 */
export function worstFirst(items, figuresOf) {
  const ranked = items.map((item) => ({ item, figures: figuresOf(item).map(Number) }));
  ranked.sort((a, b) => {
    const differences = a.figures.map((figure, index) => b.figures[index] - figure);
    return differences.find((difference) => difference !== 0) ?? 0;
  });
  return ranked.map(({ item }) => item);
}
