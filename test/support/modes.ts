// The states that a running Redis can be put in, for the net and the fault campaign.
import assert from 'node:assert/strict';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { waitUntil } from './nodes.js';
import { type Command, connect, type WireClient } from './wire.js';

export interface Mode {
  policy: string;
  /** The value of notify-keyspace-events. */
  events: string;
  /** Past `maxmemory`, with nothing that it may evict. */
  full: boolean;
  /** The error that Redis gives for each write. */
  refusal: '' | 'NOREPLICAS' | 'MISCONF';
  /** At `maxclients`. */
  crowded: boolean;
}

/** The parts of a mode under which Redis turns nothing down. */
export const AT_EASE = { full: false, refusal: '', crowded: false } as const;
export const USUAL_MODE: Mode = { policy: 'noeviction', events: '', ...AT_EASE };

export const EVICTION_POLICIES = [
  'volatile-lru',
  'volatile-lfu',
  'volatile-ttl',
  'volatile-random',
  'allkeys-lru',
  'allkeys-lfu',
  'allkeys-random',
];
export const EVENT_FLAGS = ['KEA', 'KEA', 'EAn', 'Kg$', 'Eghsx', 'KElz'];

/** Far more than a test writes. Redis may evict, and has no cause to. */
export const AMPLE_MEMORY = 2 ** 30;

/** The command that sets all of a mode but `crowded`. */
export function configurationOf({ policy, events, full, refusal }: Mode): Command {
  const ample = policy === 'noeviction' ? 0 : AMPLE_MEMORY;
  const settings = {
    'maxmemory-policy': full ? 'noeviction' : policy,
    maxmemory: full ? 1 : ample,
    'notify-keyspace-events': events,
    'min-replicas-to-write': refusal === 'NOREPLICAS' ? 9 : 0,
    // A failed snapshot stops writes only while snapshots are configured.
    save: refusal === 'MISCONF' ? '999999 999999999' : '',
    // A replica whose snapshot has failed would otherwise crash at the next write from its primary.
    'replica-ignore-disk-write-errors': 'yes',
  };
  return ['CONFIG', 'SET', ...Object.entries(settings).flat()];
}

export async function infoField(admin: WireClient, section: string, name: string): Promise<string> {
  return new RegExp(`^${name}:(.*)`, 'm').exec(await admin.call<string>('INFO', section))?.[1] ?? '';
}

/** A folder in the snapshot's place makes saving fail. */
async function failSnapshot(admin: WireClient): Promise<void> {
  const [, dir] = await admin.call<string[]>('CONFIG', 'GET', 'dir');
  const snapshot = join(dir, 'dump.rdb');
  rmSync(snapshot, { force: true });
  mkdirSync(snapshot);
  await waitUntil('a snapshot has failed', async () => {
    if ((await infoField(admin, 'persistence', 'rdb_last_bgsave_status')) === 'err') return true;
    await admin.call('BGSAVE');
    return false;
  });
  await waitUntil(
    'no snapshot is under way',
    async () => (await infoField(admin, 'persistence', 'rdb_bgsave_in_progress')) === '0',
  );
  rmSync(snapshot, { recursive: true });
}

/** Sets all of a mode but `crowded` on one server, and fails unless that server then treats a write as the mode says. */
export async function enterMode(admin: WireClient, mode: Mode): Promise<void> {
  if (mode.refusal === 'MISCONF') await failSnapshot(admin);
  assert.equal(await admin.call(...configurationOf(mode)), 'OK');
  const answer = String(await admin.call('SET', '{absent}', '', 'XX'));
  const expected = mode.full ? 'OOM' : mode.refusal;
  const isForAnotherNode = /^-(MOVED|READONLY)/.test(answer);
  const isReached = expected ? answer.startsWith(`-${expected}`) : answer === 'null';
  assert.ok(isReached || isForAnotherNode, `${JSON.stringify(mode)} was not reached: a write got ${answer}`);
}

/** Puts a server at `maxclients`, or gives it room again. Its connections stay open. */
export async function setCrowded(admin: WireClient, crowded: boolean): Promise<void> {
  assert.equal(await admin.call('CONFIG', 'SET', 'maxclients', crowded ? 1 : 900), 'OK');
  if (!crowded) return;
  const newcomer = await connect(admin.socket.remotePort as number);
  assert.match(
    String((await newcomer.read().finally(() => newcomer.close())).value),
    /max number of clients/,
  );
}
