import type { Redis } from 'ioredis';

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
    let isRefused = false;
    redis.on('error', ({ message }) => {
      isRefused ||= /^(WRONGPASS|NOAUTH)/.test(message);
    });
    redis.once('end', () => {
      this.control.off('close', close);
      this.opening = undefined;
    });
    // After the password has changed, the control connection is the only one that is still logged in.
    return redis.connect().then(
      () => redis,
      (cause) => (isRefused ? this.control : Promise.reject(cause)),
    );
  }
}
