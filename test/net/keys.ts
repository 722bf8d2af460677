// The keys of a run. They are few, so that each command meets what earlier ones have left.
import { type Group, makeGroup, NAMESPACES } from '../support/differential/dataset.js';
import { Draft } from '../support/differential/draft.js';
import { Random } from '../support/differential/random.js';
import type { Command } from '../support/wire.js';
import type { Setup } from './plan.js';

export const SMALL_TYPES = ['hash', 'set', 'zset', 'list'] as const;
const CORPUS_SIZE = 48;

/** On a Cluster each group is a slot, and these two begin on different primaries. */
export const TAGS = ['a', 'b'];

/** Keys with this in their name are the net's own means, and nothing about them is compared. */
export const PROBE = 'probe#';
/** A key that is alone in a Cluster's slot is packed only if that saves more than its store takes, as this value does. */
export const PAYS_FOR_STORE = 'value,'.repeat(1000);

/** 最😀 in UTF-8, and bytes that are no text at all. */
const ODD_BYTES = '\xe6\x9c\x80\xf0\x9f\x98\x80\xff\0';

export function namespacesOf({ packsEverything }: Setup): string[] {
  return packsEverything ? ['*'] : NAMESPACES;
}

export function isInNamespace(key: string, { packsEverything }: Setup): boolean {
  return looksLikeKey(key) && (packsEverything === true || !key.startsWith('out:'));
}

export function looksLikeKey(word: unknown): word is string {
  return typeof word === 'string' && /^(ns|id|doc|out):/.test(word);
}

export function keysIn(commands: unknown[][]): string[] {
  return [...new Set(commands.flat().filter(looksLikeKey))];
}

/** A slot packs nothing until it has enough keys of one namespace, so on a Cluster all keys are in one. */
function keyInSlot(prefix: string, name: string, group: number): string {
  return `${prefix === 'out:' ? prefix : 'ns:'}{${TAGS[group]}}${prefix}${name}`;
}

function smallGroup(index: number, cluster: boolean): Group {
  const group = makeGroup(index, cluster ? keyInSlot : (prefix, name) => prefix + name);
  const [hash, , longHash] = group.hashes;
  const [set, , wordSet] = group.sets;
  const { small } = group;
  return {
    ...group,
    strings: group.strings.map((pool) => ({ ...pool, members: pool.members.slice(0, 8) })),
    hashes: [hash, { ...longHash, key: longHash.key + ODD_BYTES }],
    sets: [set, wordSet],
    small: {
      hash: small.hash.slice(0, 3),
      set: small.set.slice(0, 3),
      zset: small.zset.slice(0, 3),
      list: small.list.slice(0, 3),
    },
    bitmaps: group.bitmaps.slice(0, 2),
    spares: group.spares.slice(0, 3),
  };
}

/** Enough keys of each type, named and filled as the group's own are, to train codings on. */
export function corpusOf(group: Group): Command[] {
  const random = new Random(1);
  const draft = new Draft(random, group, false);
  return Array.from({ length: CORPUS_SIZE }, (_, index) => [
    ['SET', group.key('doc:', `${5000 + index}`), group.strings[3].value(random)],
    ...SMALL_TYPES.map((type) =>
      draft.filling(type, {
        ...random.pick(group.small[type]),
        key: group.key('ns:', `small-${type}#${5000 + index}`),
      }),
    ),
  ]).flat();
}

export function groupsOf({ cluster = false }: Setup): Group[] {
  return (cluster ? [0, 1] : [0]).map((index) => smallGroup(index, cluster));
}
