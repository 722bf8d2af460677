import slotOf from 'cluster-key-slot';
import { expect, test } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import {
  compactNow,
  expectHeld,
  HOLDERS,
  manifestFields,
  orderOf,
  pairsOf,
  write,
} from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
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
