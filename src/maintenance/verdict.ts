import { formatCount } from '../common/format.js';

/** Each kind of damage, by its code. */
export const PROBLEMS = {
  count: 'its count is not the number of its entries',
  placement: 'an entry is in a shard that its hash does not lead to',
  chunks: 'the chunks of a long value do not add up',
  pairs: 'a shard of long values has a field without a value',
  record: 'a packed value cannot be decoded',
  coding: 'a dictionary that its values need is missing or altered',
  encoding: "a shard has lost Redis's compact encoding; shardlet compact rebuilds it",
  expiry: 'an internal key has the wrong expiry',
  table: 'a symbol table is missing or altered',
  vocabulary: 'a vocabulary is missing, or lacks a word that a page uses',
  page: 'a page has the wrong size, number or expiry',
  lostPage: 'a page is listed in its directory, but is missing',
  order: 'a member of a sorted set is in a segment that its score does not lead to',
  index: 'a member of a sorted set is missing from its index',
  duplicate: 'an entry is in two places',
  shadowed: 'a plain key hides its packed value: a client has bypassed the proxy',
  foreign: 'an entry belongs to another namespace or slot',
  head: 'the placeholder under its name was altered, or it has no packed entry',
  remainder: 'its plain part has the wrong type',
  unreadable: 'something in it cannot be read',
  unregistered: 'it holds data of a namespace that is not registered',
  unlisted: 'it is not on the list of collections',
  missing: 'it is on the list of collections, but has no manifest',
  stray: 'this internal key belongs to no namespace or big key',
  partial: 'a part of it is missing',
  mendable:
    'it is missing or altered, but its copy is sound; a running proxy or shardlet compact puts it back',
  lost: 'it is missing or altered, and so is its copy',
  headless: 'the key is gone, though no client of a proxy deleted it, so its data is set aside',
  aside:
    'a packed value of this key is set aside, since a plain key hid it or its namespace had lost count of it',
  dangling: 'this placeholder of a big key leads to no data of its own',
};
export type Code = keyof typeof PROBLEMS;

/** What the eviction of a physical key looks like. */
export const LEFT_BY_EVICTION: Code[] = [
  'mendable',
  'unregistered',
  'unlisted',
  'missing',
  'stray',
  'dangling',
];

export interface Problem {
  code: Code;
  where: string;
  message: string;
}

export interface Verdict {
  ok: boolean;
  stores: number;
  entries: number;
  /** Collections that were deleted. They wait for the sweeper, and are not damage. */
  orphans: number;
  problems: Problem[];
  /** What could not be checked, and why. */
  notes: string[];
}

const MAX_PROBLEMS_SHOWN = 50;
const SET_ASIDE: Code[] = ['headless', 'stray', 'dangling', 'missing', 'lost'];
const HIDDEN: Code[] = ['shadowed', 'aside'];
const HOW_TO_RESOLVE =
  'Run shardlet resolve KEY to see the values of a key that has a hidden one, and to keep one.';
const HOW_TO_DISCARD = 'What is set aside, or belongs to nothing, is kept until you run shardlet discard.';

export function describeVerdict({ ok, entries, orphans, problems, notes }: Verdict): string {
  const hidden = problems.length - MAX_PROBLEMS_SHOWN;
  return [
    ...problems.slice(0, MAX_PROBLEMS_SHOWN).map(({ where, message }) => `Damage: ${where}: ${message}.`),
    ...(hidden > 0 ? [`And ${formatCount(hidden)} more, which --json lists.`] : []),
    ...notes,
    ...(problems.some(({ code }) => HIDDEN.includes(code)) ? [HOW_TO_RESOLVE] : []),
    ...(problems.some(({ code }) => SET_ASIDE.includes(code)) ? [HOW_TO_DISCARD] : []),
    ...(orphans > 0 ? [`Deleted big keys whose memory is yet to be freed: ${formatCount(orphans)}.`] : []),
    `Entries checked: ${formatCount(entries)}. ${ok ? 'No damage found.' : `Problems: ${formatCount(problems.length)}.`}`,
  ].join('\n');
}
