import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Failure, messageOf } from '../../common/failure.js';
import { mergeSnapshots, type Snapshot, takeSnapshot, withoutGauges } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import type { Status } from '../../maintenance/status.js';
import { type Health, STARTING } from '../health.js';
import { WorkerHandle } from './handle.js';

/** Keeps a worker that cannot start, say while Redis is down, from being forked in a tight loop. */
const REPLACE_DELAY_MS = 1000;

/** Several proxies on one port, which look like one from outside. */
export class Pool {
  private readonly workers = new Set<WorkerHandle>();
  /** The counts of workers that have ended, so that no counter runs backwards. */
  private ended: Snapshot = mergeSnapshots([]);
  private stopping = false;

  constructor(
    private config: Config,
    private readonly log: Logger,
  ) {}

  async start(): Promise<void> {
    try {
      // Of two workers that clear away a stale socket file at once, one could remove the other's new one.
      if ('path' in this.config.listen) await this.addWorker();
      const length = this.config.workers - this.workers.size;
      await Promise.all(Array.from({ length }, () => this.addWorker()));
    } catch (error) {
      this.stopping = true;
      for (const worker of this.workers) worker.kill();
      throw error;
    }
  }

  health(): Health {
    return this.reporter()?.report.health ?? STARTING;
  }

  snapshot(): Snapshot {
    const reported = [...this.workers].map((worker) => worker.report.snapshot);
    return mergeSnapshots([takeSnapshot(), this.ended, ...reported]);
  }

  async status(): Promise<Status> {
    const worker = this.reporter();
    if (!worker) throw new Failure('No worker is ready.');
    return worker.call('status');
  }

  /** All workers or none. One that is forked meanwhile joins the set, and so this loop. */
  async reload(config: Config): Promise<void> {
    const reloaded: WorkerHandle[] = [];
    for (const worker of this.workers) {
      try {
        await worker.call('reload', config);
        reloaded.push(worker);
      } catch (error) {
        if (!worker.alive) continue;
        // A worker that cannot go back is replaced by one that has the config in force.
        await Promise.all(
          reloaded.map((other) => other.call('reload', this.config).catch(() => other.kill())),
        );
        throw error;
      }
    }
    if (reloaded.length === 0) throw new Failure('No worker is running.');
    this.config = config;
  }

  async drain(): Promise<void> {
    this.stopping = true;
    await Promise.allSettled(
      [...this.workers].map((worker) =>
        worker.call('drain').finally(() => {
          worker.kill();
          return worker.exited;
        }),
      ),
    );
  }

  /** A worker that can serve, or else one that can say why not. */
  private reporter(): WorkerHandle | undefined {
    const workers = [...this.workers];
    return workers.find(({ report }) => report.health.canServe) ?? workers[0];
  }

  private async addWorker(): Promise<void> {
    const worker = new WorkerHandle();
    this.workers.add(worker);
    worker.exited.then((cause) => this.replace(worker, cause));
    try {
      await worker.call('start', this.config);
    } catch (error) {
      worker.kill();
      throw error;
    }
  }

  private async replace(worker: WorkerHandle, cause: string | number): Promise<void> {
    this.workers.delete(worker);
    this.ended = mergeSnapshots([this.ended, withoutGauges(worker.report.snapshot)]);
    if (this.stopping) return;
    this.log.error({ worker: worker.pid, cause }, 'a worker ended and will be replaced');
    await sleep(REPLACE_DELAY_MS);
    if (this.stopping) return;
    await this.addWorker().catch((error) =>
      this.log.error({ reason: messageOf(error) }, 'a worker could not start'),
    );
  }
}
