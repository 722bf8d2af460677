/** The value after a name, in a reply that lists names and values in turn. Undefined if it has no such name. */
export function fieldOf<T = unknown>(pairs: unknown, name: string): T {
  const words: unknown[] = Array.isArray(pairs) ? pairs : [];
  const at = words.findIndex((word, index) => index % 2 === 0 && String(word) === name);
  return (at < 0 ? undefined : words[at + 1]) as T;
}
