import { expect, test } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import { asMember } from '../support/maintenance.js';
import { started } from '../support/scenarios.js';
import { runCli, startRedis, writeConfig } from '../support/servers.js';

test("a proxy's next purge counts from that of compact", async () => {
  const { url, port } = await started(startRedis());
  await (await ownClient(port)).call('SET', 'ns:key', 'value');
  const config = writeConfig({ listen: 6380, upstream: url, namespaces: ['ns:*'] });
  expect(await runCli(['compact', '--config', config])).toMatchObject({ code: 0 });
  const { pulse } = await asMember(url, [], ({ engines: [engine] }) =>
    engine.call('maintenance.leases.claim', { job: 'test' }),
  );
  expect(pulse?.purgedMsAgo).toBeDefined();
});
