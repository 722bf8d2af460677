// Models of managed services, from the pages that docs/topologies.md lists. None of this ran on a real one.
import { expect, test } from 'vitest';
import { readDialect } from '../../dist/engine/server-settings.js';
import { builtInCommands } from '../../dist/rewrite/built-in-commands.js';
import { Command } from '../../dist/rewrite/command.js';
import { lines, ownProxy, ownRedis, ownTwins } from '../faults/fixtures.js';
import { ask, runTool, times } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { startNode } from '../support/nodes.js';
import { bigHash, bigSet } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { freePort, HOST, runCli, writeConfig } from '../support/servers.js';

const ADMIN = 'bgrewriteaof bgsave debug migrate replicaof save shutdown slaveof sync';
const ACL_CHANGES = 'acl|deluser acl|load acl|save acl|setuser';
const ELASTICACHE = `${ADMIN} ${ACL_CHANGES} config psync cluster|meet cluster|setslot`;
const MEMORYSTORE = `${ADMIN} acl client cluster config lastsave monitor object`;

/** A whole command is removed, and a subcommand is denied to the default user. */
function without(blocked: string): string[] {
  const names = blocked.split(' ');
  const denied = names.filter((name) => name.includes('|')).map((name) => `-${name}`);
  return [
    ...names.flatMap((name) => (name.includes('|') ? [] : ['--rename-command', name, ''])),
    ...['--user', 'default', 'on', 'nopass', '~*', '&*', '+@all', ...denied],
  ];
}

async function dialect() {
  const { admin } = await started(startNode());
  return { admin, ...(await readDialect(admin)) };
}

/** Writes each kind of key, compacts, and compares reads and writes with a plain Redis. */
async function expectToWork(upstream: { url: string }, isOnDisk: (key: string) => Promise<unknown>) {
  const [proxy, oracle] = await Promise.all([
    ownProxy(upstream.url, { backgroundCompaction: false }),
    ownRedis(),
  ]);
  const { same, client } = await ownTwins(proxy.port, oracle.port);
  const small = times(300, (id) => [
    ['SET', `user:{a}${id}`, id],
    ['HSET', `user:{a}h${id}`, 'name', `name ${id}`, 'age', id],
  ]).flat();
  for (const { port } of [proxy, oracle])
    await ask(port, [...small, bigHash('user:{a}hash', 1000), bigSet('user:{a}set', 1000)]);
  await runTool('compact', proxy.configFile);
  expect(await Promise.all(['1', 'h1', 'hash'].map((id) => isOnDisk(`user:{a}${id}`)))).toEqual([
    'none',
    'none',
    'stream',
  ]);
  await same(
    ...lines(`
      GET user:{a}1; INCR user:{a}2; HGETALL user:{a}h1; HINCRBY user:{a}h2 age 1; HSET user:{a}hash new 1
      HLEN user:{a}hash; SCARD user:{a}set; COPY user:{a}h3 user:{a}copy; HGET user:{a}copy name; GET; DBSIZE
      MULTI; APPEND user:{a}3 x; GET user:{a}3; EXEC; BLPOP user:{a}4 0; ZUNION 2 user:{a}none user:{a}5`),
    ['EVAL', "return redis.call('MGET', KEYS[1], 'user:{a}7')", 1, 'user:{a}6'],
  );
  expect(await client.call('NOSUCH', 'user:{a}8')).toMatch(/^-ERR unknown command/);
  await Promise.all(['verify', 'status'].map((tool) => runTool(tool, proxy.configFile)));
}

async function expectToWorkWithout(blocked: string) {
  const redis = await ownRedis(...without(blocked));
  await expectToWork(redis, async (key) => (await ask(redis.port, [['TYPE', key]]))[0]);
}

async function expectRefusal(args: string[], missing: string) {
  const redis = await ownRedis(...args);
  await ask(redis.port, lines('SET user:1 plain'));
  const config = writeConfig({
    listen: `${HOST}:${await freePort()}`,
    upstream: redis.url,
    namespaces: ['user:*'],
  });
  const { code, stdout, stderr } = await runCli(['serve', '--config', config]);
  expect(stdout + stderr).toMatch(new RegExp(`Shardlet needs.*${missing}`));
  expect(code).toBe(1);
  expect(await ask(redis.port, lines('KEYS *'))).toEqual([['user:1']]);
}

test.for([
  { service: 'ElastiCache', blocked: ELASTICACHE },
  { service: 'Azure Cache for Redis', blocked: `${ADMIN} acl config psync replconf` },
  { service: 'a server without OBJECT and MEMORY', blocked: `${MEMORYSTORE} memory` },
])('works on a model of $service', ({ blocked }) => expectToWorkWithout(blocked));

test('works on a model of MemoryDB, which is a Cluster', async () => {
  const cluster = await started(
    startCluster({ args: without(`${ADMIN} ${ACL_CHANGES} config module psync`) }),
  );
  const typeOf = (key: string) => Promise.any(cluster.primaries.map(({ admin }) => admin.type(key)));
  await expectToWork(cluster, typeOf);
});

test('works on a model of Memorystore up to Redis 7.2, and asks for COMMAND on a later server', async () => {
  const blocked = `${MEMORYSTORE} command`;
  await (builtInCommands(await dialect())
    ? expectToWorkWithout(blocked)
    : expectRefusal(without(blocked), 'COMMAND'));
});

test.for([
  {
    service: 'ElastiCache Serverless',
    blocked: 'function fcall fcall_ro memory object',
    missing: 'FUNCTION',
  },
  // It has INFO, but not for scripts, which no ACL can model.
  { service: 'Redis Cloud and Azure Managed Redis', blocked: 'info select swapdb', missing: 'INFO' },
  { service: 'a server without TIME', blocked: 'time', missing: 'TIME' },
  { service: 'a server without FCALL', blocked: 'fcall', missing: 'FCALL' },
  {
    service: 'a server that lacks several',
    blocked: 'copy lpos xgroup|create',
    missing: 'COPY, LPOS, XGROUP CREATE',
  },
])('refuses at start a model of $service, and names what is missing', ({ blocked, missing }) =>
  expectRefusal(without(blocked), missing),
);

test('the built-in table describes commands as the server does', async () => {
  const { admin, version } = await dialect();
  const builtIn = builtInCommands({ version: Math.min(version, 702), valkey: false }) ?? [];
  const real = await admin.call('COMMAND', 'INFO', ...builtIn.map(([name]) => name));
  const describe = (info) => {
    const command = new Command(info, () => undefined, info[0]);
    return [command, ...(command.subcommands?.values() ?? [])].map((one) => ({
      name: one.name,
      facts: [
        one.flags.has('write'),
        one.isBlocking,
        one.readsKeys,
        one.hasOneKey,
        one.hasChannelKeys,
        one.unpacksTypes,
      ],
      // Later servers have added words, and changed what a full server or a script may run.
      exactly: version === 700 && [
        one.arity,
        one.effect,
        one.isDangerous,
        ['no_auth', 'no_multi', 'noscript'].map((flag) => one.flags.has(flag)),
        one.keySpecs.filter(({ find }) => find.keystep),
      ],
    }));
  };
  const described = builtIn.flatMap(describe);
  const names = new Set(described.map(({ name }) => name));
  const expected = real.flatMap(describe).filter(({ name }) => names.has(name));
  const byName = (list) => Object.fromEntries(list.map((one) => [one.name, one]));
  expect(byName(described)).toEqual(byName(expected));
  expect(names.size).toBeGreaterThan(340);
});
