// When two replies count as the same: types and bytes must match, except for what Redis leaves unspecified.
import { isDeepStrictEqual } from 'node:util';
import { type Command, isError, type Reply } from '../wire.js';
import { FAR_FUTURE_SECONDS } from './draft.js';

/** The two servers run a command at different moments. */
const CLOCK_TOLERANCE_MS = 10_000n;
/** A random run's keys live for weeks at least, and its batches can wait long for a migration. */
const LONG_LIFE_MS = 500_000_000n;
const LONG_TOLERANCE_MS = 60_000n;

export interface Exchange {
  command: Command;
  actual: Reply;
  expected: Reply;
  isQueued?: boolean;
}

/** `next` is the exchange after this one: for a random pick, a read of all that there was to pick from. */
type Rule = (exchange: Exchange, next?: Exchange) => boolean;

export function nameOf(command: Command): string {
  return String(command[0]).toUpperCase();
}

/** In the name of a hash whose fields must come in Redis's order. */
export const ORDERED = 'ordered#';

export function isOrdered(command: Command): boolean {
  return nameOf(command).startsWith('H') && String(command[1]).includes(ORDERED);
}

export function items(reply: Reply): Reply[] {
  return Array.isArray(reply.value) ? reply.value : [];
}

/** A reply as comparable text, without the line numbers in script errors. */
export function canonical(reply: Reply): string {
  const { type, value } = reply;
  if (Array.isArray(value)) return `${type}[${value.map(canonical).join(', ')}]`;
  if (value === null) return `${type}nil`;
  return (
    type + JSON.stringify(isError(reply) ? value.replace(/(user_script|user_function):\d+/g, '$1') : value)
  );
}

/** The elements of a reply in runs of `width`, sorted. */
function sortedEntries(elements: Reply[], width: number): string[] {
  const entries: string[] = [];
  for (let at = 0; at < elements.length; at += width) {
    entries.push(
      elements
        .slice(at, at + width)
        .map(canonical)
        .join(' '),
    );
  }
  return entries.sort();
}

function inAnyOrder(width: number): Rule {
  return ({ actual, expected }) =>
    isDeepStrictEqual(sortedEntries(items(actual), width), sortedEntries(items(expected), width));
}

function closeInTime(unitMs: bigint, absolute: boolean): Rule {
  function close(actual: Reply, expected: Reply): boolean {
    if (actual.type !== expected.type) return false;
    if (expected.type !== ':') return sameItems(actual, expected, close);
    const [ours, theirs] = [actual, expected].map(({ value }) => BigInt(value as string) * unitMs);
    const isFixed = absolute && theirs >= FAR_FUTURE_SECONDS * 1000;
    const exact = ours < 0 || theirs < 0 || isFixed;
    const life = theirs - BigInt(absolute ? Date.now() : 0);
    const tolerance = life > LONG_LIFE_MS ? LONG_TOLERANCE_MS : CLOCK_TOLERANCE_MS;
    return exact ? ours === theirs : ours - theirs < tolerance && theirs - ours < tolerance;
  }
  return ({ actual, expected }) => close(actual, expected);
}

function sameItems(actual: Reply, expected: Reply, same: (a: Reply, b: Reply) => boolean): boolean {
  const [ours, theirs] = [items(actual), items(expected)];
  return ours.length === theirs.length && ours.every((item, index) => same(item, theirs[index]));
}

export function sameShape(actual: Reply, expected: Reply): boolean {
  return actual.type === expected.type && sameItems(actual, expected, sameShape);
}

function leaves(reply: Reply): Reply[] {
  return Array.isArray(reply.value) ? reply.value.flatMap(leaves) : [reply];
}

const pickedFromNext: Rule = ({ command, actual, expected }, next) => {
  if (!next) throw new Error(`${nameOf(command)} must be followed by a read of everything`);
  const withValues = command.length === 4;
  let choices = leaves(next.expected);
  if (nameOf(command) === 'HRANDFIELD' && !withValues)
    choices = choices.filter((_, index) => index % 2 === 0);
  const allowed = new Set(sortedEntries(choices, withValues ? 2 : 1));
  const picks = sortedEntries(leaves(actual), withValues ? 2 : 1);
  const mayRepeat = Number(command[2]) < 0;
  return (
    sameShape(actual, expected) &&
    picks.every((pick) => allowed.has(pick)) &&
    (mayRepeat || new Set(picks).size === picks.length)
  );
};

/** The distinct entries in the pages of a scan. */
export function scanned(command: Command, pages: Reply[]): string[] {
  const width = /^[HZ]SCAN$/.test(nameOf(command)) && command.at(-1) !== 'NOVALUES' ? 2 : 1;
  return [
    ...new Set(
      sortedEntries(
        pages.flatMap((page) => items(items(page)[1])),
        width,
      ),
    ),
  ];
}

export function isScanPage(reply: Reply): boolean {
  const [cursor, entries, extra] = items(reply);
  return cursor?.type === '$' && /^\d+$/.test(String(cursor.value)) && entries?.type === '*' && !extra;
}

const scanPage: Rule = ({ command, actual, expected }) => {
  if (!isScanPage(actual)) return false;
  const start = command[nameOf(command) === 'SCAN' ? 1 : 2];
  const whole = String(start) === '0' && [actual, expected].every((page) => items(page)[0].value === '0');
  return !whole || isDeepStrictEqual(scanned(command, [actual]), scanned(command, [expected]));
};

const RULES = new Map(
  (
    [
      ['KEYS HKEYS HVALS SMEMBERS SINTER SUNION SDIFF', inAnyOrder(1)],
      ['HGETALL', inAnyOrder(2)],
      ['TTL HTTL', closeInTime(1000n, false)],
      ['PTTL HPTTL', closeInTime(1n, false)],
      ['EXPIRETIME HEXPIRETIME', closeInTime(1000n, true)],
      ['PEXPIRETIME HPEXPIRETIME', closeInTime(1n, true)],
      ['RANDOMKEY HRANDFIELD SRANDMEMBER ZRANDMEMBER', pickedFromNext],
      ['SCAN HSCAN SSCAN ZSCAN', scanPage],
      // A payload holds its entries in iteration order. It is judged by what RESTORE makes of it.
      ['DUMP', () => true],
    ] satisfies [string, Rule][]
  ).flatMap(([names, rule]) => names.split(' ').map((name): [string, Rule] => [name, rule])),
);

export function hasOneRightReply(command: Command): boolean {
  return !RULES.has(nameOf(command)) && nameOf(command) !== 'SPOP';
}

export function agrees(exchange: Exchange, next?: Exchange): boolean {
  const { command, actual, expected, isQueued } = exchange;
  // A transaction cannot be run again, as docs/differences.md says.
  if (isQueued && nameOf(command).endsWith('_RO') && canonical(actual).includes('that it did not declare'))
    return true;
  if (actual.type !== expected.type) return false;
  const rule = RULES.get(nameOf(command));
  const exact =
    isError(expected) || expected.type === '+' || expected.value === null || actual.value === null;
  if (rule && !exact && !isOrdered(command)) return rule(exchange, next);
  return actual.value === expected.value || canonical(actual) === canonical(expected);
}
