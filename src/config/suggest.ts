function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, index) => index);
  for (let i = 0; i < from.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++) {
      next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + (from[i] === to[j] ? 0 : 1)));
    }
    row = next;
  }
  return row[to.length];
}

/** The known name that `name` is probably a misspelling of. */
export function suggest(name: string, known: string[]): string | undefined {
  const bare = name.toLowerCase().replace(/[-_]/g, '');
  const distance = (candidate: string): number => editDistance(bare, candidate.toLowerCase());
  return known
    .filter((candidate) => distance(candidate) <= Math.max(1, candidate.length / 3))
    .sort((a, b) => distance(a) - distance(b))[0];
}
