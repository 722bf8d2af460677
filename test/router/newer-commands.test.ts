// Commands and options that only some servers have. On the others, the errors must agree.

import { expect, test } from 'vitest';
import { batchesOf } from '../../src/common/arrays.js';
import { lines } from '../faults/fixtures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash, numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';

const stack = useStack({ proxies: 1 });

const ON_A_HASH = lines(`HSETEX ns:k NX FIELDS 1 f1 new; HSETEX ns:k NX FIELDS 1 absent new;
  HSETEX ns:k XX FIELDS 1 absent new; HSETEX ns:k XX FXX FIELDS 2 f1 new absent new;
  HSETEX ns:k XX FNX EX 5000 FIELDS 1 absent new; HSETEX ns:k NX XX FIELDS 1 f1 new; HSETEX ns:k FNX FIELDS 1 f1 new;
  HGETEX ns:k FIELDS 1 f1; HGETEX ns:k EX 5000 FIELDS 1 f1; HGETEX ns:k EX 5000 FIELDS 1 absent;
  HGETDEL ns:k FIELDS 1 absent; HGETDEL ns:k FIELDS 1 f1; HEXPIRE ns:k 5000 XX FIELDS 1 f1;
  HEXPIRE ns:k 0 FIELDS 1 f1; SET ns:k new IFEQ old; DELEX ns:k IFEQ old; DELIFEQ ns:k old`);

const ON_A_BITMAP = lines(`SET ns:k new IFEQ old; SET ns:k new IFNE old; SET ns:k new IFEQ old GET;
  SET ns:k new IFDEQ 0123456789abcdef; SET ns:k new IFDNE 0123456789abcdef; SET ns:k new XX KEEPTTL;
  DELEX ns:k IFEQ old; DELEX ns:k IFNE old; DELIFEQ ns:k old; DIGEST ns:k; MSETEX 1 ns:k new NX`);

test.for([
  { name: 'hash', create: bigHash('ns:k'), commands: ON_A_HASH },
  { name: 'bitmap', create: ['SETBIT', 'ns:k', 600_000, 1], commands: ON_A_BITMAP },
])('conditions on a big $name hold as they do on a plain one', async ({ create, commands }) => {
  const twin = await stack.twin();
  for (const [index, command] of commands.entries()) {
    const [making, running] = [create, command].map((words) =>
      words.map((word) => (word === 'ns:k' ? `ns:${index}` : word)),
    );
    await twin.check(making);
    await expectPacked(stack.direct, [`ns:${index}`]);
    await twin.check(running);
    await twin.checkKeys([`ns:${index}`]);
  }
});

test('a command on fields that changes none leaves a watch on a big hash as it is', async () => {
  const [watcher, writer] = [await stack.twin(), await stack.twin()];
  // WATCH unpacks a hash of up to 10,000 fields.
  for (const some of batchesOf(numbered('f', 10_500), 1000))
    await writer.check(['HSET', 'ns:k', ...some.flatMap((field) => [field, 1])]);
  const outcomes = [];
  for (const command of ON_A_HASH.filter(([name]) => String(name).startsWith('H'))) {
    await writer.check(['HDEL', 'ns:k', 'f1', 'absent'], ['HSET', 'ns:k', 'f1', 1]);
    await watcher.check(['WATCH', 'ns:k']);
    await expectPacked(stack.direct, ['ns:k']);
    await writer.check(command);
    outcomes.push((await watcher.check(['MULTI'], ['PING'], ['EXEC']))[2]);
  }
  expect(outcomes).toContainEqual(['PONG']);
});
