import { Failure } from '../common/failure.js';
import type { Endpoint, SentinelUpstream } from '../config/address.js';
import { type Layout, layoutOfOne, survey } from './locator.js';
import { Server, type ServerAccess, type Servers } from './server.js';

/** The Sentinel that leads a failover says +promoted-slave at once, and +switch-master only at the end. */
const FAILOVER_CHANNELS = ['+switch-master', '+promoted-slave'];

/** Follows a primary by asking all the Sentinels that the URL lists. The one with the highest epoch is believed. */
export class Sentinels {
  /** Each Sentinel has two connections, since one that is subscribed in RESP2 can ask nothing. */
  private readonly asked: Server[];
  private readonly subscribed: Server[];
  /** The last primary that said itself that it is one. */
  private confirmed: Server | undefined;

  constructor(
    private readonly upstream: SentinelUpstream,
    access: ServerAccess,
    private readonly servers: Servers,
    onFailover: () => void,
  ) {
    const connect = (endpoint: Endpoint): Server =>
      new Server(endpoint, { ...access, credentials: upstream.sentinelCredentials });
    this.asked = upstream.sentinels.map(connect);
    this.subscribed = upstream.sentinels.map(connect);
    for (const { control } of this.subscribed) {
      // Events only make it quicker: polling finds a failover without them.
      control.on('ready', () => control.subscribe(...FAILOVER_CHANNELS).catch(() => {}));
      control.on('message', onFailover);
    }
  }

  async locate(): Promise<Layout> {
    const opinions = await survey(this.asked, (sentinel) => this.ask(sentinel));
    const { endpoint } = opinions.reduce((best, opinion) => (opinion.epoch > best.epoch ? opinion : best));
    const primary = this.servers.at(endpoint);
    if (primary !== this.confirmed) {
      const [replication] = await survey([primary], ({ control }) => control.info('replication'));
      if (!replication.includes('role:master')) {
        throw new Failure(`Sentinel names ${primary.name} as the primary, but that server is a replica.`);
      }
      this.confirmed = primary;
    }
    return layoutOfOne(primary);
  }

  close(): void {
    for (const sentinel of [...this.asked, ...this.subscribed]) sentinel.close();
  }

  private async ask({ control, name }: Server): Promise<{ epoch: number; endpoint: Endpoint }> {
    const { masterName } = this.upstream;
    // The epoch is read first, so the address is never the older of the two.
    const [fields, [host, port]] = (await Promise.all([
      control.call('SENTINEL', 'MASTER', masterName),
      control.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', masterName),
    ]).catch((error) => {
      throw new Failure(`Cannot ask ${name} for the Sentinel master "${masterName}": ${error.message}`);
    })) as string[][];
    return {
      epoch: Number(fields[fields.indexOf('config-epoch') + 1]),
      endpoint: { host, port: Number(port) },
    };
  }
}
