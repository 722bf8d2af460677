import type { Logger } from 'pino';
import { Failure, messageOf } from '../common/failure.js';
import { stats } from '../common/stats.js';
import { packNow } from '../compaction/records/pack-keys.js';
import type { Config } from '../config/schema.js';
import { Member } from '../engine/member.js';
import { explainKey } from '../maintenance/explain.js';
import { Reporter } from '../maintenance/reports.js';
import { readStatus, type Status } from '../maintenance/status.js';
import { describeStatus } from '../maintenance/status-text.js';
import type { Special } from '../router/client/client.js';
import { Listener } from '../router/client/listener.js';
import { ADMIN_COMMAND } from '../router/commands/server.js';
import { specialFor } from '../router/commands/table.js';
import { Hub } from '../router/hub/hub.js';
import { Topology } from '../upstream/topology.js';
import { Background } from './background/background.js';
import type { Health } from './health.js';

export interface Server {
  health(): Health;
  status(): Promise<Status>;
  /** Applies what can change while running. If it throws, the old config is still in force. */
  reload(config: Config): Promise<void>;
  drain(): Promise<void>;
}

/** Joins the upstream's roster, and then takes clients. */
export async function startServer(initial: Config, log: Logger): Promise<Server> {
  // Each read is copied to the pool, and a pipeline's should fit.
  Buffer.poolSize = 64 * 1024;
  const config = { ...initial };
  const topology = await Topology.discover(config, log);
  const member = new Member(topology, log);
  const status = (): Promise<Status> => reporter.send().then(() => readStatus(member));
  const hub: Hub<Special> = new Hub(member, config, log, {
    specialFor: (name, isRenamed) => specialFor(name, topology.clustered, isRenamed),
    added: [ADMIN_COMMAND],
    status: () => status().then(describeStatus),
    explain: (db, key) => explainKey(member, db, key),
    pack: (db, keys) => packNow(member, hub.nodes.all, db, keys),
  });
  const listener = new Listener(hub);
  const background: Background = new Background(member, log, config, () => hub.nodes.all);
  const reporter: Reporter = new Reporter(member, () => ({
    proxy: {
      packs: config.backgroundCompaction,
      backlogKeys: stats.packingBacklogKeys,
      stayingKeys: stats.stayingKeys,
      lagSeconds: stats.packingLagSeconds,
      longestWaitSeconds: stats.longestWaitSeconds,
      failingJobs: background.failing,
    },
  }));

  const leave = async (): Promise<void> => {
    const stopping = background.stop();
    hub.nodes.close();
    // The last member to leave tidies up, so the background thread goes first.
    await stopping;
    await member.leave();
    await topology.close();
  };

  try {
    member.directClients.known = config.knownClients;
    await member.join(config.namespaces, true);
    await Promise.all([hub.refresh(), reporter.send()]);
    log.info({ address: await listener.listen(), clustered: topology.clustered }, 'listening');
  } catch (cause) {
    await leave();
    throw cause instanceof Failure ? cause : new Failure(`Cannot use the upstream: ${messageOf(cause)}`);
  }
  background.start();

  return {
    health: () => ({
      canServe: member.engines.some(({ primary, leaseUntil }) => !primary.outage && Date.now() < leaseUntil),
      outages: topology.primaries.flatMap(({ outage }) => outage ?? []),
    }),
    status,
    async reload(next) {
      member.directClients.known = next.knownClients;
      await member.want(next.namespaces).catch((error) => {
        member.directClients.known = config.knownClients;
        throw error;
      });
      listener.renewCertificates(next.tls);
      Object.assign(config, next);
    },
    async drain() {
      await Promise.all([listener.drain(), background.handOver()]);
      await leave();
    },
  };
}
