import { expect, onTestFinished, test } from 'vitest';
import { ownClient, ownProxy } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { serverAnswers } from '../support/features.js';

const [hasWaitAof] = await serverAnswers(['WAITAOF', 0, 0, 0]);

test("WAIT counts no replica that lacks a write, while the primary's first slot migrates", async () => {
  const cluster = await startCluster({ replicas: 1, args: ['--appendonly', 'yes'] });
  onTestFinished(() => cluster.stop());
  const proxy = await ownProxy(cluster.url, { backgroundCompaction: false });
  const [client, other] = [await ownClient(proxy.port), await ownClient(proxy.port)];
  // The tag is in a slot of the first primary.
  expect(
    await other.callAll([
      ['SET', 'user:{b}', 0],
      ['WAIT', 1, 0],
    ]),
  ).toEqual(['OK', 1]);
  await cluster.beginMigration(0);

  cluster.replicas[0].signal('SIGSTOP');
  expect(await client.call('SET', 'user:{b}', 1)).toBe('OK');
  expect(await client.call('WAIT', 1, 100)).toBe(0);
  if (hasWaitAof) expect((await client.call<number[]>('WAITAOF', 0, 1, 100))[1]).toBe(0);
  cluster.replicas[0].signal('SIGCONT');
  expect(await client.call('WAIT', 1, 0)).toBe(1);
});
