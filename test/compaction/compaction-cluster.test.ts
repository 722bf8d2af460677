import slotOf from 'cluster-key-slot';
import { expect, test, vi } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import {
  compactNow,
  expectHeld,
  HOLDERS,
  manifestFields,
  orderOf,
  pairsOf,
  passOf,
  write,
} from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { asMember } from '../support/maintenance.js';
import { keysOn, started } from '../support/scenarios.js';
import { startProxy } from '../support/servers.js';

const [STRINGS] = HOLDERS;

test('a slot has a store, and the table, only while its keys pay for them', async () => {
  const cluster = await started(startCluster());
  const proxy = await started(
    startProxy({ upstream: cluster.url, namespaces: ['ns:*'], backgroundCompaction: false }),
  );
  const client = await ownClient(proxy.port);
  const random = new Random(1);
  // The values are too short to be recoded as records.
  const [few, some, ...many] = [
    ['few', 3],
    ['some', 16],
    ['a', 500],
    ['b', 500],
  ].map(([tag, count]) => pairsOf(Number(count), (id) => [`{${tag}}${id}`, orderOf(random).slice(12, 35)]));
  const plainKeys = async () =>
    (await keysOn(cluster.primaries)).filter((key) => key.startsWith('ns:')).sort();
  const keysOf = (pairs: typeof few) => pairs.map(([field]) => `ns:${field}`).sort();

  await write(client, STRINGS, [...few, ...some, ...many.flat()]);
  await compactNow({ redis: cluster });
  expect(await plainKeys()).toEqual(keysOf(few));
  const tables = await Promise.all(
    cluster.primaries.map(async ({ port }) => manifestFields(await ownClient(port))),
  );
  expect(tables.flat()).toEqual(['table1', 'table1']);
  expect(await compactNow({ redis: cluster })).toBe(0);
  const direct = await ownClient((await cluster.ownerOf(slotOf('some'))).port);
  const inSlot = await direct.call<string[]>('CLUSTER', 'GETKEYSINSLOT', slotOf('some'), 10);
  expect(await direct.callAll(inSlot.map((key) => ['OBJECT', 'ENCODING', key]))).toEqual([
    'listpack',
    'listpack',
  ]);

  await client.pipeline(some.splice(2).map(([field]) => STRINGS.remove(field)));
  await compactNow({ redis: cluster });
  expect(await plainKeys()).toEqual(keysOf([...few, ...some]));
  await expectHeld(client, STRINGS, [...few, ...some, ...many.flat()]);
});

test('the background tightens only the slots that have room to give back', async () => {
  const cluster = await started(startCluster());
  const proxy = await started(
    startProxy({ upstream: cluster.url, namespaces: ['ns:*'], backgroundCompaction: false }),
  );
  const client = await ownClient(proxy.port);
  const slotWith = (tag: string, count: number) => pairsOf(count, (id) => [`{${tag}}${id}`, id]);
  const [emptied, shrunk] = [slotWith('emptied', 20), slotWith('shrunk', 1000)];
  const touched = Array.from({ length: 50 }, (_, tag) => slotWith(`touched ${tag}`, 20));
  await write(client, STRINGS, [...emptied, ...shrunk, ...touched.flat()]);
  await compactNow({ redis: cluster });
  expect((await keysOn(cluster.primaries)).filter((key) => key.startsWith('ns:'))).toEqual([]);
  const gone = [...emptied.splice(2), ...shrunk.splice(600), ...touched.flatMap((pairs) => pairs.splice(18))];
  await client.pipeline(gone.map(([field]) => STRINGS.remove(field)));

  const tightened = await asMember(cluster.url, ['ns:*'], async (member) => {
    const spies = member.engines.map((engine) => vi.spyOn(engine, 'call'));
    await passOf(member, undefined, true);
    const calls = spies.flatMap(({ mock }) => mock.calls);
    return calls.flatMap(([name, { slot }]) => (name === 'maintenance.refine.tighten' ? [slot] : []));
  });
  expect(new Set(tightened)).toEqual(new Set([slotOf('emptied'), slotOf('shrunk')]));
  // A tool tightens every store, and finds nothing that the background has passed over.
  expect(await compactNow({ redis: cluster })).toBe(0);
  await expectHeld(client, STRINGS, [...emptied, ...shrunk, ...touched.flat()]);
});
