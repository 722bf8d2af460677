// Compares all that the two sides hold: through the proxy, after evictions, and key by key once ejected.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { repairAll } from '../../dist/maintenance/repair.js';
import { describeMismatch, differences, showCommand } from '../support/differential/journal.js';
import { agrees, type Exchange } from '../support/differential/replies.js';
import { asMember } from '../support/maintenance.js';
import { AMPLE_MEMORY, infoField } from '../support/modes.js';
import { waitUntil } from '../support/nodes.js';
import type { Command, WireClient } from '../support/wire.js';
import { DATABASES } from './commands.js';
import { onBoth } from './connection.js';
import { Finding } from './finding.js';
import { groupsOf, namespacesOf, PROBE } from './keys.js';
import type { Stage } from './stage.js';
import type { ToleranceName } from './tolerances.js';

/** These unpack nothing. A collection is also counted, since the engine keeps its count apart from its entries. */
const READS: Record<string, (key: string) => Command[]> = {
  string: (key) => [['GETRANGE', key, 0, -1]],
  hash: (key) => [
    ['HGETALL', key],
    ['HLEN', key],
  ],
  set: (key) => [
    ['SMEMBERS', key],
    ['SCARD', key],
  ],
  list: (key) => [['LRANGE', key, 0, -1]],
  zset: (key) => [['ZRANGE', key, 0, -1, 'WITHSCORES']],
  stream: (key) => [['XRANGE', key, '-', '+']],
};

/** Long enough for a proxy to notice the lack of room, and to evict keys itself. */
const LINGER_MS = 400;

export function databasesOf({ setup }: Stage): number[] {
  return setup.cluster ? [0] : DATABASES;
}

function checkSameKeys(kind: string, db: number, actual: string[], expected: string[]): void {
  const odd = [
    ...actual.filter((key) => !expected.includes(key)),
    ...expected.filter((key) => !actual.includes(key)),
  ];
  if (odd.length > 0) throw new Finding(kind, `database ${db}\n${differences(actual, expected)}`, odd);
}

/** Reads every key through the proxy. With `mayBeGone`, keys that it allows to be gone are deleted from the oracle. */
export async function audit(stage: Stage, mayBeGone?: (expires: boolean) => boolean): Promise<number> {
  const [keeper] = stage.keepers;
  const [oracle] = stage.sites.oracle.admins;
  let gone = 0;
  for (const db of databasesOf(stage)) {
    const keys = await stage.sites.oracle.keysIn(db);
    await keeper.call('SELECT', db);
    const types = await oracle.callAll<string>(keys.map((key) => ['TYPE', key]));
    for (const [at, key] of keys.entries()) {
      // The tolerance `unstoredCount`: both sides store the count of a HyperLogLog before its bytes are compared.
      const isCounter = types[at] === 'string' && (await oracle.call('GETRANGE', key, 0, 3)) === 'HYLL';
      const counting = isCounter ? [['PFCOUNT', key]] : [];
      const commands = [['TYPE', key], ['PEXPIRETIME', key], ...counting, ...READS[types[at]](key)];
      const [actual, expected] = await Promise.all([keeper.pipeline(commands), oracle.pipeline(commands)]);
      const isEvicted = actual[0].value === 'none' && mayBeGone?.(expected[1].value !== '-1');
      if (isEvicted) gone += await oracle.call<number>('DEL', key);
      const due = isEvicted ? await oracle.pipeline(commands) : expected;
      const wrong = commands
        .map((command, index): Exchange => ({ command, actual: actual[index], expected: due[index] }))
        .find((exchange) => !agrees(exchange));
      if (!wrong) continue;
      const detail = `database ${db}: ${showCommand(wrong.command, [])}\n${describeMismatch(wrong)}`;
      throw new Finding('contents', detail, [key]);
    }
    checkSameKeys(
      'contents',
      db,
      await keeper.call<string[]>('KEYS', '*'),
      await stage.sites.oracle.keysIn(db),
    );
  }
  await keeper.call('SELECT', 0);
  return gone;
}

async function squeeze(admin: WireClient, bytes: number, lingers: boolean): Promise<void> {
  const used = Number(await infoField(admin, 'memory', 'used_memory'));
  await admin.callAll([['CONFIG', 'SET', 'maxmemory', used - bytes], ['PING']]);
  if (lingers) await sleep(LINGER_MS);
  await admin.call('CONFIG', 'SET', 'maxmemory', AMPLE_MEMORY);
}

/** Makes Redis evict. Each key must then be whole, or gone if the policy allows that. Returns how many are gone. */
export async function evict(
  stage: Stage,
  { policy, bytes, lingers = false }: { policy: string; bytes: number; lingers?: boolean },
  tolerate: (name: ToleranceName) => void,
): Promise<number> {
  const { subject } = stage.sites;
  const evictions = async (): Promise<number> => {
    const counts = await Promise.all(
      subject.primaries.map((admin) => infoField(admin, 'stats', 'evicted_keys')),
    );
    return counts.reduce((sum, count) => sum + Number(count), 0);
  };
  // No proxy is told, so Redis evicts from what was packed under the old policy.
  await subject.everywhere(['CONFIG', 'SET', 'maxmemory-policy', policy]);
  const bait = groupsOf(stage.setup)[0].key('out:', PROBE);
  const before = await evictions();
  let slack = 0;
  await waitUntil('Redis has evicted a key', async () => {
    await subject.ask(0, [['SET', bait, 1, 'EX', 5000]]);
    await Promise.all(subject.primaries.map((admin) => squeeze(admin, bytes + slack, lingers)));
    // Redis leaves some buffers out when it compares its memory with the limit, so a gentle squeeze may evict nothing.
    slack = 2 * slack + 256;
    return (await evictions()) > before;
  });
  await stage.setMode({ policy });
  await stage.keepers[0].call('DEL', bait);
  const mayBeGone = (expires: boolean): boolean => expires || policy.startsWith('allkeys');
  async function countGone(): Promise<number> {
    for (let tries = 0; ; tries++) {
      try {
        return await audit(stage, mayBeGone);
      } catch (error) {
        if (!String(error).includes('Redis has just evicted') || tries === 100) throw error;
        tolerate('evictedManifest');
        await sleep(100);
      }
    }
  }
  const goneAtOnce = await countGone();
  if (!policy.startsWith('allkeys') || process.env.SHARDLET_CLI) return goneAtOnce;
  // If Redis has evicted a coding and its copy, the next repair evicts the rest of the namespace.
  await asMember(`redis://127.0.0.1:${subject.port}`, [], repairAll);
  return goneAtOnce + (await countGone());
}

/** Deletes the codings or a namespace's manifest, and waits until a proxy has put it back. */
export async function lose(stage: Stage, what: 'codings' | 'manifest'): Promise<void> {
  const key = what === 'codings' ? '\xffsl:codings' : `\xffsl:n:${namespacesOf(stage.setup)[0]}`;
  const ask = async (name: string) => (await stage.sites.subject.ask(0, [[name, key]]))[0] === 1;
  if (await ask('DEL')) await waitUntil(`the ${what} key is back`, () => ask('EXISTS'));
}

/** Follows a SCAN of database 0 from a cursor, for at most so many pages. Returns the cursor that it has come to. */
async function scan(keeper: WireClient, from: string, pages: number, seen: Set<string>): Promise<string> {
  let cursor = from;
  for (let page = 0; page < pages; page++) {
    const reply = await keeper.call<[string, string[]]>('SCAN', cursor, 'COUNT', 5);
    if (!Array.isArray(reply)) throw new Finding('scan across eject', String(reply));
    for (const key of reply[1]) seen.add(key);
    [cursor] = reply;
    if (cursor === '0') break;
  }
  return cursor;
}

/** Ejects everything while a SCAN is under way. Redis must then hold just what the oracle does. */
export async function ejectAndCompare(stage: Stage): Promise<void> {
  const [keeper] = stage.keepers;
  const seen = new Set<string>();
  const cursor = await scan(keeper, '0', 3, seen);
  await Promise.all(stage.proxies.map((proxy) => stage.setNamespaces(proxy, [])));
  await stage.runTool('eject', '--all');
  for (const db of databasesOf(stage)) {
    const keys = await onBoth(stage.sites, (site) => site.keysIn(db));
    checkSameKeys('digest after eject', db, keys.subject, keys.oracle);
    const commands = keys.oracle.map((key) => ['DEBUG', 'DIGEST-VALUE', key]);
    const digests = await onBoth(stage.sites, (site) => site.ask(db, commands));
    assert.match(digests.oracle.join(), /^[0-9a-f,]*$/);
    const odd = keys.oracle.filter((_, at) => String(digests.subject[at]) !== String(digests.oracle[at]));
    if (odd.length > 0)
      throw new Finding('digest after eject', `database ${db}: ${JSON.stringify(odd)}`, odd);
  }
  if (cursor !== '0') await scan(keeper, cursor, 100_000, seen);
  checkSameKeys('scan across eject', 0, [...seen], await stage.sites.oracle.keysIn(0));
}
