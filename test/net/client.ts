import assert from 'node:assert/strict';
import { type Both, Connection, onBoth } from './connection.js';
import { Invalidations } from './listeners.js';
import type { Profile } from './plan.js';

export const PASSWORD = 'secret';

/** A client of the proxy and its twin on the oracle, logged in and tracking alike. */
export class Client {
  /** Unknown after commands that may have changed it. */
  db: number | undefined = 0;
  invalidations?: Invalidations;
  private listeners?: Both<Connection>;

  private constructor(
    readonly both: Both<Connection>,
    readonly profile: Profile,
  ) {}

  static async open(ports: Both<number>, profile: Profile): Promise<Client> {
    const { protocol = 2, user, ownsLink, tracking } = profile;
    const client = new Client(await onBoth(ports, (port) => Connection.open(port, protocol)), profile);
    await onBoth(client.both, async (connection) => {
      if (user) assert.equal(await connection.call('AUTH', user, PASSWORD), 'OK');
      if (ownsLink) assert.equal(typeof (await connection.call('CLIENT', 'ID')), 'number');
    });
    if (tracking) await client.track(ports, tracking);
    return client;
  }

  private async track(ports: Both<number>, options: string[]): Promise<void> {
    if (this.profile.protocol !== 3) this.listeners = await onBoth(ports, (port) => Connection.open(port));
    for (const side of ['subject', 'oracle'] as const) {
      const listener = this.listeners?.[side];
      const redirect = listener ? ['REDIRECT', String(await listener.call('CLIENT', 'ID'))] : [];
      await listener?.subscribe('SUBSCRIBE', '__redis__:invalidate');
      assert.equal(await this.both[side].call('CLIENT', 'TRACKING', 'ON', ...options, ...redirect), 'OK');
    }
    this.invalidations = new Invalidations(this.listeners ?? this.both, options);
  }

  close(): void {
    for (const both of [this.both, this.listeners]) {
      both?.subject.close();
      both?.oracle.close();
    }
  }
}
