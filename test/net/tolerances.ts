// Every way in which the net lets the proxy differ from Redis. Each quotes the page that allows it, and a test checks
// that the page still says so. What Redis itself leaves open, such as order, is in support/differential/replies.ts.
import { nameOf } from '../support/differential/replies.js';
import type { Mode } from '../support/modes.js';
import type { Command } from '../support/wire.js';
import { TWO_CALLS } from './lua.js';

interface Tolerance {
  page: 'differences' | 'errors' | 'limits';
  says: string;
}

export const TOLERANCES = {
  noRoom: { page: 'differences', says: 'where that would pass `maxmemory`' },
  noLink: { page: 'errors', says: 'ERR max number of clients reached' },
  undeclaredByUser: { page: 'differences', says: 'that the script did not declare' },
  declaredByUser: { page: 'differences', says: 'declares a packed key, while Redis refuses writes' },
  readAfterRefusal: { page: 'errors', says: 'needs its keys unpacked, and this script may not write' },
  transactionByUser: { page: 'differences', says: 'it is refused while Redis is full or refuses writes' },
  mixedByUser: { page: 'errors', says: 'a restricted user cannot mix' },
  undeclaredInMulti: { page: 'errors', says: 'and it may not write to unpack it' },
  unmutedScript: { page: 'errors', says: 'needs &* to reach a packed key after a write' },
  lateRules: { page: 'limits', says: 'An ACL change made past the proxy applies within a second' },
  movedKey: { page: 'differences', says: 'an extra invalidation when a key is packed or unpacked' },
  deniedSort: { page: 'differences', says: 'does not have its key tracked' },
  evictedUnannounced: { page: 'differences', says: 'raises no `evicted`' },
  evictedUncounted: { page: 'differences', says: '`DBSIZE` is an estimate' },
  evictedManifest: { page: 'errors', says: 'Redis has just evicted' },
  earlierExpiry: { page: 'differences', says: 'before events were turned on may be announced after' },
  watchUnderRefusal: { page: 'differences', says: 'aborts any transaction that writes' },
  lostChannels: { page: 'differences', says: 'is disconnected if its user loses the right to all channels' },
  scoreDigits: { page: 'differences', says: 'the digits of scores in `ZSCAN`' },
  sortedTies: { page: 'differences', says: 'takes texts that are equal up to a zero byte for a tie' },
  unstoredCount: { page: 'differences', says: '**`PFCOUNT`** does not store its count' },
} satisfies Record<string, Tolerance>;

export type ToleranceName = keyof typeof TOLERANCES;

/** What a command was sent under. */
export interface Circumstances {
  mode: Mode;
  hasUser: boolean;
  isQueued: boolean;
  isReplica: boolean;
  /** All the commands of its step. */
  step: Command[];
  /** The names of the commands that only read. */
  reads: Set<string>;
}

interface Refusal {
  name: ToleranceName;
  reply: RegExp;
  applies(command: Command, circumstances: Circumstances): boolean;
}

const runsLua = (command: Command): boolean => /^(EVAL|FCALL)/.test(nameOf(command));
const mayNotWrite = (command: Command): boolean =>
  nameOf(command).endsWith('_RO') || /no-writes|^read$|^[0-9a-f]{40}$/.test(String(command[1]));

/** A command that is refused must have no effect. So the oracle is not sent it, and any effect shows later. */
const REFUSALS: Refusal[] = [
  {
    name: 'noRoom',
    reply: /OOM Shardlet: this command needs the key unpacked/,
    applies: (command, { mode, reads }) => mode.full && !reads.has(nameOf(command)),
  },
  {
    name: 'watchUnderRefusal',
    reply: /^[*_]nil$/,
    // Any other write aborts the transaction on Redis too.
    applies: (command, { mode, step }) =>
      nameOf(command) === 'EXEC' &&
      (mode.full || mode.refusal !== '') &&
      step.some((one) => nameOf(one) === 'WATCH') &&
      step.some((one) => /^(EVAL|EVALSHA|FCALL)$/.test(nameOf(one))),
  },
  {
    name: 'noLink',
    reply: /max number of clients/,
    applies: (_, { mode }) => mode.crowded,
  },
  {
    name: 'undeclaredByUser',
    reply: /a restricted user's (script|function)/,
    applies: (command, { hasUser }) => hasUser && runsLua(command),
  },
  {
    name: 'unmutedScript',
    reply: /needs &\* to reach a packed key after a write/,
    applies: (command, { hasUser, mode }) => hasUser && runsLua(command) && mode.events !== '',
  },
  {
    name: 'declaredByUser',
    // Redis's own error for a script's write goes on to name the script.
    reply:
      /^-"((NOREPLICAS|MISCONF|READONLY) (?!.*script: )|ERR Shardlet: this command needs its key unpacked)/,
    applies: (command, { hasUser, mode, isReplica }) =>
      hasUser && runsLua(command) && (mode.refusal !== '' || isReplica),
  },
  {
    name: 'readAfterRefusal',
    reply:
      /^.{1,3}"(NOREPLICAS|MISCONF|READONLY|OOM) .*needs its keys unpacked, and this script may not write/,
    applies: (command, { mode, isReplica }) =>
      command[1] === TWO_CALLS && (mode.full || mode.refusal !== '' || isReplica),
  },
  {
    name: 'transactionByUser',
    reply: /^-"EXECABORT Transaction discarded because of: (NOREPLICAS|MISCONF|READONLY|OOM) /,
    applies: (command, { hasUser, mode, isReplica }) =>
      hasUser && nameOf(command) === 'EXEC' && (mode.full || mode.refusal !== '' || isReplica),
  },
  {
    name: 'mixedByUser',
    reply: /a restricted user cannot mix/,
    applies: (command, { hasUser }) => hasUser && nameOf(command) === 'EXEC',
  },
  {
    name: 'undeclaredInMulti',
    reply: /that it did not declare, and it may not write/,
    applies: (command, { isQueued, isReplica }) =>
      isQueued && runsLua(command) && (isReplica || mayNotWrite(command)),
  },
];

/** The tolerance under which the proxy may refuse this command with this reply, if there is one. */
export function refusalOf(
  command: Command,
  reply: string,
  circumstances: Circumstances,
): ToleranceName | undefined {
  return REFUSALS.find((refusal) => refusal.reply.test(reply) && refusal.applies(command, circumstances))
    ?.name;
}
