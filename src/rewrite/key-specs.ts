import type { Frame } from '../resp/frame.js';

/** Where a command's keys are, as COMMAND describes it. */
export interface KeySpec {
  /** Shard channels choose a slot, and are not keys. */
  isChannel: boolean;
  begin: { index?: number; keyword?: string; startfrom?: number };
  find: { lastkey?: number; keystep?: number; limit?: number; keynumidx?: number; firstkey?: number };
}

function recordOf<T>(pairs: unknown): T {
  const list = pairs as unknown[];
  return Object.fromEntries(list.flatMap((name, index) => (index % 2 ? [] : [[name, list[index + 1]]]))) as T;
}

export function parseKeySpec(reply: unknown): KeySpec {
  const { flags, begin_search, find_keys } = recordOf<Record<string, string[]>>(reply);
  const specOf = <T>(part: unknown): T => recordOf<T>(recordOf<{ spec: unknown }>(part).spec);
  return { isChannel: flags.includes('not_key'), begin: specOf(begin_search), find: specOf(find_keys) };
}

/** The number that a word holds, if Redis would read it as a count. */
export function countIn(word: string): number | undefined {
  return /^(0|[1-9]\d{0,9})$/.test(word) ? Number(word) : undefined;
}

/** As countIn, for a word of a frame. Most counts are one digit, which is read without making a string. */
export function countAt(frame: Frame, index: number): number | undefined {
  const digit =
    index < frame.count &&
    frame.endOf(index) - frame.startOf(index) === 1 &&
    frame.buffer[frame.startOf(index)];
  return digit && digit >= 48 && digit <= 57 ? digit - 48 : countIn(frame.word(index));
}

/** How many arguments each option has, in the commands whose keys follow a keyword. */
const ARGUMENTS = new Map([
  ...['auth', 'block', 'by', 'claim', 'count', 'get', 'store', 'storedist'].map((name) => [name, 1] as const),
  ...['auth2', 'group', 'limit'].map((name) => [name, 2] as const),
]);
/** The word at which Redis starts to look for these keywords. What COMMAND says of that is not what Redis does. */
const FIRST_OPTION: Record<string, number> = { keys: 6, streams: 1 };

/** The index of each of these options from a word on. As in Redis, an option's argument is never taken for one. */
export function optionsIn(frame: Frame, from: number, names: string[]): number[] {
  const found: number[] = [];
  for (let at = from; at < frame.count - 1; at++) {
    const option = frame.option(at);
    if (names.includes(option)) found.push(at);
    at += ARGUMENTS.get(option) ?? 0;
  }
  return found;
}

function beginningOf({ begin, find }: KeySpec, frame: Frame): number | undefined {
  if (!begin.keyword) return begin.index;
  const keyword = begin.keyword.toLowerCase();
  const found = optionsIn(frame, FIRST_OPTION[keyword] ?? Math.max(begin.startfrom ?? 1, 1), [keyword]);
  // If an option such as STORE is repeated, the last one counts. After KEYS or STREAMS there are no more options.
  const at = found.at(find.lastkey === 0 ? -1 : 0);
  return at === undefined ? undefined : at + 1;
}

/** The indexes of the words that are keys. Where the command is malformed, Redis will not run it. */
export function findKeys(specs: readonly KeySpec[], frame: Frame): number[] {
  const indexes: number[] = [];
  for (const spec of specs) {
    const { find } = spec;
    let first = beginningOf(spec, frame);
    if (first === undefined || find.keystep === undefined) continue;
    let last: number;
    if (find.lastkey === undefined) {
      const count = countAt(frame, first + (find.keynumidx ?? 0)) ?? 0;
      first += find.firstkey ?? 0;
      last = first + (count - 1) * find.keystep;
    } else if (find.lastkey >= 0) {
      last = first + find.lastkey;
    } else {
      last = first + Math.floor((frame.count - first) / (find.limit || 1)) + find.lastkey;
    }
    for (let at = first; at <= last && at < frame.count; at += find.keystep) indexes.push(at);
  }
  return indexes;
}

/** The index of each BY, GET or STORE of a SORT, whose keys COMMAND cannot describe. */
export function sortClauses(frame: Frame): number[] {
  return optionsIn(frame, 2, ['by', 'get', 'store']);
}

/** The database, other than the client's, in which MOVE or COPY may write. */
export function otherDatabase(name: string, frame: Frame): number | undefined {
  if (name === 'move') return countIn(frame.word(2));
  for (let at = frame.count - 2; name === 'copy' && at >= 3; at--) {
    if (frame.option(at) === 'db') return countIn(frame.word(at + 1));
  }
  return undefined;
}
