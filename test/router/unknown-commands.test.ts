// Commands that Shardlet does not know by name must reach neither other clients nor physical keys.
import { describe, expect, test } from 'vitest';
import { specialFor } from '../../src/router/commands/table.js';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { serverAnswers } from '../support/features.js';
import { started } from '../support/scenarios.js';
import { HOST } from '../support/servers.js';
import { useStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

const [hasReadOnly, hasCapabilities, hasClusterScan, hasVectorSets] = await serverAnswers(
  ['READONLY'],
  ['CLIENT', 'CAPA', 'redirect'],
  ['COMMAND', 'INFO', 'clusterscan'],
  ['COMMAND', 'INFO', 'vcard'],
);

describe('a link', () => {
  const stack = useStack({ proxies: 1 });

  /** Whether a client has a link of its own after commands that are answered as by the oracle. */
  async function leavesSharedLink(text: string): Promise<boolean> {
    const name = `client${Math.random()}`;
    await stack.compare(async (open) => (await open()).callAll(lines(`CLIENT SETNAME ${name}; ${text}`)));
    return (await stack.direct.call<string>('CLIENT', 'LIST')).includes(`name=${name}`);
  }

  test('is shared for everyday commands, and for mistakes in them', async () => {
    const text = 'SET a 1; ZADD b 1 x; XLEN c; CONFIG GET maxmemory; PING; GET; CLIENT NOSUCH';
    expect(await leavesSharedLink(text)).toBe(false);
  });

  test.each(['NOSUCH a', 'READWRITE', 'MULTI; READWRITE; EXEC'])('is not shared for %s', async (text) => {
    expect(await leavesSharedLink(text)).toBe(true);
  });

  test('is not shared for a command of a later release', () => {
    for (const name of ['himport', 'himport|prepare', 'json.set'])
      expect(specialFor(name, false)?.own).toBe(true);
  });

  test.runIf(hasVectorSets)(
    'is not shared for a module’s command, which still meets a packed key',
    async () => {
      expect(await leavesSharedLink('SET ns:1 text; VCARD ns:1; VCARD ns:none')).toBe(true);
    },
  );
});

describe('on a replica', () => {
  async function replicaAndProxy() {
    const primary = await ownRedis('--repl-diskless-sync-delay', '0');
    await ownProxy(primary.url);
    const replica = await ownRedis('--replicaof', HOST, String(primary.port));
    const direct = await ownClient(replica.port);
    await expect.poll(() => direct.call('INFO', 'replication')).toContain('master_link_status:up');
    return { direct, proxy: await ownProxy(replica.url) };
  }

  test.runIf(hasCapabilities)('CLIENT CAPA redirect leads no client to the primary', async () => {
    const { direct, proxy } = await replicaAndProxy();
    const commands = lines('SET plain 1; GET plain');
    const expected = await direct.callAll(commands);
    for (const declaration of [
      'CLIENT CAPA redirect',
      'CLIENT ID; MULTI; CLIENT CAPA other REDIRECT; EXEC',
    ]) {
      const client = await ownClient(proxy.port);
      expect(String((await client.callAll(lines(declaration))).at(-1))).toBe('OK');
      expect(await client.callAll(commands)).toEqual(expected);
    }
  });

  test.runIf(hasReadOnly)('READONLY marks the connection of its sender alone', async () => {
    const { direct, proxy } = await replicaAndProxy();
    await (await ownClient(proxy.port)).callAll(lines('CLIENT SETNAME reader; READONLY'));
    const marked = (await direct.call<string>('CLIENT', 'LIST')).match(/name=\S* .* flags=r /g);
    expect(marked).toEqual([expect.stringMatching(/^name=reader/)]);
  });
});

describe('a command that is renamed', () => {
  const RENAMES = {
    KEYS: 'Listing',
    SUBSTR: 'part',
    FLUSHDB: 'wipe',
    CONFIG: 'setup',
    GETSET: '',
    SUBSCRIBE: 'hear',
  };
  const stack = useStack({
    proxies: 1,
    args: Object.entries(RENAMES).flatMap((names) => ['--rename-command', ...names]),
  });

  test('works under its new name, and not under its old one', async () => {
    const replies = await stack.compare(async (open) =>
      (await open()).callAll(
        lines(`wipe; MSET ns:1 one ns:2 three; PART ns:1 0 1; part; GETSET ns:2 x; SUBSTR ns:2 0 1; KEYS *; NOSUCH
          MULTI; part ns:2 0 1; EXEC; setup GET maxmemory; setup nosuch; setup|get a; wipe; GET ns:1`),
      ),
    );
    expect(replies.slice(2, 3)).toEqual(['on']);
  });

  test('is refused if it would show physical keys, or the proxy has to follow it', async () => {
    expect(await (await stack.client()).callAll(lines('listing *; hear news'))).toEqual(
      Array(2).fill(expect.stringMatching(/^-ERR Shardlet refuses this command: it is renamed/)),
    );
  });
});

test.runIf(hasClusterScan)('CLUSTERSCAN finds the logical keys', async () => {
  const [cluster, oracle] = await Promise.all([
    started(startCluster()),
    ownRedis('--cluster-enabled', 'yes'),
  ]);
  const reference = await ownClient(oracle.port);
  await reference.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
  await expect.poll(() => reference.call('CLUSTER', 'INFO')).toContain('cluster_state:ok');
  const client = await ownClient((await ownProxy(cluster.url)).port);
  const writes = ['a', 'b', 'c'].flatMap((tag): Command[] => [
    ['SET', `plain:{${tag}}`, 1],
    ['HSET', `user:{${tag}}`, ...Array.from({ length: 2000 }, (_, index) => index)],
  ]);
  expect(await client.callAll(writes)).toEqual(await reference.callAll(writes));

  async function scan(from: WireClient, options: Command): Promise<string | string[]> {
    const keys = new Set<string>();
    let cursor = '0';
    do {
      const reply = await from.call<string | [string, string[]]>('CLUSTERSCAN', cursor, ...options);
      if (typeof reply === 'string') return reply;
      [cursor] = reply;
      for (const key of reply[1]) keys.add(key);
    } while (cursor !== '0');
    return [...keys].sort();
  }

  expect(await scan(client, [])).toHaveLength(writes.length);
  const variants =
    'COUNT 100; MATCH user:*; TYPE hash; SLOT 15495; SLOT 16384; SLOT 1 SLOT 2; COUNT 0; COUNT; NO SUCH';
  for (const options of lines(variants))
    expect(await scan(client, options), options.join(' ')).toEqual(await scan(reference, options));
});
