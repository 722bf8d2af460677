import type { Redis } from 'ioredis';
import { OWN_NAME } from '../upstream/server.js';

/** A second connection like `control`, for commands that could keep a heartbeat waiting. It opens when it is needed. */
export class SpareConnection {
  private opening: Promise<Redis> | undefined;

  constructor(private readonly control: Redis) {}

  open(): Promise<Redis> {
    this.opening ??= this.connect();
    return this.opening;
  }

  async close(): Promise<void> {
    await this.opening?.then((redis) => redis === this.control || redis.disconnect()).catch(() => {});
  }

  private async connect(): Promise<Redis> {
    const redis = this.control.duplicate({ lazyConnect: true, retryStrategy: null, enableReadyCheck: false });
    const close = (): void => redis.disconnect();
    // Whatever ends the control connection, such as a failover, ends this one too.
    this.control.once('close', close);
    // An error needs no log here: the connection's commands reject, and their callers report why.
    redis.on('error', () => {});
    redis.once('end', () => {
      this.control.off('close', close);
      this.opening = undefined;
    });
    try {
      await redis.connect();
      // At `maxclients`, Redis accepts a connection and only then turns it away. No user can be denied HELLO.
      await redis.call('HELLO', 2, 'SETNAME', OWN_NAME);
      return redis;
    } catch {
      close();
      // Redis has no room, or the password has changed. The control connection is still logged in, and has to do.
      // If that is down too, its commands are rejected with the reason.
      return this.control;
    }
  }
}
