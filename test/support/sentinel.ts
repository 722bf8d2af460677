import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tlsArgs } from './certificates.js';
import { asNode, type Node, type NodeOptions, replicating, startNode, waitUntil } from './nodes.js';
import { launchServer } from './processes.js';
import { scratchDir } from './scratch.js';
import { freePort, HOST, REDIS_SERVER } from './servers.js';

export const MASTER_NAME = 'main';
export interface SentinelGroup {
  url: string;
  /** The two servers, by the role that they began in. */
  primary: Node;
  replica: Node;
  sentinels: Node[];
  stop(): Promise<void>;
}

type SentinelOptions = NodeOptions & { sentinelPassword?: string };

async function startSentinel(primary: Node, downAfterMs: number, options: SentinelOptions): Promise<Node> {
  const { password, sentinelPassword, certificates } = options;
  const [port, dir] = [await freePort(), scratchDir()];
  const file = join(dir, 'sentinel.conf');
  const settings = [
    `port ${port}`,
    `bind ${HOST}`,
    `dir ${dir}`,
    `sentinel monitor ${MASTER_NAME} ${HOST} ${primary.port} 1`,
    `sentinel down-after-milliseconds ${MASTER_NAME} ${downAfterMs}`,
    `sentinel failover-timeout ${MASTER_NAME} 4000`,
    ...(password ? [`sentinel auth-pass ${MASTER_NAME} ${password}`] : []),
    ...(sentinelPassword ? [`requirepass ${sentinelPassword}`] : []),
  ];
  writeFileSync(file, `${settings.join('\n')}\n`);
  const args = [file, '--sentinel', ...(certificates ? tlsArgs(certificates, port) : [])];
  const server = await launchServer(REDIS_SERVER, args, /\+monitor/);
  const sentinel = asNode(server, port, { password: sentinelPassword, certificates });
  const periods = ['info', 'ping', 'ask', 'publish'].flatMap((name) => [`${name}-period`, 100]);
  await sentinel.admin.call('SENTINEL', 'DEBUG', ...periods);
  return sentinel;
}

/** A primary, its replica and three Sentinels that are ready to fail over. */
export async function startSentinelGroup(options: SentinelOptions = {}): Promise<SentinelGroup> {
  const [primary, replica] = await Promise.all([startNode(options), startNode(options)]);
  await replica.admin.replicaof(HOST, primary.port);
  await replicating(replica);
  // Sentinels that notice a failure together split the vote, and the failover takes many seconds.
  const sentinels = await Promise.all([1000, 1500, 2000].map((ms) => startSentinel(primary, ms, options)));
  for (const { admin } of sentinels) {
    await waitUntil('a Sentinel knows its group', async () => {
      const replicas = String(await admin.call('SENTINEL', 'REPLICAS', MASTER_NAME));
      return replicas.includes('master-link-status,ok') && (await admin.info()).includes('sentinels=3');
    });
  }
  // After four publish periods, the other Sentinels would undo a promotion that they have not heard of.
  // A replica is promoted only if its INFO, read each second in a failover, is under five ping periods old.
  for (const { admin } of sentinels)
    await admin.call('SENTINEL', 'DEBUG', 'publish-period', 2000, 'ping-period', 500);
  const hosts = sentinels.map(({ name }) => name).join(',');
  const query = options.sentinelPassword ? `?sentinelPassword=${options.sentinelPassword}` : '';
  return {
    url: `${primary.url.replace('://', '+sentinel://').replace(primary.name, hosts)}/${MASTER_NAME}${query}`,
    primary,
    replica,
    sentinels,
    stop: async () => {
      await Promise.all([primary, replica, ...sentinels].map((node) => node.kill()));
    },
  };
}
