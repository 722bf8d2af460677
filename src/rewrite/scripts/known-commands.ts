import type { KnownCommands } from '../../engine/bundle.js';
import { VALUE_TYPES } from '../../format/items.js';
import type { Command } from '../command.js';
import type { KeySpec } from '../key-specs.js';

/** These change what the keys of a script's later calls stand for, or are effects that it must not repeat. */
const FOLLOWED = /^(select|flushdb|flushall|s?publish)$/;
/** These may write a key of another database. */
const ACROSS_DATABASES = /^(move|copy)$/;
/** The reads that lua/scripts/reads.lua answers from a record. */
export const ANSWERED_IN_SCRIPT: readonly string[] =
  `strlen hget hmget hlen hexists hstrlen hgetall hkeys hvals sismember
  smismember scard smembers llen lindex lpos lrange zcard zrank zrevrank zscore zmscore zrange zrevrange zrangebyscore
  zrevrangebyscore zcount`.split(/\s+/);
/** The reads that the engine runs on a key of any form, and those of streams, which are never packed. */
const NEEDS_NO_ANSWER = /^(m?get|exists|touch|type|p?ttl|p?expiretime|sort_ro|x\w+)$/;

/** A key spec as lua/scripts/reach.lua reads it: where the keys begin, and then their range or where their count is. */
function specText({ begin, find }: KeySpec): string {
  const start = `${begin.keyword?.toUpperCase() ?? ''},${begin.index ?? Math.max(begin.startfrom ?? 1, 1)}`;
  return find.lastkey === undefined
    ? `${start},count,${find.keynumidx},${find.firstkey},${find.keystep}`
    : `${start},range,${find.lastkey},${find.limit},${find.keystep}`;
}

/** A command's name and specs, or `?` for those if only Redis can find its keys. Empty if it has no key. */
function specsText(command: Command): string {
  const specs = command.keySpecs.filter(({ isChannel }) => !isChannel);
  const isOpaque =
    specs.some(({ find }) => find.keystep === undefined) ||
    (command.flags.has('module') && command.flags.has('movablekeys'));
  if (specs.length === 0 && !isOpaque) return '';
  return `${command.name.toUpperCase()}=${isOpaque ? '?' : specs.map(specText).join(';')} `;
}

/** What a script's prelude has to know of the server's commands. The shortest, which are the commonest, come first. */
export function knownCommands(all: Command[]): KnownCommands {
  const named = all
    .filter(({ name, calledAs }) => name === calledAs && /^[\w.-]+$/.test(name))
    .sort((a, b) => a.name.length - b.name.length || (a.name < b.name ? -1 : 1));
  const commands = named.filter(({ flags }) => !flags.has('noscript'));
  // Redis refuses these before it looks at a key. So they are listed with an arity and no keys, and nothing is unpacked.
  const refused = named.filter(({ flags, keySpecs }) => flags.has('noscript') && keySpecs.length > 0);
  const listOf = (words: string[]): string => ` ${words.map((word) => `${word} `).join('')}`;
  const listed = (holds: (command: Command) => boolean): string =>
    listOf(commands.filter(holds).map(({ name }) => name.toUpperCase()));
  const reachesFar = ({ name, rewrite }: Command): boolean =>
    rewrite?.reachesAll ?? ACROSS_DATABASES.test(name);
  const isNear = (command: Command): boolean => !reachesFar(command) && !FOLLOWED.test(command.name);
  const isOnOneKey = (command: Command): boolean => command.hasOneKey && isNear(command);
  const withSpecs = commands.flatMap((command) =>
    isOnOneKey(command) ? [] : [command, ...(command.subcommands?.values() ?? [])],
  );
  const leaving = (type: string): [string, string] => [
    type,
    listed(({ unpacksTypes }) => !unpacksTypes.includes(type)),
  ];
  return {
    oneKey: listed(isOnOneKey),
    twoWords: listed((command) => (command.accepts(1) || command.accepts(2)) && isNear(command)),
    farReaching: listed(reachesFar),
    writes: listed((command) =>
      [command, ...(command.subcommands?.values() ?? [])].some(({ flags }) => flags.has('write')),
    ),
    grows: listed(({ flags }) => flags.has('denyoom')),
    arities: listOf([...commands, ...refused].map(({ name, arity }) => `${name.toUpperCase()}${arity}`)),
    keySpecs: ` ${withSpecs.map(specsText).join('')}`,
    askedOfProxy: listed(
      ({ name, flags, keySpecs }) =>
        flags.has('readonly') &&
        keySpecs.length > 0 &&
        !ANSWERED_IN_SCRIPT.includes(name) &&
        !NEEDS_NO_ANSWER.test(name),
    ),
    leavesHeads: Object.fromEntries(VALUE_TYPES.map(leaving)),
  };
}
