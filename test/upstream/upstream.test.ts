import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { pino } from 'pino';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Failure } from '../../src/common/failure.js';
import { assignSlots, bestReports, parseClusterNodes } from '../../src/upstream/cluster-view.js';
import { type Primary, Topology } from '../../src/upstream/topology.js';
import { makeCertificates, readCertificates } from '../support/certificates.js';
import { startCluster } from '../support/cluster.js';
import { startNode } from '../support/nodes.js';
import { started } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { MASTER_NAME, startSentinelGroup } from '../support/sentinel.js';
import { freePort, HOST, startRedis } from '../support/servers.js';
import { WireClient } from '../support/wire.js';

async function discover(upstream: string, tls?: object, lines: string[] = []): Promise<Topology> {
  const log = pino({}, { write: (line) => void lines.push(line) });
  const topology = await Topology.discover({ upstream, upstreamTls: tls && { verify: true, ...tls } }, log);
  onTestFinished(() => topology.close());
  return topology;
}

async function refusal(upstream: string, tls?: object): Promise<string> {
  const error = await discover(upstream, tls).catch((failure) => failure);
  expect(error).toBeInstanceOf(Failure);
  return error.message;
}

async function pingOver(primary: Primary): Promise<unknown> {
  const client = new WireClient(primary.dial());
  return client.call('PING').finally(() => client.close());
}

const names = (servers: readonly { name: string }[]) => servers.map(({ name }) => name).sort();

describe('a single server', () => {
  it('owns every slot, and is dialled without credentials', async () => {
    const node = await started(startNode({ password: 'hunter2' }));
    const topology = await discover(node.url);
    expect(topology).toMatchObject({ clustered: false, credentials: { username: 'default' } });
    expect(names([topology.ownerOf(0), topology.ownerOf(16_383)])).toEqual([node.name, node.name]);
    expect(await topology.primaries[0].control.ping()).toBe('PONG');
    expect(await pingOver(topology.primaries[0])).toMatch(/^-NOAUTH/);
    expect(await refusal(`redis://${node.name}`)).toMatch(/needs a password/);
    expect(await refusal(`redis://:x@${node.name}`)).toMatch(/refused the user name or password/);
  });

  it('is reached over a Unix socket, and may be a replica', async () => {
    const path = join(scratchDir(), 'redis.sock');
    await started(startRedis({ args: ['--unixsocket', path, '--replicaof', HOST, `${await freePort()}`] }));
    const [primary] = (await discover(`unix://${path}`)).primaries;
    expect(primary.name).toBe(path);
    expect(await pingOver(primary)).toBe('PONG');
  });

  it('is refused when it is down or too old', async () => {
    const port = await freePort();
    expect(await refusal(`redis://${HOST}:${port}`)).toMatch(/Cannot reach Redis at .*ECONNREFUSED/);
    const info = 'redis_version:6.2.14\r\n';
    const countCommands = (data: Buffer) => String(data).match(/^\*\d/gm)?.length ?? 0;
    const old = createServer((socket) =>
      socket.on('data', (data) => socket.write(`$${info.length}\r\n${info}\r\n`.repeat(countCommands(data)))),
    );
    await once(old.listen(port, HOST), 'listening');
    onTestFinished(() => void old.close());
    expect(await refusal(`redis://${HOST}:${port}`)).toMatch(/6\.2\.14.*7\.0 or later/);
  });

  it('rejects commands during an outage, logs it once and reconnects without resending', async () => {
    const first = await started(startRedis());
    const lines: string[] = [];
    const { control } = (await discover(`redis://localhost:${first.port}`, undefined, lines)).primaries[0];
    first.signal('SIGSTOP');
    const unanswered = expect(control.incr('counter')).rejects.toThrow();
    await first.kill();
    await unanswered;
    for (let i = 0; i < 3; i++) await new Promise((resolve) => control.once('reconnecting', resolve));
    await expect(control.incr('counter')).rejects.toThrow();
    await started(startRedis({ port: first.port }));
    await expect.poll(() => control.dbsize()).toBe(0);
    // A line between them gives each new reason.
    const messages = lines.map((line) => JSON.parse(line).msg);
    expect(messages.filter((message) => message !== 'Redis is still out of reach')).toEqual([
      'lost the connection to Redis',
      'connected to Redis again',
    ]);
  });
});

describe('TLS', () => {
  it('verifies the server and shows a client certificate', async () => {
    const certificates = makeCertificates('DNS:redis.test');
    const { url, name } = await started(startNode({ certificates }));
    const { ca, cert, key } = readCertificates(certificates);
    const servername = 'redis.test';
    expect(await pingOver((await discover(url, { ca, cert, key, servername })).primaries[0])).toBe('PONG');
    expect(await pingOver((await discover(url, { cert, key, verify: false })).primaries[0])).toBe('PONG');
    expect(await refusal(url, { cert, key, servername })).toMatch(/TLS with Redis .*self.signed/);
    expect(await refusal(url, { ca, cert, key })).toMatch(/TLS with Redis .*does not match/);
    expect(await refusal(url, { ca, servername })).toMatch(/upstreamTls/);
    expect(await refusal(url, { ca, cert, key: cert })).toMatch(/cannot be used/);
    expect(await refusal(`redis://${name}`)).toMatch(/use rediss/);
    expect(await refusal(`redis://${name}`, { ca })).toMatch(/does not start with rediss/);
  });

  it('is used for Sentinels and for the primary that they name', async () => {
    const certificates = makeCertificates();
    const { url } = await started(startSentinelGroup({ certificates }));
    expect(await pingOver((await discover(url, readCertificates(certificates))).primaries[0])).toBe('PONG');
  });
});

describe('a Cluster', () => {
  it('is found from a replica, and followed through a migration, a new node and a failover', async () => {
    const cluster = await started(startCluster({ replicas: 1, password: 'hunter2' }));
    const [first, second, third] = cluster.primaries;
    const topology = await discover(cluster.replicas[2].url);
    const changed = vi.fn();
    topology.onChange(changed);
    expect(topology.clustered).toBe(true);
    expect(names(topology.primaries)).toEqual(names(cluster.primaries));
    expect(topology.ownerOf(0)).toMatchObject({ name: first.name, slots: [[0, 5460]] });
    const [doomed, survivor] = [topology.ownerOf(0), topology.ownerOf(8000)];

    await cluster.migrateSlot(100, { to: second });
    await topology.refresh();
    expect(topology.ownerOf(100)).toBe(survivor);
    expect(changed).not.toHaveBeenCalled();

    const added = await cluster.addNode();
    const migration = await cluster.beginMigration(16_383, { to: added });
    await topology.refresh();
    expect(topology.primaries.find(({ name }) => name === added.name)?.slots).toEqual([]);
    expect(topology.ownerOf(16_383).name).toBe(third.name);
    await migration.finish();
    await topology.refresh();
    expect(await topology.ownerOf(16_383).control.ping()).toBe('PONG');
    expect(topology.ownerOf(16_383).name).toBe(added.name);
    expect(changed).toHaveBeenCalledTimes(1);

    first.signal('SIGSTOP');
    await expect.poll(() => topology.ownerOf(0).name).toBe(cluster.replicas[0].name);
    expect(names(topology.primaries)).toEqual(names([cluster.replicas[0], second, third, added]));
    expect(topology.ownerOf(8000)).toBe(survivor);
    expect(changed).toHaveBeenCalledTimes(2);
    await expect.poll(() => doomed.control.status).toBe('end');
  });

  it('uses the host names that nodes announce', async () => {
    const args = [
      '--cluster-announce-hostname',
      'localhost',
      '--cluster-preferred-endpoint-type',
      'hostname',
    ];
    const node = await started(startNode({ args: ['--cluster-enabled', 'yes', ...args] }));
    expect(await refusal(node.url)).toMatch(/no slots/);
    await node.admin.call('CLUSTER', 'ADDSLOTS', 5);
    const topology = await discover(node.url);
    expect(topology.ownerOf(9000)).toMatchObject({ name: `localhost:${node.port}`, slots: [[5, 5]] });
  });

  it('lets no stale view decide who owns a slot', () => {
    const line = (id: string, flags: string, epoch: number, slots: string) =>
      `${id} ${HOST}:1@2 ${flags} - 0 0 ${epoch} connected ${slots}`.trim();
    const deposed = [
      line('a', 'myself,master', 1, '0-99'),
      line('b', 'master', 2, '100-200'),
      line('r', 'slave', 1, ''),
    ];
    const informed = [
      line('a', 'master,fail', 1, ''),
      line('b', 'myself,master', 2, '100-199'),
      line('r', 'master', 3, '0-99'),
    ];
    for (const lines of [deposed.concat(informed), informed.concat(deposed)]) {
      const assigned = assignSlots(bestReports(parseClusterNodes(lines.join('\n'))));
      expect(Object.fromEntries([...assigned].map(([{ id }, slots]) => [id, slots]))).toEqual({
        r: [[0, 99]],
        b: [[100, 199]],
      });
    }
  });
});

describe('Sentinel', () => {
  it('names the primary, also after a failover with one Sentinel gone', async () => {
    const group = await started(startSentinelGroup({ password: 'one', sentinelPassword: 'two' }));
    expect(await refusal(group.url.replace(MASTER_NAME, 'other'))).toMatch(/No such master/);
    expect(await refusal(group.url.replace('two', 'x'))).toMatch(/refused the user name or password/);
    expect(await refusal(group.sentinels[0].url)).toMatch(/is a Sentinel/);

    await group.sentinels[0].kill();
    const topology = await discover(group.url);
    const changed = vi.fn();
    topology.onChange(changed);
    expect(names(topology.primaries)).toEqual([group.primary.name]);
    await group.primary.kill();
    await expect.poll(() => names(topology.primaries)).toEqual([group.replica.name]);
    expect(await topology.ownerOf(0).control.set('key', 'value')).toBe('OK');
    expect(changed).toHaveBeenCalledTimes(1);
  });
});
