import { expect, it } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import {
  expectNoDoubleWrites,
  expectTool,
  expectToolsWork,
  replicated,
  sampleOf,
  started,
} from '../support/scenarios.js';
import { MASTER_NAME, startSentinelGroup } from '../support/sentinel.js';
import { startProxy, TINY_SHARDS } from '../support/servers.js';

const sample = sampleOf(['a']);

async function startPacked() {
  const group = await started(startSentinelGroup({ args: TINY_SHARDS, sentinelPassword: 'hunter2' }));
  const proxy = await started(
    startProxy({ upstream: group.url, namespaces: ['ns:*'], backgroundCompaction: false }),
  );
  await sample.write(await ownClient(proxy.port));
  await expectTool('compact', '--config', proxy.configFile);
  await replicated(group.primary, group.replica);
  return { group, proxy };
}

it('follows the failover of a killed primary, applies no write twice, and works with every tool', async () => {
  const { group, proxy } = await startPacked();
  await expectNoDoubleWrites(proxy.port, 'ns:writes', () => group.primary.kill());
  await expectToolsWork({ proxy, client: await ownClient(proxy.port), sample }, [group.replica]);
  expect(await expectTool('analyze', group.url, '--json')).toContain('ns:');
  expect(proxy.logs()).not.toContain('hunter2');
});

it('leaves a primary that was replaced while it still runs', async () => {
  const { group, proxy } = await startPacked();
  const idle = await ownClient(proxy.port);
  await group.sentinels[0].admin.call('SENTINEL', 'FAILOVER', MASTER_NAME);
  await expect.poll(() => proxy.logs()).toContain('the primaries changed');
  expect(await idle.call('SET', 'plain', 'after')).toBe('OK');
  expect(await group.replica.admin.get('plain')).toBe('after');
  await sample.expectIn(idle);
});
