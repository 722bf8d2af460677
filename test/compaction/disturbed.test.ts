// Whatever happens to Redis during a pass, compact does its work or says that it has not.
import { expect, test } from 'vitest';
import { compact } from '../../dist/compaction/compact.js';
import type { Member } from '../../dist/engine/member.js';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { asMember, editState, pack } from '../support/maintenance.js';
import { PHYSICAL_PREFIX } from '../support/physical.js';
import { bigSet } from '../support/samples.js';
import type { Command } from '../support/wire.js';

const CODINGS = `${PHYSICAL_PREFIX}codings`;
/** Too many for a record. */
const MEMBERS = 5000;

function orders(prefix: string): Command[] {
  return times(600, (id) => ['HSET', `${prefix}${id}`, 'mail', `customer${id % 20}@example.com`, 'n', id]);
}

async function start() {
  const { url, port } = await ownRedis();
  return { url, direct: await ownClient(port) };
}

/** Compacts `ns:*`, and runs `disturb` once, after the first step of a phase. */
function compactDisturbed(url: string, phase: string, disturb: (member: Member) => Promise<unknown>) {
  return asMember(url, ['ns:*'], (member) => {
    let state: 'waiting' | 'due' | 'done' = 'waiting';
    return compact(member, {
      background: false,
      onProgress(name) {
        if (state === 'waiting' && name.startsWith(phase)) state = 'due';
      },
      async pace() {
        if (state !== 'due') return;
        state = 'done';
        await disturb(member);
      },
    });
  });
}

test('the codings of a namespace that the config does not list are left alone', async () => {
  const { url, direct } = await start();
  await direct.pipeline([...orders('ns:'), ...orders('other:')]);
  await pack(url, ['ns:*', 'other:*']);
  const fields = await direct.call<string[]>('HKEYS', CODINGS);
  expect(await pack(url, ['ns:*'])).toMatchObject({ purged: true, changed: 0 });
  expect(await direct.call('HKEYS', CODINGS)).toEqual(fields);
});

test('a retired coding that only such a namespace has does not keep a purge from completing', async () => {
  const { url, direct } = await start();
  await direct.pipeline([...orders('ns:'), ...orders('other:')]);
  await pack(url, ['ns:*', 'other:*']);
  const ids = (await direct.call<string[]>('HKEYS', CODINGS)).filter((field) => !field.includes(':'));
  expect(ids).toHaveLength(2);
  await direct.pipeline(ids.map((id) => ['HSET', CODINGS, `retired:${id}`, '']));
  expect(await pack(url, ['ns:*'])).toMatchObject({ purged: true });
});

test('data that SWAPDB takes to another database is compacted there', async () => {
  const { url, direct } = await start();
  await direct.call(...bigSet('ns:set', MEMBERS));
  const outcome = await compactDisturbed(url, 'scanning', () => direct.call('SWAPDB', 0, 1));
  await direct.call('SELECT', 1);
  expect(await direct.call('TYPE', 'ns:set')).toBe('stream');
  expect(outcome).toMatchObject({ purged: true, missedData: false });
});

test('a pass during which its namespace is barred from packing says that it has missed data', async () => {
  const { url, direct } = await start();
  await direct.call(...bigSet('ns:set', MEMBERS));
  const outcome = await compactDisturbed(url, 'scanning', async (member) => {
    member.barred = ['ns:*'];
    await member.sync();
  });
  expect(await direct.call('TYPE', 'ns:set')).toBe('set');
  expect(outcome).toMatchObject({ purged: false, missedData: true });
});

test('a big set that another compactor has just given a head is packed to its end', async () => {
  const { url, direct } = await start();
  const [, key, ...members] = bigSet('ns:set', MEMBERS);
  await direct.call('SADD', key, ...members);
  const first = { db: 0, key: 'ns:set', kind: 'set', fields: members.slice(0, 96).map(String) };
  await compactDisturbed(url, 'scanning', ({ engines }) =>
    engines[0].call('maintenance.adopt.collection', first),
  );
  const generation = await editState(direct, 'ns:set');
  expect(await direct.call('SCARD', `${PHYSICAL_PREFIX}${generation}r`)).toBe(0);
});

test('a big set that a client unpacks while it is being packed is packed again', async () => {
  const { url, direct } = await start();
  await direct.call(...bigSet('ns:set', MEMBERS));
  const proxy = await ownProxy(url, { namespaces: ['ns:*'], backgroundCompaction: false });
  const client = await ownClient(proxy.port);
  await compactDisturbed(url, 'packing ns:set', async () => {
    expect(await direct.call('TYPE', 'ns:set')).toBe('stream');
    await client.call('SORT', 'ns:set', 'ALPHA', 'STORE', 'sorted');
    expect(await direct.call('TYPE', 'ns:set')).toBe('set');
  });
  expect(await direct.call('TYPE', 'ns:set')).toBe('stream');
  expect(await client.call('SCARD', 'ns:set')).toBe(MEMBERS);
});

test('a tool that leaves during a heartbeat does not keep the next from packing', async () => {
  const { url, direct } = await start();
  await direct.call(...bigSet('ns:set', MEMBERS));
  await asMember(url, ['ns:*'], async (member) => {
    const heartbeat = member.sync();
    // By now it has begun, and has not yet been sent.
    await Promise.resolve();
    await Promise.all([heartbeat, member.leave()]);
  });
  expect(await pack(url, ['ns:*'])).toMatchObject({ missedData: false });
  expect(await direct.call('TYPE', 'ns:set')).toBe('stream');
});
