import { join } from 'node:path';
import tls from 'node:tls';
import { expect, it, onTestFinished } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import { makeCertificates, readCertificates } from '../support/certificates.js';
import { startCluster } from '../support/cluster.js';
import { startNode } from '../support/nodes.js';
import { expectTool, expectToolsWork, sampleOf, started } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { freePort, HOST, runCli, startProxy, TINY_SHARDS, writeConfig } from '../support/servers.js';
import { WireClient } from '../support/wire.js';

const settings = { namespaces: ['ns:*'], backgroundCompaction: false };
const sample = sampleOf(['a', 'b', 'c']);
const [front, back] = [makeCertificates(), makeCertificates()];

function tlsClientOf(port: number, options: tls.ConnectionOptions): WireClient {
  const client = new WireClient(tls.connect({ host: HOST, port, ...options }));
  onTestFinished(() => client.close());
  return client;
}

it('speaks TLS to clients and to every node of a Cluster, in every tool', async () => {
  const cluster = await started(startCluster({ args: TINY_SHARDS, certificates: back, password: 'hunter2' }));
  const proxy = await started(
    startProxy({
      ...settings,
      upstream: cluster.url,
      upstreamTls: back,
      tls: { cert: front.cert, key: front.key },
    }),
  );
  const client = tlsClientOf(proxy.port, { ca: readCertificates(front).ca });
  expect(await client.call('GET', 'ns:{a}1')).toMatch(/^-NOAUTH/);
  expect(await client.call('AUTH', 'hunter2')).toBe('OK');
  await sample.write(client);
  await expectToolsWork({ proxy, client, sample }, cluster.primaries);
  const files = ['--ca', back.ca, '--cert', back.cert, '--key', back.key];
  expect(await expectTool('analyze', cluster.url, ...files, '--json')).toContain('ns:');
});

it('lets in only clients with a certificate from its authority', async () => {
  const { url } = await started(startNode());
  const { port } = await started(startProxy({ ...settings, upstream: url, tls: front }));
  const { ca, cert, key } = readCertificates(front);
  await expect(tlsClientOf(port, { ca }).call('PING')).rejects.toThrow();
  await expect(tlsClientOf(port, { ...readCertificates(back), ca }).call('PING')).rejects.toThrow();
  await expect((await ownClient(port)).call('PING')).rejects.toThrow();
  expect(await tlsClientOf(port, { ca, cert, key }).call('PING')).toBe('PONG');
});

it('does not start in front of a server whose certificate it cannot verify', async () => {
  const { url } = await started(startNode({ certificates: back }));
  const config = {
    ...settings,
    listen: await freePort(),
    upstream: url,
    upstreamTls: { ...back, ca: front.ca },
  };
  const { code, stdout, stderr } = await runCli(['serve', '--config', writeConfig(config)]);
  expect(code).toBe(1);
  expect(stdout + stderr).toMatch(/TLS with Redis at .* failed/);
  expect(stdout + stderr).not.toMatch(/^\s+at /m);
});

it('uses Unix sockets on both sides, in every tool', async () => {
  const [redisPath, listen] = ['redis.sock', 'proxy.sock'].map((name) => join(scratchDir(), name));
  const node = await started(
    startNode({ args: [...TINY_SHARDS, '--unixsocket', redisPath], password: 'pw' }),
  );
  const upstream = `redis+unix://:pw@${redisPath}`;
  const proxy = await started(startProxy({ ...settings, upstream, listen }));
  const client = await ownClient(listen, 'pw');
  await sample.write(client);
  await expectToolsWork({ proxy, client, sample }, [node]);
  expect(await expectTool('analyze', upstream, '--json')).toContain('ns:');
});
